"""Score eigensieve's default estimators against thirteen baselines on real shifted tables.

    python benchmarks/referee/build_tasks.py                         # once, to get the tables
    python benchmarks/referee/shift.py                               # every task
    python benchmarks/referee/shift.py --only wine,heart             # a quick look
    python benchmarks/referee/shift.py --first-seed 100              # other splits: tune on these
    python benchmarks/referee/shift.py --tasks benchmark-data/rough  # prices, counts, rare classes, typos
    python benchmarks/referee/shift.py --tasks benchmark-data/text   # free text, and many categories
    python benchmarks/referee/shift.py --tasks benchmark-data/later --trusted-rows 64    # tested on later dates
    python benchmarks/referee/shift.py --tasks benchmark-data/sites --trusted-rows 5 20  # for each new site; or 0

Each cell is test loss (MSE or Brier, mean over seeds) divided by that of `flagged`,
so lower is better. `best` is the best baseline of that row, picked in hindsight.
`interval score` is that of the 90% prediction intervals over that of the best constant width, also picked in
hindsight. Baseline losses are cached in the temporary folder. It needs `pip install -e ".[benchmarks]"`.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib
import json
import tempfile
import time
import warnings
from pathlib import Path

import baselines
import mixed
import numpy as np
import pandas as pd
import sklearn
from features import readable
from summary import over_flagged, summarise
from task_folders import DATA, find_tasks
from tasks import Split, draw

HERE = Path(__file__).resolve().parent


def predictions(split: Split) -> dict[str, np.ndarray]:
    """Without trusted rows, every baseline comes to the trees on the training rows."""
    split = readable(split)
    if split.X_trusted.empty:
        return dict.fromkeys([*baselines.BASELINES, "blend", "mixed"], baselines.BASELINES["train-only"](split))
    each = baselines.predictions(split)
    return each | {"mixed": mixed.by_site(split) if split.site else each["residual-gp"]}


def baseline_losses(task: Path, split: Split, labels: np.ndarray) -> dict[str, float]:
    inputs = [*(HERE / f"{name}.py" for name in ("baselines", "features", "mixed", "tasks")), *sorted(task.iterdir())]
    settings = (sklearn.__version__, split.seed, len(split.X), len(split.X_trusted))
    key = hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + repr(settings).encode())
    cached = Path(tempfile.gettempdir()) / "eigensieve-referee" / f"{key.hexdigest()}.json"
    if not cached.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            losses = {name: split.loss(each, labels) for name, each in predictions(split).items()}
        cached.parent.mkdir(exist_ok=True)
        cached.write_text(json.dumps(losses))
    return json.loads(cached.read_text())


def score_intervals(predicted: np.ndarray, low: np.ndarray, high: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    def interval_score(low: np.ndarray, high: np.ndarray) -> float:
        return float(np.mean(high - low + 20 * (np.maximum(low - labels, 0) + np.maximum(labels - high, 0))))

    inside, errors = (low <= labels) & (labels <= high), np.abs(labels - predicted)
    half = np.quantile(errors, 0.9)
    return {
        "rows covered": float(inside.mean()),
        "worst third covered": float(min(third.mean() for third in np.array_split(inside[predicted.argsort()], 3))),
        "interval score": interval_score(low, high) / interval_score(predicted - half, predicted + half),
        # A Gaussian 90% interval around the same predictions is 3.29 wide on this scale.
        "width/rmse": float(np.mean(high - low) / np.mean(errors**2) ** 0.5),
    }


def score_eigensieve(split: Split, labels: np.ndarray) -> dict[str, float]:
    """Test loss, and whether the model's own 90% statements about that test set hold."""
    es = importlib.import_module("eigensieve")
    model = (es.SieveRegressor if split.classes is None else es.SieveClassifier)(
        random_state=split.seed, site=split.site
    )
    model.fit(split.X, split.y, *(() if split.X_trusted.empty else (split.X_trusted, split.y_trusted)))
    if split.classes is None:
        predicted = model.predict(split.X_test)
        low, high = np.asarray(model.predict_interval(split.X_test, coverage=0.9)).T
        scores = score_intervals(predicted, low, high, labels)
    else:
        predicted, scores = np.zeros((len(labels), len(split.classes))), {}
        predicted[:, np.searchsorted(split.classes, model.classes_)] = model.predict_proba(split.X_test)
    loss, expected = split.loss(predicted, labels), model.estimate_loss(split.X_test)
    return scores | {
        "ours": loss,
        "loss covered": float(expected.low <= loss <= expected.high),
        "expected/actual": expected.value / loss,
        "high/low": expected.high / max(expected.low, 1e-12),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=Path, default=DATA / "shift", help="folder of tasks (default: %(default)s)")
    parser.add_argument("--only", help="task names, separated by commas")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--train-rows", type=int, default=3000)
    parser.add_argument("--trusted-rows", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--method", help="MODULE:FUNCTION to score instead, written like those in baselines.py")
    parser.add_argument("--runs", type=Path, help="write every fit's figures to this CSV file")
    args = parser.parse_args()

    def score(split: Split, labels: np.ndarray) -> dict[str, float]:
        if args.method is None:
            return score_eigensieve(split, labels)
        module, function = args.method.split(":")
        return {"ours": split.loss(getattr(importlib.import_module(module), function)(split), labels)}

    tasks = [task for task in find_tasks(args.tasks) if not args.only or task.name in args.only.split(",")]
    if not tasks:
        named = f" named {args.only}" if args.only else ""
        parser.error(f"no task{named} in {args.tasks}. Run benchmarks/referee/build_tasks.py, or pass --tasks FOLDER.")
    runs = []
    for task in tasks:
        for trusted_rows in args.trusted_rows:
            for seed in range(args.first_seed, args.first_seed + args.seeds):
                split, labels = draw(task, seed, args.train_rows, trusted_rows)
                run = {"task": task.name, "trusted": trusted_rows, "seed": seed} | baseline_losses(task, split, labels)
                start = time.perf_counter()
                runs.append(run | score(split, labels) | {"seconds": time.perf_counter() - start})
    table = pd.DataFrame(runs)
    if args.runs:
        args.runs.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(args.runs, index=False)
    print(over_flagged(table).round(3).to_string(), end="\n\n")
    print(json.dumps({name: round(value, 3) for name, value in summarise(table).items()}))


if __name__ == "__main__":
    main()
