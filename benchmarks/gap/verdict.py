"""Compare every gap estimate, and its verdict, with the gap on held-out rows.

    python benchmarks/gap/verdict.py DATA CACHE [--tune]

DATA holds shift/ and htru2/. CACHE keeps every trained network, so that a second run trains nothing. With --tune it
varies the limits of "auto" on the tuning tables, which are never reported.
"""

import argparse
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from networks import Case, cases, row_losses
from torch import Tensor, nn

import eigensieve as es
from eigensieve.gap.closed_forms import ClosedForms
from eigensieve.gap.problem import Problem
from eigensieve.gap.verdict import LIMITS, complaints
from eigensieve.papers.experiment import markdown_table

METHODS = {"auto": {}, "loo": {}, "fv": {}, "tic": {"kappa": 0.1}, "lfv": {"chains": 2, "steps": 1000}, "cv": {}}
STAND_INS = [
    ('"loo" by probes', "loo", {"method": "loo", "max_bytes": 1}),
    ('"fv" by probes', "fv", {"method": "fv", "max_bytes": 1}),
    ('"lfv"', "fv", {"method": "lfv"}),
]
TRIED = {
    "decrement": [0.02, 0.1, 0.5, 2.0],
    "nonlinearity": [0.2, 0.5, 1.0],
    "unexplained": [0.01, 0.05, 0.3],
    "overfit": [0.5, 2.0, 10.0, 100.0],
    "decay_excess": [0.5, 1.5, 100.0],
}


@torch.no_grad()
def held_out_gap(case: Case, net: nn.Module) -> dict[str, float]:
    """The gap is a difference of two means, so its standard error has a term from each."""
    training, held_out = (row_losses(case.loss, net(x), y) for x, y in (case.training, case.held_out))
    variances = [float(losses.var()) / len(losses) for losses in (training, held_out)]
    return {
        "truth": float(held_out.mean() - training.mean()),
        "error": sum(variances) ** 0.5,
        "held_out_error": variances[1] ** 0.5,
    }


def measure(case: Case, methods: Mapping[str, Mapping[str, Any]] = METHODS) -> Iterable[dict[str, object]]:
    print(case.name, file=sys.stderr)
    net, _ = case.fit(*case.training)
    training_seconds = []

    def train(x: Tensor, y: Tensor) -> nn.Module:
        refit, seconds = case.fit(x, y)
        training_seconds.append(seconds)
        return refit

    about = {"case": case.name, "regime": case.regime, "outputs": case.outputs, **held_out_gap(case, net)}
    for method, settings in methods.items():
        start = time.process_time()
        retraining = {"retrain": train} if method == "cv" else {}
        gap = es.generalization_gap(net, case.training, case.loss, case.weight_decay, method, **settings, **retraining)
        seconds = sum(training_seconds) if method == "cv" else time.process_time() - start
        yield about | {"method": method, "value": gap.value, "reliable": gap.reliable, "seconds": seconds}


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
    ratio, miss = results.value / results.truth, (results.value - results.truth).abs()
    near = ratio.between(0.5, 2)
    return results.assign(
        ratio=ratio, close=near | (miss <= 2 * results.error), strictly=near | (miss <= 2 * results.held_out_error)
    )


def share(flags: pd.Series) -> str:
    return f"{flags.sum()} of {len(flags)} ({flags.mean():.0%})" if len(flags) else "none"


def report(results: pd.DataFrame) -> None:
    results = results.join(results[results.method == "cv"].set_index("case").seconds.rename("cv_seconds"), on="case")
    by_method = []
    for method, part in results.groupby("method", sort=False):
        passed, failed, single = part[part.reliable], part[~part.reliable], part[part.outputs == 1]
        shares = map(share, (part.reliable, passed.close, passed.strictly, failed.close))
        by_method.append([method, *shares, f"{single.seconds.sum() / single.cv_seconds.sum():.1%}"])
    header = ["method", "called reliable", "close, if reliable", "strictly close", "close, if not", "cost over CV"]
    print(markdown_table(header, by_method), end="\n\n")

    by_regime = []
    for regime, part in results.groupby("regime", sort=False):
        medians = part.groupby("method", sort=False).ratio.median()
        passed = part[(part.method == "auto") & part.reliable]
        single = passed[passed.outputs == 1]
        cost = f"{single.seconds.sum() / single.cv_seconds.sum():.1%}" if len(single) else ""
        by_regime.append([regime, *(f"{median:.3g}" for median in medians), share(passed.close), cost])
    print(markdown_table(["training", *METHODS, "auto: close, if reliable", "cost over CV"], by_regime), end="\n\n")

    passed = results[(results.method == "auto") & results.reliable & (results.outputs == 1)]
    costs = passed.seconds / passed.cv_seconds
    print(
        f"Where auto is reliable and there is one output, it takes a median of {1000 * passed.seconds.median():.0f} ms "
        f"and costs {passed.seconds.sum() / passed.cv_seconds.sum():.1%} of CV in all: a median of "
        f"{costs.median():.1%} a network."
    )


@torch.no_grad()
def tune(networks: list[tuple[Case, nn.Module]]) -> None:
    found = []
    for case, net in networks:
        forms = ClosedForms(Problem(net, case.training, case.loss, case.weight_decay))
        found.append((held_out_gap(case, net), [forms.leave_one_out, forms.matched_leave_one_out()]))

    def outcome(name: str, high: float) -> list[str]:
        with patch.dict(LIMITS, {name: replace(LIMITS[name], high=high)}):
            sound = [(truth, [each for each in estimates if not complaints(each)]) for truth, estimates in found]
        passed = scored(
            pd.DataFrame([truth | {"value": float(kept[0].per_row.mean())} for truth, kept in sound if kept])
        )
        chosen = " (chosen)" if high == LIMITS[name].high else ""
        return [name, f"{high:g}{chosen}", f"{len(passed) / len(found):.0%} of {len(found)}", share(passed.close)]

    lines = [outcome(name, high) for name, limits in TRIED.items() for high in limits]
    print(markdown_table(["diagnostic", "limit", "called reliable", "close, if reliable"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.tune:
        tune([(case, case.fit(*case.training)[0]) for case in cases("tuning", 4, arguments.data, arguments.cache)])
        return
    reported = list(cases("report", 2, arguments.data, arguments.cache))
    report_stand_ins(pd.DataFrame(row for case in reported for row in beside_closed_forms(case)))
    results = pd.DataFrame(row for case in reported for row in measure(case))
    results.to_csv(arguments.cache / "results.csv")
    report(scored(results))


if __name__ == "__main__":
    main()
