"""`eigensieve update`."""

from pathlib import Path

from eigensieve.cli.options import NO_HINTS, Files, Reading, set_threshold
from eigensieve.cli.outputs import MODEL, REPORT, check_outputs
from eigensieve.cli.summary import present
from eigensieve.cli.terminal import notify_all


def update(
    model: Path,
    /,
    *,
    trusted: Files,
    out: Path,
    report: Path | None = None,
    baseline: str | None = None,
    group: str | None = None,
    target: str | None = None,
    threshold: float | None = None,
    json: bool = False,
    replace: bool = False,
    overwrite: bool = False,
    hints: Reading = NO_HINTS,
) -> None:
    """Correct a saved model with trusted rows. It needs no training rows, and takes about a second.

    Args:
        model: A file that fit or update saved.
        trusted: Labelled rows from where the model will run. Repeat it to give all of them, earlier rounds too.
        out: Where to save the model. It may be MODEL itself.
        report: Where to write a page of HTML that explains the fit.
        baseline: The trusted files' column with the predictions of the model in use today, to compare with.
        group: The column that says which trusted rows belong together, such as a patient's.
        target: The label column, if it is not named as it was in fit.
        threshold: Of two classes, name the positive one wherever its probability is at least this. It is saved.
        json: Print the report's figures as JSON.
        replace: Drop the model's earlier trusted rows that are not among these.
        overwrite: Replace an output file whatever it holds, even labels.
    """
    check_outputs([(report, REPORT)], [model], overwrite=True)  # only the new model may take the old one's place
    check_outputs([(out, MODEL), (report, REPORT)], trusted, overwrite)

    from eigensieve import load, save
    from eigensieve.cli.model_inputs import ModelInputs
    from eigensieve.estimators.base import predictor_of, source_model_of

    estimator = load(model)
    set_threshold(estimator, threshold)
    inherited = source_model_of(estimator, "update").summary.notices
    inputs = ModelInputs(predictor_of(estimator), trusted, hints)
    rows = inputs.labelled(target, group, baseline)
    notify_all(inputs.unknown_values())  # first, as they may be why earlier rows are not recognised
    estimator.update(rows.X, rows.y, trusted_groups=rows.groups, baseline=rows.baseline, replace=replace)
    save(estimator, out)
    present(estimator.report_, "Updated", out, report, json, inherited)
