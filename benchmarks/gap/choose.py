"""Choosing a width and a weight decay by `gap.compare`, beside choosing them by 5-fold cross-validation.

python benchmarks/gap/choose.py DATA CACHE [--tune]
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from networks import ACTIVATIONS, TABLES, Case, row_losses

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

WIDTHS, DECAYS, STEPS = (8, 64), (1e-1, 2e-2, 5e-3, 1e-3), 600  # the simplest first
MORE_TABLES = ["diamonds"]


def losses_of_picks(case: Case) -> list[float]:
    """The held-out loss of the picks by `compare`'s interval, by its value, by cross-validation and in hindsight."""
    found = []
    for decay, width in itertools.product(DECAYS, WIDTHS):
        case.hidden, case.settings = (width,), replace(case.settings, weight_decay=decay, steps=STEPS, lr=2e-2)
        given = (net := case.fit(*case.training)[0], case.training, case.loss, decay)
        ours, cv = (
            es.generalization_gap(*given),
            es.generalization_gap(*given, "cv", retrain=lambda *rows: case.fit(*rows)[0]),
        )
        found.append((ours, cv, row_losses(case.loss, net(case.held_out[0]), case.held_out[1]).mean().item()))

    def pick(is_better: Callable[[Any, Any], bool]) -> float:
        return reduce(lambda best, each: each if is_better(each, best) else best, found)[2]

    return [
        pick(lambda each, best: each[0].compare(best[0]).high < 0),
        pick(lambda each, best: each[0].compare(best[0]).value < 0),
        pick(lambda each, best: each[1].compare(best[1]).value < 0),
        pick(lambda each, best: each[2] < best[2]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--tune", action="store_true", help="on tables that are never reported")
    given, lines, ratios = parser.parse_args(), [], []
    torch.set_num_threads(1)
    given.cache.mkdir(parents=True, exist_ok=True)
    tables = TABLES["tuning"] if given.tune else TABLES["report"] + MORE_TABLES
    for table, activation in itertools.product(tables, ACTIVATIONS):
        losses = losses_of_picks(Case(table, activation, "medium decay", 0, given.data, given.cache))
        ratios.append([each / losses[2] for each in losses[:2]])
        lines.append([table, activation, *(f"{each:.3f}" for each in losses)])
    print(markdown_table(["Table", "Activation", "By the interval", "By the value", "By CV", "The best"], lines))
    for way, each in zip(("interval", "value"), zip(*ratios, strict=True), strict=True):
        print(f"By the {way}, the mean ratio to CV is {mean(each):.3f}, from {min(each):.2f} to {max(each):.2f}.")


if __name__ == "__main__":
    main()
