"""Compare every gap estimate, and its verdict, with the gap on held-out rows.

    python benchmarks/gap/verdict.py DATA CACHE [--tune] [--stand-ins]

DATA holds shift/ and htru2/. CACHE keeps every trained network, so that a second run trains nothing.
"""

import argparse
import sys
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from networks import Case, cases, row_losses
from torch import Tensor, nn

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

METHODS = {"auto": {}, "loo": {}, "fv": {}, "tic": {"kappa": 0.1}, "lfv": {"chains": 2, "steps": 1000}, "cv": {}}
STAND_INS = [
    ('"loo" by probes', "loo", {"method": "loo", "max_bytes": 1}),
    ('"fv" by probes', "fv", {"method": "fv", "max_bytes": 1}),
    ('"lfv"', "fv", {"method": "lfv"}),
]


@torch.no_grad()
def held_out_gap(case: Case, net: nn.Module) -> float:
    training, held_out = (row_losses(case.loss, net(x), y) for x, y in (case.training, case.held_out))
    return float(held_out.mean() - training.mean())


def measure(case: Case, methods: Mapping[str, Mapping[str, Any]] = METHODS) -> Iterable[dict[str, object]]:
    print(case.name, file=sys.stderr)
    net, one_training = case.fit(*case.training)
    training_seconds = []

    def train(x: Tensor, y: Tensor) -> nn.Module:
        refit, seconds = case.fit(x, y)
        training_seconds.append(seconds)
        return refit

    about = {"case": case.name, "training": case.regime, "truth": held_out_gap(case, net)}
    for method, settings in methods.items():
        start = time.process_time()
        retraining = {"retrain": train} if method == "cv" else {}
        gap = es.generalization_gap(net, case.training, case.loss, case.weight_decay, method, **settings, **retraining)
        seconds = sum(training_seconds) if method == "cv" else time.process_time() - start
        found = {name: getattr(gap, name) for name in ("value", "low", "high", "reliable")}
        yield about | found | {"method": method, "ran": gap.method, "trainings": seconds / one_training}


def beside_closed_forms(case: Case) -> Iterable[dict[str, object]]:
    """Probes with the fewest modes, and the chains with their defaults, where a closed form is reliable."""
    gap = partial(es.generalization_gap, case.fit(*case.training)[0], case.training, case.loss, case.weight_decay)
    for name, closed, settings in STAND_INS:
        if (exact := gap(closed)).reliable:
            found = gap(**settings)
            miss, covered = (
                abs(found.value / exact.value - 1),
                abs(found.value - exact.value) <= 2 * found.sampling_error,
            )
            yield {"name": name, "reliable": found.reliable, "miss": miss, "covered": covered}


def report_stand_ins(results: pd.DataFrame) -> None:
    lines = [
        [name, *map(share, (part.reliable, part.miss <= 0.1, part[part.reliable].miss <= 0.25, part.covered))]
        for name, part in results.groupby("name", sort=False)
    ]
    print(
        markdown_table(
            ["", "called reliable", "within 10%", "within 25%, if reliable", "within two stated errors"], lines
        )
    )


def scored(results: pd.DataFrame) -> pd.DataFrame:
    return results.assign(ratio=results.value / results.truth, covered=results.truth.between(results.low, results.high))


def share(flags: pd.Series) -> str:
    return f"{flags.sum()} of {len(flags)} ({flags.mean():.0%})" if len(flags) else "none"


def report(results: pd.DataFrame, by: str) -> None:
    lines = []
    for name, part in results.groupby(by, sort=False):
        passed = part[part.reliable]
        figures = [f"{passed.ratio.median():.2f}", f"{part.trainings.median():.2g}"]
        lines.append([name, share(part.reliable), share(passed.covered), *figures])
    header = [by.capitalize(), "Called reliable", "Interval held", "Estimate over gap", "Cost in trainings"]
    print(markdown_table(header, lines), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--tune", action="store_true", help="on tables that are never reported")
    parser.add_argument("--stand-ins", action="store_true", help="compare probes and chains with the closed forms")
    given = parser.parse_args()
    torch.set_num_threads(1)
    chosen = cases("tuning" if given.tune else "report", 2 if given.stand_ins else 1, given.data, given.cache)
    if given.stand_ins:
        report_stand_ins(pd.DataFrame(row for case in chosen for row in beside_closed_forms(case)))
        return
    results = scored(pd.DataFrame(row for case in chosen for row in measure(case)))
    results.to_csv(given.cache / "results.csv")
    report(results, "method")
    report(results[results.method == "auto"], "training")


if __name__ == "__main__":
    main()
