"""`eigensieve fit`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from eigensieve.cli.paths import check_output
from eigensieve.cli.terminal import notify, progress_bar, show, show_json
from eigensieve.cli.wording import describe_interval, loss_name, number

if TYPE_CHECKING:
    from eigensieve.report.record import Report


def fit(
    train: Path,
    /,
    *,
    target: str,
    out: Path,
    trusted: Path | None = None,
    task: Literal["regression", "classification"] | None = None,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Fit a model, save it, and say how well it is expected to do.

    Args:
        train: The training rows.
        target: The column to predict.
        out: Where to save the model.
        trusted: Labelled rows from where the model will run.
        task: What kind of label the target is. By default this is inferred, and the choice is stated.
        seed: One seed gives one result.
        json: Print the summary as JSON.
    """
    check_output(out, train, trusted)

    from eigensieve import SieveClassifier, SieveRegressor, read_table, save
    from eigensieve.tables.columns import split_target
    from eigensieve.tables.task import infer_task

    X, y = split_target(read_table(train), target)
    X_trusted, y_trusted = (None, None) if trusted is None else split_target(read_table(trusted), target)
    if task is None:
        task, reason = infer_task(y)
        other = "regression" if task == "classification" else "classification"
        notify(f"Chose {task}, because {reason}. To override: --task {other}")

    model = (SieveRegressor if task == "regression" else SieveClassifier)(random_state=seed)
    with progress_bar() as progress:
        model.fit(X, y, X_trusted, y_trusted, progress=progress)
    save(model, out)

    for notice in model.report_.notices:
        notify(f"Notice: {notice}")
    if json:
        show_json({"task": task, "target": target, "model": str(out), **model.report_.to_json()})
    else:
        show(_summary(model.report_, task, target, out))


def _summary(report: "Report", task: str, target: str, out: Path) -> str:
    expected = report.expected_loss
    lines = [
        f"Fitted {target!r} ({task}) on {report.training_rows:,} training and {report.trusted_rows:,} trusted rows.",
        f"Expected {loss_name(report)} on rows like the {report.scored_on} ones: {number(expected.value)} "
        f"({describe_interval(report)}).",
    ]
    if report.metric == "mse":
        lines.append(f"That is a typical error of {number(expected.value**0.5)}, in the units of {target!r}.")
    else:
        lines.append("A Brier score of 0 is perfect; tossing a coin between two classes scores 0.5.")
    if report.loss_before_update is None:
        lines.append("If the model will run on different rows, label a few dozen of those and pass them as --trusted.")
    else:
        verdict = "they matter" if report.loss_before_update > expected.high else "no clear gain from them"
        lines.append(f"Without the trusted rows it would be {number(report.loss_before_update)}: {verdict}.")
    lines.append(f"Saved the model. Next: eigensieve predict {shlex.quote(str(out))} FILE")
    return "\n".join(lines)
