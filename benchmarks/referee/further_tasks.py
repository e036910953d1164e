"""Write further shifted tasks, in the folder format that shift.py's --tasks reads.

    python benchmarks/referee/further_tasks.py [DATA] [OUT]

DATA holds the shift/ and htru2/ that build_tasks.py writes. DATA and OUT both default to benchmark-data.
OUT/tuning may guide changes to the method; OUT/untouched is only for the final score.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from task_folders import DATA, PULSARS, Task

SHIFTED = ("abalone", "adult", "airfoil", "bank", "bike", "digits", "heart", "turbine", "wine")


def unshifted(table: pd.DataFrame, label: str, kind: str) -> Task:
    rows = table.drop_duplicates().sample(frac=1, random_state=0)
    return Task(rows.iloc[: len(rows) // 2], rows.iloc[len(rows) // 2 :], label, kind)


def backwards(task: Task) -> Task:
    return replace(task, source=task.target, target=task.source)


def mislabelled(task: Task, share: float) -> Task:
    """Some training rows get the next class, or another row's number."""
    rng, labels = np.random.default_rng(0), task.source[task.label].to_numpy()
    values = np.unique(labels)
    wrong = rng.permutation(labels) if task.kind == "regression" else np.roll(values, -1)[values.searchsorted(labels)]
    noisy = np.where(rng.random(len(labels)) < share, wrong, labels)
    return replace(task, source=task.source.assign(**{task.label: noisy}))


def with_spurious_column(task: Task) -> Task:
    """A column that follows the label in training, and nothing in deployment."""
    rng, labels = np.random.default_rng(0), task.source[task.label].to_numpy()
    leak = labels + rng.normal(0, labels.std(), len(labels))
    return replace(
        task, source=task.source.assign(leak=leak), target=task.target.assign(leak=rng.choice(leak, len(task.target)))
    )


def binned(task: Task, classes: int) -> Task:
    edges = task.source[task.label].quantile(np.arange(1, classes) / classes).to_numpy()
    source, target = (
        part.assign(**{task.label: edges.searchsorted(part[task.label])}) for part in (task.source, task.target)
    )
    return Task(source, target, task.label, "classification")


def pulsars(data: Path) -> Task:
    """Pulsars are 2% of the training rows and 40% of the rest."""
    table = pd.read_csv(data / PULSARS).sample(frac=1, random_state=0)
    noise, found = (table[table["class"] == label] for label in (0, 1))
    source, target = pd.concat([noise[:9800], found[:200]]), pd.concat([noise[9800:11900], found[200:1600]])
    return Task(source, target, "class", "classification")


def tasks(data: Path) -> Iterator[tuple[str, Task]]:
    shifted = (Task.read(data / "shift" / name) for name in SHIFTED)
    abalone, adult, airfoil, bank, bike, digits, heart, turbine, wine = shifted
    yield "tuning/adult-marital", replace(adult, label="marital_status")
    yield "tuning/bike-classes", binned(bike, 6)
    yield "tuning/digits-mislabelled", mislabelled(unshifted(digits.target, digits.label, digits.kind), 0.35)
    yield "tuning/turbine-mislabelled", mislabelled(unshifted(turbine.source, turbine.label, turbine.kind), 0.3)
    yield "tuning/wine-spurious", with_spurious_column(unshifted(wine.source, wine.label, wine.kind))
    yield "tuning/abalone-spurious", with_spurious_column(abalone)
    yield "tuning/adult-mislabelled", mislabelled(unshifted(adult.source, adult.label, adult.kind), 0.2)
    yield "tuning/bank-age", replace(bank, label="age", kind="regression")
    yield "tuning/digits-reversed", backwards(digits)
    yield "tuning/htru2-class-shift", pulsars(data)
    yield "tuning/turbine-classes", binned(turbine, 8)
    yield "tuning/wine-reversed", backwards(wine)
    yield "untouched/abalone-classes", binned(abalone, 6)
    yield "untouched/adult-hours", replace(adult, label="hours_per_week", kind="regression")
    yield "untouched/airfoil-reversed", backwards(airfoil)
    yield "untouched/bank-mislabelled", mislabelled(unshifted(bank.target, bank.label, bank.kind), 0.2)
    yield "untouched/bike-spurious", with_spurious_column(bike)
    yield "untouched/heart-reversed", backwards(heart)
    yield "untouched/wine-alcohol", replace(wine, label="alcohol")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", default=DATA)
    parser.add_argument("out", type=Path, nargs="?", default=DATA)
    arguments = parser.parse_args()
    needed = [*(arguments.data / "shift" / name for name in SHIFTED), arguments.data / PULSARS]
    if missing := [str(path) for path in needed if not path.exists()]:
        parser.error(f"cannot find {', '.join(missing)}. Run benchmarks/referee/build_tasks.py first.")
    for name, task in tasks(arguments.data):
        task.write(arguments.out / name)


if __name__ == "__main__":
    main()
