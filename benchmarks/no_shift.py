"""What it costs to pass rows as trusted when nothing has shifted, against adding them to the training rows.

python benchmarks/no_shift.py TASKS

All rows come from each task's source.csv.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from further_tasks import Task, read

import eigensieve as es
from eigensieve.estimators.evaluation import evaluate
from eigensieve.papers.experiment import markdown_table

MOST_TRAINING_ROWS, MOST_TEST_ROWS, TRUSTED_ROWS = 1500, 2000, (32, 128)


def ratios(task: Task) -> Iterator[float]:
    for seed, count in enumerate(TRUSTED_ROWS):
        X = task.source.drop_duplicates().sample(frac=1, random_state=seed)
        y, end = X.pop(task.label), min(len(X) // 2, MOST_TRAINING_ROWS)
        train, trusted, test = slice(end), slice(end, end + count), slice(end + count, end + count + MOST_TEST_ROWS)
        make = es.SieveRegressor if task.kind == "regression" else es.SieveClassifier
        apart = make(random_state=seed).fit(X[train], y[train], X[trusted], y[trusted])
        pooled = make(random_state=seed).fit(X[: trusted.stop], y[: trusted.stop])
        yield evaluate(apart, X[test], y[test]).loss / evaluate(pooled, X[test], y[test]).loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    folders = sorted(path.parent for path in parser.parse_args().tasks.glob("*/task.json"))
    table = pd.DataFrame({folder.name: list(ratios(read(folder))) for folder in folders}).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    lines = [[name, *(f"{ratio:.3f}" for ratio in row)] for name, row in table.iterrows()]
    print(markdown_table(["task", *(f"{count} trusted rows" for count in TRUSTED_ROWS)], lines))


if __name__ == "__main__":
    main()
