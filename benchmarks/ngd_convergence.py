"""Race `NaturalGradient`, with its defaults, against tuned rivals on a smooth regression problem.

It needs torch-levenberg-marquardt.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

TARGETS = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
TUNING_SEED, SEEDS = 100, range(5)
PACKAGED = "torch-levenberg-marquardt"

Step = Callable[[float], float]
"""From the share of the time that is spent to the loss before the step."""


def natural_gradient(net: nn.Module, x: Tensor, y: Tensor) -> Step:
    optimizer = es.NaturalGradient(net, loss="mse")
    return lambda spent: optimizer.step(x, y).loss


def adam(net: nn.Module, x: Tensor, y: Tensor, lr: float, beta2: float) -> Step:
    optimizer = torch.optim.Adam(net.parameters(), lr, betas=(0.9, beta2), fused=True)

    def step(spent: float) -> float:
        optimizer.param_groups[0]["lr"] = lr * (1 + math.cos(math.pi * spent)) / 2
        return optimizer.step(partial(backward, net, x, y)).item()

    return step


def lbfgs(net: nn.Module, x: Tensor, y: Tensor, history: int) -> Step:
    net, x, y = net.double(), x.double(), y.double()  # its line search stalls in float32
    optimizer = torch.optim.LBFGS(
        net.parameters(), tolerance_grad=0, tolerance_change=0, history_size=history, line_search_fn="strong_wolfe"
    )
    # torch skips a curvature pair below a fixed 1e-10, which a loss this small would always be unless scaled.
    return lambda spent: optimizer.step(partial(backward, net, x, y, 1e6)).item() / 1e6


def levenberg_marquardt(
    net: nn.Module, x: Tensor, y: Tensor, factor: float, dtype: torch.dtype, solver: str = "solve"
) -> Step:
    from torch_levenberg_marquardt import damping, training

    rule = damping.StandardDampingStrategy(dec_factor=1 / factor, inc_factor=factor, min_value=1e-16)
    module = training.LevenbergMarquardtModule(net.to(dtype), damping_strategy=rule, solve_method=solver)
    x, y = x.to(dtype), y.to(dtype)

    def step(spent: float) -> float:
        before = mse_loss(net(x), y).item()
        module.training_step(x, y)
        return before

    return step


def backward(net: nn.Module, x: Tensor, y: Tensor, scale: float = 1.0) -> Tensor:
    net.zero_grad()
    loss = scale * mse_loss(net(x), y)
    loss.backward()
    return loss


METHODS = {
    "NaturalGradient": [partial(natural_gradient)],
    "Adam": [partial(adam, lr=lr, beta2=beta2) for lr, beta2 in itertools.product((3e-3, 1e-2, 3e-2), (0.99, 0.999))],
    "L-BFGS": [partial(lbfgs, history=history) for history in (10, 30, 100)],
    PACKAGED: [
        partial(levenberg_marquardt, factor=factor, dtype=dtype)
        for factor, dtype in itertools.product((3, 10), (torch.float32, torch.float64))
    ],
    "the same, as it comes": [partial(levenberg_marquardt, factor=10, dtype=torch.float32, solver="qr")],
}


def target(x: Tensor) -> Tensor:
    return (3 * x[:, :1]).sin() * (2 * x[:, 1:]).cos() + x[:, :1] * x[:, 1:] / 2


def race(method: Callable[..., Step], seed: int, rows: int, seconds: float) -> list[float]:
    """The seconds to each target, then the lowest training loss, then the final loss on unseen rows."""
    torch.manual_seed(seed)
    x, unseen = (2 * torch.rand(count, 2) - 1 for count in (rows, 1000))
    net = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
    step, path, began = method(net, x, target(x)), [], time.perf_counter()
    while (now := time.perf_counter() - began) < seconds:
        path.append((now, step(now / seconds)))
    reached = [next((when for when, loss in path if loss <= level), math.inf) for level in TARGETS]
    test_loss = mse_loss(net.double()(unseen.double()), target(unseen).double()).item()
    return [*reached, min(loss for _, loss in path), test_loss]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=2.0)
    given = parser.parse_args()
    timed = partial(race, **vars(given))
    for variants in METHODS.values():
        race(variants[0], TUNING_SEED, 32, 0.1)  # the first call of each loads code

    def slowness(method: partial[Step]) -> float:
        """A target that is not reached counts as twice the time allowed."""
        return geometric_mean(min(when, 2 * given.seconds) for when in timed(method, TUNING_SEED)[: len(TARGETS)])

    def tuned(variants: list[partial[Step]]) -> partial[Step]:
        return variants[0] if len(variants) == 1 else min(variants, key=slowness)

    chosen = {name: tuned(variants) for name, variants in METHODS.items()}
    runs = [{name: timed(method, seed) for name, method in chosen.items()} for seed in SEEDS]
    medians = {name: [median(column) for column in zip(*(run[name] for run in runs), strict=True)] for name in chosen}
    rows = [
        [f"{name} {chosen[name].keywords or ''}", *(f"{when:.2f}" for when in times), f"{train:.1e}", f"{test:.1e}"]
        for name, (*times, train, test) in medians.items()
    ]
    print(f"{torch.get_num_threads()} threads, median of {len(SEEDS)} seeds")
    print(markdown_table(["", *(f"s to {level:.0e}" for level in TARGETS), "training loss", "test loss"], rows))
    leads = [theirs / ours for theirs, ours in zip(medians[PACKAGED], medians["NaturalGradient"], strict=True)]
    print(f"{PACKAGED}'s seconds over ours:", *(f"{lead:.1f}" for lead in leads[: len(TARGETS)]))


if __name__ == "__main__":
    main()
