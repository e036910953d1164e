"""Test log loss of `adapt` and of its export, beside four other ways to use a few labels.

    python benchmarks/adaptation/accuracy.py DATA [--seeds 5] [--first-seed 0] [--runs FILE.csv] [--cache FOLDER]

DATA holds shift/digits and sentences/. It needs transformers and peft. With --runs, only the fits that the file lacks
are made: delete a method's lines to measure it again.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cases import CASES, Case
from rivals import RIVALS, cross_validated, taken
from torch.nn.functional import cross_entropy

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

LABELS, TEST_ROWS = (32, 128), 872
KEYS = ["case", "labels", "seed", "method"]


def split(case: Case, labels: int, seed: int):
    order = torch.randperm(len(case.target[1]), generator=torch.Generator().manual_seed(seed))
    return taken(case.target, order[:labels]), taken(case.target, order[-TEST_ROWS:])


def losses(case: Case, labels: int, seed: int, methods: list[str]) -> Iterator[tuple[str, float]]:
    trusted, (x, y) = split(case, labels, seed)
    logits = {name: cross_validated(name, case, trusted, x) for name in methods if name in RIVALS}
    if "export" in methods:
        fit = es.adapt(case.net, case.train, trusted, "cross_entropy")
        exported = fit.export(trusted[0]).net
        with torch.no_grad():
            logits |= {"unchanged": case.net(*x), "linearised": fit(*x), "export": exported(*x)}
    return ((name, float(cross_entropy(each, y))) for name, each in logits.items())


def built(name: str, data: Path, cache: Path | None) -> Case:
    if cache is None:
        return CASES[name](data)
    if not (path := cache / f"{name}.pt").exists():
        torch.save(CASES[name](data), path)
    return torch.load(path, weights_only=False)


def summary(runs: pd.DataFrame) -> str:
    means = runs.groupby(["case", "labels", "method"])["loss"].mean().unstack()
    means = means[["unchanged", *RIVALS, "linearised", "export"]]
    means["export / best rival"] = means["export"] / means[list(RIVALS)].min(axis=1)
    means["export / linearised"] = means["export"] / means["linearised"]
    lines = [[*map(str, cell), *(f"{each:.3f}" for each in row)] for cell, row in means.iterrows()]
    lines.append(["geometric mean", "", *(f"{each:.3f}" for each in np.exp(np.log(means).mean()))])
    return markdown_table(["Case", "Labels", *means.columns], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES)[:4])
    parser.add_argument("--methods", nargs="*", choices=[*RIVALS, "export"], default=[*RIVALS, "export"])
    parser.add_argument("--runs", type=Path, help="a CSV file with a line for each fit")
    parser.add_argument("--cache", type=Path, help="a folder that keeps what the frozen trunks computed")
    given = parser.parse_args()
    runs = pd.read_csv(given.runs).to_numpy().tolist() if given.runs and given.runs.exists() else []
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    for name in given.cases:
        case = None
        for cell in ([name, labels, seed] for seed in seeds for labels in LABELS):
            if methods := [each for each in given.methods if [*cell, each] not in (run[:-1] for run in runs)]:
                case = case or built(name, given.data, given.cache)
                runs += [[*cell, *found] for found in losses(case, *cell[1:], methods)]
                if given.runs:
                    pd.DataFrame(runs, columns=[*KEYS, "loss"]).round(5).to_csv(given.runs, index=False)
    print(summary(pd.DataFrame(runs, columns=[*KEYS, "loss"])))


if __name__ == "__main__":
    main()
