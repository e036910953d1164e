"""The speed of a fit and of prediction, beside release 1.1, CatBoost and scikit-learn's boosted trees.

    python benchmarks/speed.py TASKS [--only turbine adult] [--rounds 5] [--million]

TASKS is a folder of tasks, such as benchmark-data/shift. It needs catboost, and this repository's history for release
1.1. Each library runs in a process of its own, on 3,000 training and 128 trusted rows. A shared machine's speed drifts,
so the libraries take turns. Times are medians over the rounds, and so are the ratios, each taken within its round.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from referee.tasks import Split, draw

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

RELEASE, MANY_ROWS, COMMAND_ROWS, FEW_ROWS = "dcb0ca8", 50_000, 300_000, 100
OURS, OLD = "eigensieve", "release 1.1"
HEADER = ["Table", "Library", "Rows a second", "One row, ms", "Fit, s", "Fit, report and file, s"]
HEADER += [f"`predict` on {COMMAND_ROWS:,} rows, s", f"`predict` on {FEW_ROWS} rows, s"]


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return median(times)


def fitter(library: str, split: Split) -> tuple[Callable[[], Any], pd.DataFrame]:
    """With the test rows as that library takes them."""
    is_number, tables = split.classes is None, [split.X, split.X_trusted, split.X_test]
    if library in (OURS, OLD):
        model = (es.SieveRegressor if is_number else es.SieveClassifier)(random_state=0)
        return lambda: model.fit(split.X, split.y, split.X_trusted, split.y_trusted), split.X_test
    texts, whole = list(split.X.select_dtypes(exclude="number")), pd.concat(tables, ignore_index=True)
    whole[texts] = whole[texts].fillna("").astype("category")
    y = pd.concat([split.y, split.y_trusted])
    if library == "CatBoost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        kind = CatBoostRegressor if is_number else CatBoostClassifier
        model = kind(cat_features=texts, verbose=0, allow_writing_files=False)
    else:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        model = (HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier)()
    return lambda: model.fit(whole[: len(y)], y), whole[len(y) :]


def repeated(table: pd.DataFrame, rows: int) -> pd.DataFrame:
    return table.sample(rows, replace=True, random_state=0, ignore_index=True)


def measured(library: str, task: Path, folder: Path) -> list[float]:
    """The seconds for many rows, for one row and for a fit; then for a fit that is saved, and for the command."""
    fit, test = fitter(library, draw(task, 0, 3000, 128)[0])
    model, many, one = fit(), repeated(test, MANY_ROWS), test[:1]
    times = [seconds(lambda: model.predict(many)), seconds(lambda: model.predict(one), 50), seconds(fit)]
    if library not in (OURS, OLD):
        return times
    times.append(seconds(lambda: es.save(fit(), folder / "model"), 1))
    command = [sys.executable, "-m", "eigensieve", "predict", "model", "rows.csv", "--out", "out.csv"]
    for rows, repeats in ((COMMAND_ROWS, 1), (FEW_ROWS, 3)):
        repeated(test, rows).to_csv(folder / "rows.csv", index=False)
        times.append(seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), repeats))
        (folder / "out.csv").unlink()
    return times


def on_a_million_rows(folder: Path) -> list[float]:
    from scale import fit_command, run, score

    cost = run(*fit_command(folder, 1_000_000))
    return [*cost, score(es.load(folder / "1000000.safetensors"))[0]]


def in_a_process(library: str, task: str, folder: str) -> list[Any]:
    settings = os.environ | ({"PYTHONPATH": f"{folder}/src"} if library == OLD else {})
    return json.loads(subprocess.check_output([sys.executable, __file__, task, "--job", library, folder], env=settings))


def lines_of(task: Path, rounds: int, folder: str) -> list[list[str]]:
    libraries = (OURS, OLD, "CatBoost", "scikit-learn's trees")
    taken = [{library: in_a_process(library, str(task), folder) for library in libraries} for _ in range(rounds)]
    lines = []
    for library in libraries:
        many, one, *others = np.median([each[library] for each in taken], axis=0)
        times = [f"{MANY_ROWS / many:,.0f}", f"{1000 * one:.1f}", *(f"{each:.1f}" for each in others)]
        lines.append([task.name, library, *times, *[""] * (len(HEADER) - 2 - len(times))])
    ratios = np.median([np.divide(each[OLD], each[OURS]) for each in taken], axis=0)
    lines.insert(2, [task.name, "times as fast as 1.1", *(f"{each:.2f}" for each in ratios)])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--only", nargs="*", default=["turbine", "adult"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--million", action="store_true", help="also fit a million simulated rows, as a command")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        library, folder = given.job[0], Path(given.job[1])
        print(json.dumps(measured(library, given.tasks, folder) if given.tasks.name else on_a_million_rows(folder)))
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for source in (folder, Path(es.__file__).parent):  # as installing does
            compileall.compile_dir(source, quiet=1)
        lines = [line for name in given.only for line in lines_of(given.tasks / name, given.rounds, folder)]
        print(markdown_table(HEADER, lines), flush=True)
        for library in (OURS, OLD) if given.million else ():
            print(
                "{}, a million rows: {:.0f} s, {:.2f} GB, test MSE {:.3f}".format(
                    library, *in_a_process(library, ".", folder)
                )
            )


if __name__ == "__main__":
    main()
