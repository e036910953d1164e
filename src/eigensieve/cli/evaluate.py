"""`eigensieve evaluate`."""

from dataclasses import asdict
from pathlib import Path

from eigensieve.cli.terminal import notify, show, show_json
from eigensieve.cli.wording import describe_interval, loss_name, number


def evaluate(model: Path, file: Path, /, *, target: str | None = None, json: bool = False) -> None:
    """Measure a model on labelled rows, beside the loss that it expected.

    Args:
        model: A file that fit saved.
        file: Labelled rows that the model was not fitted on.
        target: The label column, if it is not named as it was in fit.
        json: Print the result as JSON.
    """
    from eigensieve import load, read_table
    from eigensieve.estimators import evaluation

    estimator = load(model)
    result, report = evaluation.evaluate(estimator, read_table(file), target), estimator.report_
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
    show(f"The fit expected {number(expected.value)}, and this is {place} its {describe_interval(report)}.")
    if result.accuracy is not None:
        show(f"Accuracy: {result.accuracy:.1%}.")
    if result.interval_coverage is not None:
        show(f"The 90% prediction intervals hold {result.interval_coverage:.1%} of the labels.")
