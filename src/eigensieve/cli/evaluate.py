"""`eigensieve evaluate`."""

from dataclasses import asdict
from pathlib import Path

from eigensieve.cli.options import NO_HINTS, Reading
from eigensieve.cli.terminal import notify, notify_all, show, show_json
from eigensieve.errors import InputError


def evaluate(
    model: Path, file: Path, /, *, target: str | None = None, json: bool = False, hints: Reading = NO_HINTS
) -> None:
    """Measure a model on labelled rows, beside the loss that it expected.

    Args:
        model: A file that fit saved.
        file: Labelled rows that the model was not fitted on.
        target: The label column, if it is not named as it was in fit.
        json: Print the result as JSON.
    """
    from eigensieve import SieveClassifier, load
    from eigensieve.cli.model_inputs import ModelInputs
    from eigensieve.reading.table_file import stacked
    from eigensieve.report.words import interval, loss_name, number
    from eigensieve.tabular import estimators

    estimator = load(model)
    inputs, report = ModelInputs(estimator, file, hints), estimator.report_
    if (target := report.target if target is None else target) is None:
        raise InputError("The model was fitted to labels without a name. Name the label column with --target.")
    classes = isinstance(estimator, SieveClassifier)
    pieces = [(table, piece.labels(str(label), classes=classes)) for piece, table, label in inputs.pieces(target)]
    result = estimators.evaluate(estimator, *map(stacked, zip(*pieces, strict=True)))
    notify_all(inputs.notices())
    if result.unlabelled_rows:
        notify(f"Notice: {result.unlabelled_rows} rows had no label and were left out.")
    if result.unknown_class_rows:
        notify(f"Notice: {result.unknown_class_rows} rows have a class that the model never saw; they count as wrong.")

    expected = report.expected_loss
    if json:
        measured = {name: value for name, value in asdict(result).items() if value is not None}
        show_json({"metric": report.metric, **measured, "expected_loss": asdict(expected)})
        return
    place = "below" if result.loss < expected.low else "above" if result.loss > expected.high else "inside"
    show(f"Measured {loss_name(report)} on {result.rows:,} rows: {number(result.loss)}.")
    show(f"The fit expected {number(expected.value)}, and this is {place} its {interval(expected)}.")
    if result.accuracy is not None:
        show(f"Accuracy: {result.accuracy:.1%}.")
    if result.interval_coverage is not None:
        show(f"The 90% prediction intervals hold {result.interval_coverage:.1%} of the labels.")
