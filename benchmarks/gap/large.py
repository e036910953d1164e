"""The gap of CNNs, and of networks too large for a matrix, beside the gap on held-out rows.

python benchmarks/gap/large.py DATA CACHE [--tune]
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from networks import ACTIVATIONS, Case, ConvolutionalCase
from verdict import measure, scored

from eigensieve.papers.experiment import markdown_table

TABLES, TUNING_TABLE, ROWS, HIDDEN = ("adult", "bank", "turbine"), "htru2", 10_500, (256, 192)


def cases(data: Path, cache: Path, is_tuning: bool) -> Iterator[Case]:
    for table, activation in itertools.product([TUNING_TABLE] if is_tuning else TABLES, ACTIVATIONS):
        case = Case(table, activation, "long", 0, data, cache, ROWS)
        case.hidden = HIDDEN
        yield case
    for regime, activation in itertools.product(() if is_tuning else ("strong decay", "stopped early"), ACTIVATIONS):
        yield ConvolutionalCase("digits", activation, regime, 0, data, cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--tune", action="store_true", help="on a table that is never reported")
    given, lines = parser.parse_args(), []
    torch.set_num_threads(1)
    given.cache.mkdir(parents=True, exist_ok=True)
    for case in cases(given.data, given.cache, given.tune):
        (ours,) = scored(pd.DataFrame(measure(case, {"auto": {}}))).itertuples()
        size = sum(each.numel() for each in case.network(case.training[0].shape[1]).parameters())
        name = f"{'CNN on ' * isinstance(case, ConvolutionalCase)}{case.table}, {case.activation}, {case.regime}"
        found = f"{ours.value:.3f} ({ours.low:.3f} to {ours.high:.3f})"
        verdict = "yes" if ours.reliable else "no"
        lines.append([name, f"{size:,}", f"{ours.truth:.3f}", found, ours.ran, verdict, f"{ours.trainings:.1f}"])
        print(lines[-1], flush=True)
    header = ["Network", "Parameters", "Held-out gap", "Estimate", "By", "Reliable", "Cost in trainings"]
    print(markdown_table(header, lines))


if __name__ == "__main__":
    main()
