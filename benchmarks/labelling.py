"""What `suggest` gains over random rows.

    python benchmarks/labelling.py TASKS [--seeds 3] [--first-seed 0] [--labels 32]

TASKS is a folder of tasks, such as benchmark-data/shift. Each split gets one fit without trusted rows.
"""

import argparse
import copy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from referee.tasks import Split, draw

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

TRAINING_ROWS, POOL_ROWS, DRAWS = 3000, 600, 4


def loss_on_test_rows(model: Any, split: Split, labels: np.ndarray) -> float:
    if split.classes is None:
        return split.loss(model.predict(split.X_test), labels)
    probabilities = pd.DataFrame(model.predict_proba(split.X_test), columns=model.classes_)
    return split.loss(probabilities.reindex(columns=split.classes, fill_value=0).to_numpy(), labels)


def runs(task: Path, seed: int, count: int) -> Iterator[dict[str, Any]]:
    split, labels = draw(task, seed, TRAINING_ROWS, min(POOL_ROWS, len(pd.read_csv(task / "target.csv")) // 2))
    start = (es.SieveRegressor if split.classes is None else es.SieveClassifier)(random_state=seed)
    start.fit(split.X, split.y)
    rng = np.random.default_rng(seed)
    for number in range(DRAWS):
        at_random = rng.permutation(len(split.y_trusted))[:count]
        choices = {"random": at_random, "suggested": start.suggest(split.X_trusted, count, random_state=number)}
        for way, rows in choices.items():
            trusted, model = (split.X_trusted.iloc[rows], split.y_trusted.iloc[rows]), copy.deepcopy(start)
            began = time.perf_counter()
            model.update(*trusted)
            seconds, expected = time.perf_counter() - began, model.report_.expected_loss
            loss = loss_on_test_rows(model, split, labels)
            yield {
                "task": task.name,
                "way": way,
                "seconds": seconds,
                "loss": loss,
                "miss": np.log(expected.value / loss),
                "covered": expected.low <= loss <= expected.high,
            }


def summary(found: pd.DataFrame) -> str:
    def line(way: str) -> list[str]:
        own, losses = found[found["way"] == way], found.pivot_table("loss", "task", "way")
        ratio, spread = np.exp(np.log(losses[way] / losses["random"]).mean()), own["miss"].pow(2).mean() ** 0.5
        return [
            way,
            f"{ratio:.3f}",
            f"{spread:.3f}",
            f"{own['covered'].mean():.0%}",
            f"{own['seconds'].median():.1f}",
        ]

    lines = [line("random"), line("suggested")]
    return markdown_table(["Rows", "Test loss over the first's", "Spread", "Covered", "Seconds"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--labels", type=int, default=32)
    given = parser.parse_args()
    tasks = [path.parent for path in sorted(given.tasks.glob("*/task.json"))]
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    print(summary(pd.DataFrame([run for task in tasks for seed in seeds for run in runs(task, seed, given.labels)])))


if __name__ == "__main__":
    main()
