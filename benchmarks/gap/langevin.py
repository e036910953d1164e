"""Compare "lfv" at its defaults with "fv" on ridge regressions, where the two estimate the same number."""

import itertools

import torch
from torch import nn

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

ROWS, WEIGHT_DECAY = 200, 0.02
INPUTS, SPECTRUM_POWERS = (5, 30), (0.0, 0.5, 1.5)


def compare(inputs: int, power: float, seed: int) -> list[str]:
    torch.manual_seed(seed)
    x = torch.randn(ROWS, inputs).double() / torch.arange(1, inputs + 1) ** power
    y = x.sum(1) / inputs**0.5 + torch.randn(ROWS)
    net = nn.Linear(inputs, 1, bias=False).double()
    net.weight.data[0] = torch.linalg.solve(x.T @ x + ROWS * WEIGHT_DECAY / 2 * torch.eye(inputs), x.T @ y)
    exact, chain = (es.generalization_gap(net, (x, y), "mse", WEIGHT_DECAY, name, seed=seed) for name in ("fv", "lfv"))
    return [
        *map(str, (inputs, f"i^-{power:g}", chain.diagnostics["steps"])),
        f"{chain.value / exact.value:.3f}",
        f"{chain.sampling_error / exact.value:.3f}",
        f"{(chain.value - exact.value) / chain.sampling_error:+.1f}",
        str(chain.reliable),
    ]


def main() -> None:
    lines = [compare(*each, seed) for seed, each in enumerate(itertools.product(INPUTS, SPECTRUM_POWERS))]
    print(markdown_table(["inputs", "scales", "steps", "lfv / fv", "stated error", "errors off", "reliable"], lines))


if __name__ == "__main__":
    main()
