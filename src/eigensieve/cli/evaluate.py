"""`eigensieve evaluate`."""

from dataclasses import asdict, replace
from pathlib import Path

from eigensieve.cli.options import NO_HINTS, Reading
from eigensieve.cli.terminal import notify, notify_all, show, show_json
from eigensieve.errors import InputError


def evaluate(
    model: Path,
    file: Path,
    /,
    *,
    target: str | None = None,
    baseline: str | None = None,
    threshold: float | None = None,
    json: bool = False,
    hints: Reading = NO_HINTS,
) -> None:
    """Measure a model on labelled rows, beside the loss that it expected.

    Args:
        model: A file that fit or update saved.
        file: Labelled rows that the model was not fitted on.
        target: The label column, if it is not named as it was in fit.
        baseline: The column with the predictions of the model in use today, to compare with.
        threshold: Of two classes, name the positive one wherever its probability is at least this, in place of
            the model's own.
        json: Print the result as JSON.
    """
    from eigensieve import load
    from eigensieve.cli.model_inputs import ModelInputs, already_trusted, threshold_of, unknown_classes
    from eigensieve.estimators import evaluation
    from eigensieve.estimators.base import predictor_of
    from eigensieve.report import words

    estimator = load(model)
    threshold = threshold_of(predictor_of(estimator), threshold, getattr(estimator, "threshold", None))
    inputs = ModelInputs(predictor_of(estimator), file, hints)
    rows = inputs.labelled(target, None, baseline)
    seen = already_trusted(predictor_of(estimator), rows.X) & rows.y.notna()
    if seen.any() and seen.sum() == rows.y.count():
        raise InputError(
            f"Every labelled row of {file} is a trusted row of this model, so its loss there would flatter it. Give "
            "other rows, or read the expected loss, which leaves each trusted row out in turn."
        )
    if seen.any():
        rows = replace(rows, y=rows.y.astype(object).mask(seen).infer_objects())
        notify(f"Notice: {seen.sum()} rows are trusted rows of this model, would flatter it, and were left out.")
    result, measured = evaluation.evaluate(estimator, rows.X, rows.y, rows.baseline, threshold)
    expected = estimator.estimate_loss(rows.X[rows.y.notna().to_numpy()])
    result = replace(result, unlabelled_rows=result.unlabelled_rows - int(seen.sum()))
    notify_all([*inputs.notices(), *measured.notices])
    if result.unlabelled_rows:
        notify(f"Notice: {result.unlabelled_rows} rows had no label and were left out.")
    if result.unknown_class_rows:
        never = f"Notice: {result.unknown_class_rows} rows have a class that the model never saw; they count as wrong"
        notify(f"{never}: {unknown_classes(predictor_of(estimator), rows.y)}.")

    if json:
        plain, answers = (
            {name: value for name, value in asdict(result).items() if value is not None},
            measured.to_dict(),
        )
        answers = {name: answers[name] for name in ("metrics", "importances", "alternatives", "baseline_metrics")}
        show_json({"metric": measured.metric, **plain, "expected_loss": asdict(expected), **answers})
        return
    place = "below" if result.loss < expected.low else "above" if result.loss > expected.high else "inside"
    if baseline is not None:
        show(f"Does it beat the current model? {words.beats_baseline(measured)}")
    loss, expectation = words.in_own_units(measured, result.loss), words.with_interval(measured, expected)
    show(f"Measured on {result.rows:,} rows, with 90% intervals:")
    show(words.metric_list({name: each for name, each in measured.metrics.items() if name != "rmse"}))
    show(f"The {words.own_units_name(measured)} is {loss}. That is {place} the {expectation} that the model expected.")
    if measured.positive_class is not None:
        show(f"Precision and recall are those of '{measured.positive_class}'.")
    if result.interval_coverage is not None:
        show(f"The 90% prediction intervals hold {result.interval_coverage:.1%} of the labels.")
