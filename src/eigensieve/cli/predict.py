"""`eigensieve predict`."""

import sys
from pathlib import Path

from eigensieve.cli.paths import check_output
from eigensieve.cli.terminal import notify
from eigensieve.files import replacing


def predict(model: Path, file: Path, /, *, out: Path | None = None) -> None:
    """Write a CSV of predictions, one row per input row.

    After the prediction come the ends of its 90% interval, or each class's probability.

    Args:
        model: A file that fit saved.
        file: Rows with the columns that the model was fitted on. Other columns are ignored.
        out: Where to write the CSV, in place of standard output.
    """
    if out is not None:
        check_output(out, model, file)

    import pandas as pd

    from eigensieve import SieveClassifier, load, read_table
    from eigensieve.tables.writing import to_csv

    estimator, table = load(model), read_table(file)
    if isinstance(estimator, SieveClassifier):
        probabilities = estimator.predict_proba(table)
        result = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in estimator.classes_])
        result.insert(0, "prediction", estimator.classes_[probabilities.argmax(axis=1)])
    else:
        result = pd.DataFrame(estimator.predict_interval(table), columns=["low", "high"])
        result.insert(0, "prediction", result.mean(axis=1))

    if out is None:
        sys.stdout.write(to_csv(result))
        return
    with replacing(out) as stream:
        stream.write(to_csv(result).encode())
    notify(f"Wrote {len(result):,} predictions to {out}.")
