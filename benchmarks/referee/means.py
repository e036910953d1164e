"""How often the interval of `estimate_mean` holds the test rows' mean label, and how wide it is.

    python benchmarks/referee/means.py [--tasks FOLDER] [--draws 12]

Each task is trained on once. Each draw then takes 32 or 128 other trusted rows. The width is over that of Student's
interval from those labels alone. For classes, the interval is that of the commonest class's share.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from task_folders import DATA, find_tasks
from tasks import draw

import eigensieve as es


def draws(task: Path, count: int) -> list[dict[str, object]]:
    first, found = draw(task, 0, 3000, 32)[0], []
    model = (es.SieveRegressor if first.classes is None else es.SieveClassifier)(random_state=0).fit(first.X, first.y)
    for seed in range(count):
        split, labels = draw(task, seed, 3000, (32, 128)[seed % 2])
        mean, known = (
            model.update(split.X_trusted, split.y_trusted, replace=True).estimate_mean(split.X_test),
            split.y_trusted,
        )
        if split.classes is not None:
            name = pd.Series(labels).mode()[0]
            mean, known, labels = mean[name], known == name, labels == name
        alone = 2 * stats.t.ppf(0.95, len(known) - 1) * stats.sem(known.astype(float))
        found.append(
            {
                "task": task.name,
                "holds": mean.low <= np.mean(labels) <= mean.high,
                "width": (mean.high - mean.low) / alone,
            }
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=Path, default=DATA / "shift")
    parser.add_argument("--draws", type=int, default=12)
    given = parser.parse_args()
    runs = pd.DataFrame(each for task in find_tasks(given.tasks) for each in draws(task, given.draws))
    print(runs.groupby("task").agg({"holds": "mean", "width": "median"}).round(2).to_string())
    print(f"{len(runs)} draws: it holds {runs['holds'].mean():.1%}, at a median width of {runs['width'].median():.2f}")


if __name__ == "__main__":
    main()
