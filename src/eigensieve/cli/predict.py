"""`eigensieve predict`."""

from pathlib import Path

from eigensieve.cli.options import NO_HINTS, Reading
from eigensieve.cli.paths import check_outputs
from eigensieve.cli.terminal import notify, notify_all, show_table
from eigensieve.errors import InputError
from eigensieve.files import replacing


def predict(
    model: Path, file: Path, /, *, out: Path | None = None, keep: tuple[str, ...] = (), hints: Reading = NO_HINTS
) -> None:
    """Write a CSV of predictions, one row per input row.

    After the prediction come the ends of its 90% interval, or each class's probability.

    Args:
        model: A file that fit saved.
        file: Rows with the columns that the model was fitted on. Other columns are ignored.
        out: Where to write the CSV, in place of standard output.
        keep: A column to copy into the predictions, such as an identifier. May be repeated.
    """
    check_outputs([out], [model, file])
    if out is not None and out.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".gz"):
        raise InputError(f"Predictions are written as CSV, so {out} would not open. End its name in .csv.")

    import pandas as pd

    from eigensieve import SieveClassifier, load
    from eigensieve.cli.model_inputs import features_for, open_for
    from eigensieve.tables.writing import to_csv

    estimator = load(model)
    rows = open_for(estimator, file, hints)
    kept = {rows.raw.names[position]: rows.verbatim(position) for position in rows.positions(keep)}
    table, novelties = features_for(estimator, rows)
    if isinstance(estimator, SieveClassifier):
        probabilities = estimator.predict_proba(table)
        result = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in estimator.classes_])
        result.insert(0, "prediction", estimator.classes_[probabilities.argmax(axis=1)])
    else:
        result = pd.DataFrame(estimator.predict_interval(table), columns=["low", "high"])
        result.insert(0, "prediction", result.mean(axis=1))
    for name, column in kept.items():
        result[f"input_{name}" if name in result else name] = column

    notify_all([*rows.notices, *novelties])
    if out is None:
        show_table(to_csv(result))
        return
    with replacing(out) as stream:
        stream.write(to_csv(result).encode())
    notify(f"Wrote {len(result):,} predictions to {out}.")
