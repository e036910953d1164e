"""Test accuracy against time for a small CNN on digits: `NaturalGradient` beside Adam.

    python benchmarks/ngd_cnn.py DIGITS.csv [--seconds 16]

DIGITS.csv is shift/digits/source.csv. A quarter of its rows are the test. Adam's rate is tuned on another split.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from adaptation.cases import SmallCNN, digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

TUNING_SEED, SEEDS, BATCH_ROWS, SHARES = 100, range(3), 32, (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
Step = Callable[[Tensor, Tensor], object]


def adam(net: nn.Module, lr: float) -> Step:
    optimizer = torch.optim.Adam(net.parameters(), lr, fused=True)
    return lambda x, y: (optimizer.zero_grad(), cross_entropy(net(x), y).backward(), optimizer.step())


def natural_gradient(net: nn.Module, dtype: torch.dtype) -> Step:
    return es.NaturalGradient(net, "cross_entropy", dtype=dtype).step


def path(method: Callable[..., Step], x: Tensor, y: Tensor, seed: int, seconds: float) -> Iterator[tuple[float, int]]:
    """The accuracy and the steps taken, at each share of the time."""
    torch.manual_seed(seed)
    test, train = torch.randperm(len(y)).tensor_split([len(y) // 4])
    step, spent, steps = method(net := SmallCNN()), 0.0, 0
    for share in SHARES:
        while spent < share * seconds:
            rows, began = train[torch.randperm(len(train))[:BATCH_ROWS]], time.perf_counter()
            step(x[rows], y[rows])
            spent, steps = spent + time.perf_counter() - began, steps + 1
        yield float((net(x[test]).argmax(1) == y[test]).float().mean()), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("digits", type=Path)
    parser.add_argument("--seconds", type=float, default=16.0)
    given = parser.parse_args()
    x, y = digits(given.digits)
    lr = max((1e-3, 3e-3, 1e-2), key=lambda lr: max(path(partial(adam, lr=lr), x, y, TUNING_SEED, given.seconds / 4)))
    methods = {
        f"Adam, rate {lr:g}": partial(adam, lr=lr),
        "`NaturalGradient`": partial(natural_gradient, dtype=torch.float64),
        "`NaturalGradient`, float32": partial(natural_gradient, dtype=torch.float32),
    }
    lines = []
    for name, method in methods.items():
        means = torch.tensor([list(path(method, x, y, seed, given.seconds)) for seed in SEEDS]).mean(0)
        lines.append([name, *(f"{accuracy:.1%} ({steps:,.0f})" for accuracy, steps in means.tolist())])
    print(f"{torch.get_num_threads()} threads, mean of {len(SEEDS)} seeds, with the steps taken in brackets")
    print(markdown_table(["", *(f"{share * given.seconds:g} s" for share in SHARES)], lines))


if __name__ == "__main__":
    main()
