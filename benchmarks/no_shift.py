"""What it costs to pass rows as trusted when nothing has shifted, against adding them to the training rows.

python benchmarks/no_shift.py [TASKS]

TASKS defaults to benchmark-data/shift. All rows come from each task's source.csv.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from referee.task_folders import DATA, Task, find_tasks

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

MOST_TRAINING_ROWS, MOST_TEST_ROWS, TRUSTED_ROWS = 1500, 2000, (32, 128)


def loss(model: es.SieveRegressor | es.SieveClassifier, X: pd.DataFrame, y: pd.Series) -> float:
    """Mean squared error, or the Brier score summed over classes."""
    if isinstance(model, es.SieveRegressor):
        return float(np.mean((model.predict(X) - y.to_numpy()) ** 2))
    truth = y.to_numpy()[:, None] == model.classes_
    unknown = ~truth.any(axis=1)  # the model gives such a class no probability, which costs 1
    return float(np.mean(np.sum((model.predict_proba(X) - truth) ** 2, axis=1) + unknown))


def ratios(task: Task) -> Iterator[float]:
    for seed, count in enumerate(TRUSTED_ROWS):
        X = task.source.drop_duplicates().sample(frac=1, random_state=seed)
        y, end = X.pop(task.label), min(len(X) // 2, MOST_TRAINING_ROWS)
        train, trusted, test = slice(end), slice(end, end + count), slice(end + count, end + count + MOST_TEST_ROWS)
        make = es.SieveRegressor if task.kind == "regression" else es.SieveClassifier
        apart = make(random_state=seed).fit(X[train], y[train], X[trusted], y[trusted])
        pooled = make(random_state=seed).fit(X[: trusted.stop], y[: trusted.stop])
        yield loss(apart, X[test], y[test]) / loss(pooled, X[test], y[test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path, nargs="?", default=DATA / "shift")
    tasks = parser.parse_args().tasks
    if not (folders := find_tasks(tasks)):
        parser.error(f"no task in {tasks}. Run benchmarks/referee/build_tasks.py first.")
    table = pd.DataFrame({folder.name: list(ratios(Task.read(folder))) for folder in folders}).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    lines = [[name, *(f"{ratio:.3f}" for ratio in row)] for name, row in table.iterrows()]
    print(markdown_table(["task", *(f"{count} trusted rows" for count in TRUSTED_ROWS)], lines))


if __name__ == "__main__":
    main()
