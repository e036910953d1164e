"""The same jobs on a GPU and on the same machine's CPU: the seconds that each takes, and a figure of its result.

    python benchmarks/gpu.py [--devices cpu cuda] [--only "fit, 3,000 rows" ...]

It needs transformers. A quick job is run three times and its best time counts, so loading CUDA's libraries is left out.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from scale import TEST_ROWS, TRUSTED_ROWS, simulate
from torch import nn
from torch.nn.functional import cross_entropy

import eigensieve as es
from eigensieve.papers.experiment import markdown_table
from kernel import CASES

sys.path.append(str(Path(__file__).parent / "equations"))
from problems import PROBLEMS
from solvers import natural_gradient

QUICK_SECONDS, GAP_ROWS = 2, 1000
Job = tuple[Callable[[], object], Callable[[], float]]  # what is timed, and the figure of its result


def fit(rows: int, trusted_rows: int, device: str) -> Job:
    train, trusted, test = simulate(rows, 10), simulate(trusted_rows, 1, True), simulate(10_000, 2, True)
    y, y_trusted, y_test = (table.pop("y") for table in (train, trusted, test))
    model = es.SieveRegressor(device=device, random_state=0)
    return partial(model.fit, train, y, trusted, y_trusted), lambda: ((model.predict(test) - y_test) ** 2).mean()


def predict(rows: int, device: str) -> Job:
    model, test = fit(1000, TRUSTED_ROWS, "cpu")[0]().set_params(device=device), simulate(rows, 2, True)
    y = test.pop("y")
    return partial(model.predict, test), lambda: ((model.predict(test) - y) ** 2).mean()


def kernel(case: str, device: str) -> Job:
    build, shape = CASES[case]
    run = partial(es.tangent_kernel, build().double().to(device), torch.randn(shape).double())
    return run, lambda: float(run().trace())


def equation(name: str, steps: int, device: str) -> Job:
    net, inside, given = PROBLEMS[name].draw(0)
    step = natural_gradient(PROBLEMS[name], net.to(device), inside.to(device), given.to(device))
    return lambda: [step(0) for _ in range(steps)], lambda: PROBLEMS[name].error_of(net.cpu())()


def adapt(device: str) -> Job:
    """Random weights, since the time does not depend on them."""
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    net, tokens = DistilBertForSequenceClassification(DistilBertConfig()).eval(), torch.randint(1000, 1020, (348, 32))
    net.distilbert.requires_grad_(False).transformer.layer[-1].requires_grad_(True)
    labels, exported = (tokens < 1010).sum(1).gt(16).long(), []

    def run() -> None:
        fitted = es.adapt(net.to(device), None, (tokens[:48], labels[:48]), "cross_entropy")
        exported.append(fitted.export(tokens[:48]).net)

    return run, lambda: float(cross_entropy(exported[-1](tokens[48:].to(device)).logits.detach().cpu(), labels[48:]))


def gap(method: str, steps: int | None, device: str) -> Job:
    net, x = nn.Sequential(nn.Linear(20, 256), nn.Tanh(), nn.Linear(256, 1)), torch.randn(GAP_ROWS, 20)
    y, gaps = net(x).detach() + torch.randn(len(x), 1) / 2, []
    run = partial(es.generalization_gap, net.to(device), (x, y), "mse", 0.01, method, steps=steps)
    return lambda: gaps.append(run()), lambda: float(gaps[-1].per_row.mean())


JOBS: dict[str, tuple[Callable[[str], Job], str]] = {
    "fit, 3,000 rows": (partial(fit, 3000, TRUSTED_ROWS), "test MSE"),
    "fit, 5,000 trusted rows": (partial(fit, 3000, 5000), "test MSE"),
    "fit, a million rows": (partial(fit, 1_000_000, TRUSTED_ROWS), "test MSE"),
    f"predict, {TEST_ROWS:,} rows": (partial(predict, TEST_ROWS), "test MSE"),
    "predict, one row": (partial(predict, 1), "squared error"),
    **{f"kernel, case {case}": (partial(kernel, case), "trace") for case in CASES},
    **{f"{name}, 100 steps": (partial(equation, name, 100), "error") for name in ("Poisson, 2-D", "Burgers")},
    "adapt and export, DistilBERT's last block": (adapt, "test log loss"),
    f"gap by leave-one-out, {GAP_ROWS:,} rows": (partial(gap, "loo", None), "gap"),
    f"gap by 2,000 Langevin steps, {GAP_ROWS:,} rows": (partial(gap, "lfv", 2000), "gap"),
}


def measure(prepare: Callable[[str], Job], device: str) -> tuple[float, float]:
    seconds: list[float] = []
    while len(seconds) < 3 and min(seconds, default=0) < QUICK_SECONDS:
        torch.manual_seed(0)
        run, figure = prepare(device)
        began = time.perf_counter()
        run()
        if device != "cpu":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - began)
    return min(seconds), figure()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    given, lines = parser.parse_args(), []
    for name in given.only:
        prepare, kind = JOBS[name]
        seconds, figures = zip(*(measure(prepare, device) for device in given.devices), strict=True)
        lines.append(
            [name, *(f"{each:.3g}" for each in seconds), f"{kind} " + ", ".join(f"{each:.4g}" for each in figures)]
        )
        print(lines[-1], flush=True)
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}")
    print(markdown_table(["Job", *(f"Seconds, {device}" for device in given.devices), "Result on each"], lines))


if __name__ == "__main__":
    main()
