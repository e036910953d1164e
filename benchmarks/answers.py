"""Whether the report's answers hold: its intervals, the labels that it doubts, its columns, and `check`.

    python benchmarks/answers.py TASKS [TASKS ...] [--seeds 2] [--first-seed 0] [--runs FILE.csv]

TASKS are folders of tasks, such as benchmark-data/shift. Each split gets a column of noise and one source model, which
is updated with several draws of trusted rows. The truth is scikit-learn's metric on the test rows. With no TASKS, the
runs in the file are summarised.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from referee.tasks import Split, draw
from sklearn import metrics

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

TRAINING_ROWS, POOL_ROWS = 3000, 600
DRAWS = (32, 32, 32, 32, 64, 128)
GROUPS, GROUP_ROWS, GROUP_EFFECTS = (2, 3, 5, 10), 40, (0.5, 1.5)
NOISE, RARE = "noise", 0.2

Finding = tuple[str, float, float]
"""What was looked at, how often it was so, and out of how many."""


def predicted(model: Any, X: pd.DataFrame) -> np.ndarray:
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def losses(model: Any, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if predictions.ndim == 1:
        return (predictions - labels) ** 2
    return ((predictions - (labels[:, None] == model.classes_)) ** 2).sum(1)


def true_metrics(model: Any, predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    if predictions.ndim == 1:
        scores = {"mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error, "r2": metrics.r2_score}
        return {name: score(labels, predictions) for name, score in scores.items()}
    classes, answers = model.classes_, model.classes_[predictions.argmax(1)]
    judged = [place for place, each in enumerate(classes) if model.report_.positive_class in (None, str(each))]
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        labels, answers, labels=classes[judged], average="macro", zero_division=0
    )
    return {
        "accuracy": metrics.accuracy_score(labels, answers),
        "log_loss": metrics.log_loss(labels, predictions, labels=classes),
        "roc_auc": np.mean([metrics.roc_auc_score(labels == classes[each], predictions[:, each]) for each in judged]),
        "precision": precision,
        "recall": recall,
    }


def of_intervals(model: Any, split: Split, labels: np.ndarray, baseline: np.ndarray) -> Iterator[Finding]:
    report, own = model.report_, predicted(model, split.X_test)
    lead = (losses(model, baseline, labels) - losses(model, own, labels)).mean()
    estimates = report.metrics | {"lead over the baseline": report.alternatives["baseline"].excess}
    for name, truth in (true_metrics(model, own, labels) | {"lead over the baseline": lead}).items():
        yield f"interval covers: {name}", estimates[name].low <= truth <= estimates[name].high, 1
    yield "column of noise called important", report.importances[NOISE].low > 0, 1
    yield "some other column called important", any(each.low > 0 for each in report.importances.values()), 1


def of_suspects(model: Any, y: pd.Series, wrong: np.ndarray, rare: np.ndarray) -> Iterator[Finding]:
    accused = np.isin(np.arange(len(y)) + 1, [suspect.row for suspect in model.report_.suspects])
    for name, rows in (("right labels", ~wrong), ("labels of a rare class", rare), ("typos", wrong)):
        yield f"accused: {name}", accused[rows].sum(), rows.sum()


def of_check(model: Any, X: pd.DataFrame, rng: np.random.Generator) -> Iterator[Finding]:
    for rows in (1, 30, len(X)):
        yield "check warns: unshifted rows", bool(model.check(X.sample(rows, random_state=rng))), 1
    if not len(
        numbers := X.drop(columns=NOISE).select_dtypes("number").loc[:, lambda each: each.nunique() > 10].columns
    ):
        return
    name = rng.choice(numbers)
    changed = {
        "a column in a unit ten times smaller": X.assign(**{name: X[name] * 10}),
        "a column moved by 1.5 deviations": X.assign(**{NOISE: X[NOISE] + 1.5}),
    }
    for case, rows in changed.items():
        yield f"check warns: {case}", bool(model.check(rows)), 1


def of_groups(model: Any, split: Split, labels: np.ndarray, rng: np.random.Generator) -> Iterator[Finding]:
    """Each group's labels get an offset of their own, in units of the model's error."""
    error = np.abs(model.left_out_predictions_ - split.y_trusted[: len(model.left_out_predictions_)]).mean() * 1.25
    for count, effect in ((count, effect) for count in GROUPS for effect in GROUP_EFFECTS):
        rows, groups = rng.permutation(len(split.y_trusted))[:GROUP_ROWS], np.arange(GROUP_ROWS) % count
        y = split.y_trusted.iloc[rows] + effect * error * rng.normal(size=count)[groups]
        loss = model.update(split.X_trusted.iloc[rows], y, trusted_groups=groups, replace=True).report_.expected_loss
        truth = losses(model, model.predict(split.X_test[:1000]), labels[:1000]).mean() + (effect * error) ** 2
        yield f"expected loss covers: {count} groups", loss.low <= truth <= loss.high, 1


def of_task(task: Path, seed: int) -> Iterator[Finding]:
    split, labels = draw(task, seed, TRAINING_ROWS, min(POOL_ROWS, len(pd.read_csv(task / "target.csv")) // 2))
    spec, rng = json.loads((task / "task.json").read_text()), np.random.default_rng([seed, *task.name.encode()])
    clean = pd.read_csv(task / "target.csv").drop_duplicates()
    as_drawn = split.X_trusted.assign(**{spec["label"]: split.y_trusted}).merge(clean, how="left", indicator=True)
    wrong = (as_drawn["_merge"] == "left_only").to_numpy() & ("typos" in spec)
    rare = (split.y_trusted.map(pd.Series(labels).value_counts(normalize=True)) < RARE).to_numpy()
    rare = rare & (split.classes is not None and len(split.classes) == 2)
    tables = ("X", "X_trusted", "X_test")
    split = replace(
        split, **{name: (X := getattr(split, name)).assign(**{NOISE: rng.normal(size=len(X))}) for name in tables}
    )

    model = (es.SieveRegressor if split.classes is None else es.SieveClassifier)(random_state=seed).fit(
        split.X, split.y
    )
    yield (
        "notice of a copied label, where there is none",
        any("alone gives" in each for each in model.report_.notices),
        1,
    )
    on_pool, on_test = predicted(model, split.X_trusted), predicted(model, split.X_test)
    for count in DRAWS * (5 if "typos" in spec else 1):  # a draw holds only a few
        rows = rng.permutation(len(wrong))[:count]
        model.update(split.X_trusted.iloc[rows], y := split.y_trusted.iloc[rows], baseline=on_pool[rows], replace=True)
        yield from of_intervals(model, split, labels, on_test)
        yield from of_suspects(model, y, wrong[rows], rare[rows])
        yield from of_check(model, split.X_test, rng)
    if split.classes is None and "typos" not in spec:
        model.update(split.X_trusted[:64], split.y_trusted[:64], replace=True)
        yield from of_groups(model, split, labels, rng)


def of_dates_and_copies(seed: int) -> Iterator[Finding]:
    """No public task has dates or a leak, so these are simulated."""
    rng = np.random.default_rng(seed)

    def sales(rows: int, start: int, days: int) -> tuple[pd.DataFrame, np.ndarray]:
        day, price = start + rng.integers(days, size=rows), rng.normal(size=rows)
        X = pd.DataFrame({"day": pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D"), "price": price})
        return X, 50 + day / 20 - 3 * price + rng.normal(size=rows)

    X, y = sales(1000, 0, 730)
    model = es.SieveRegressor(random_state=seed).fit(X, y)
    for days in (30, 90, 365):
        model.update(*sales(32, 730, days), replace=True)
        for rows in (1, 30, 1000):
            yield "check warns: unshifted rows", bool(model.check(sales(rows, 730, days)[0])), 1
        yield "check warns: dates a year on", bool(model.check(sales(200, 730 + 365, days)[0])), 1
    notices = model.set_params(max_steps=20).fit(X.assign(with_tax=(1.2 * y).round()), y).report_.notices
    yield "notice of a copied label", any("'with_tax' alone gives" in each for each in notices), 1


def summary(runs: pd.DataFrame) -> str:
    by_task = runs[runs["of"] > 0].groupby(["finding", "task"])[["found", "of"]].sum()
    lines = []
    for finding, each in by_task.groupby("finding"):
        shares, total = each["found"] / each["of"], each.sum()
        ends = f"{shares.min():.0%} to {shares.max():.0%}" if len(shares) > 1 else ""
        lines.append([finding, f"{total['found'] / total['of']:.1%}", f"{total['of']:,.0f}", ends])
    return markdown_table(["What", "Share", "Of", "By task"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path, nargs="*")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, help="a CSV file with a line for each finding")
    arguments = parser.parse_args()
    if not arguments.tasks:
        print(summary(pd.read_csv(arguments.runs)))
        return
    tasks = [path.parent for folder in arguments.tasks for path in sorted(folder.glob("*/task.json"))]
    records = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        jobs = {task.name: of_task(task, seed) for task in tasks} | {"simulated": of_dates_and_copies(seed)}
        records += [(name, seed, what, float(found), of) for name, job in jobs.items() for what, found, of in job]
    runs = pd.DataFrame(records, columns=["task", "seed", "finding", "found", "of"])
    if arguments.runs:
        runs.to_csv(arguments.runs, index=False)
    print(summary(runs))


if __name__ == "__main__":
    main()
