"""`eigensieve fit`."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from eigensieve.cli.options import NO_HINTS, Columns, Reading, check_outputs
from eigensieve.cli.terminal import notify, notify_all, progress_bar, show, show_json
from eigensieve.errors import InputError
from eigensieve.parallel.group import process_group, rank, together

if TYPE_CHECKING:
    from eigensieve.report.report import Report


def fit(
    train: Path,
    /,
    *,
    target: str,
    out: Path,
    trusted: Path | None = None,
    report: Path | None = None,
    task: Literal["regression", "classification"] | None = None,
    target_scale: Literal["auto", "linear", "log"] = "auto",
    ignore: Columns = (),
    weight: str | None = None,
    group: str | None = None,
    filter: Literal["agreement", "ideal"] | None = None,
    device: str = "cpu",
    seed: int = 0,
    json: bool = False,
    hints: Reading = NO_HINTS,
) -> None:
    """Fit a model, save it, and say how well it is expected to do.

    Give a column by its name, or by its position from 1; -1 is the last.

    Args:
        train: The training rows: a file, a folder, or a quoted pattern such as 'parts/*.parquet'.
        target: The column to predict.
        out: Where to save the model.
        trusted: Labelled rows from where the model will run.
        report: Where to write a page of HTML that explains the fit.
        task: What kind of label the target is. By default this is inferred, and the choice is stated.
        target_scale: Whether a number's errors add (linear) or multiply (log). By default the rows mix the two.
        ignore: A column not to learn from. May be repeated.
        weight: The column that says how much each training row counts.
        group: The column that says which trusted rows belong together, such as a patient's.
        filter: Use this criterion of modified natural gradient in place of the posterior, to compare them.
        device: Where to compute, such as cuda.
        seed: One seed gives one result.
        json: Print the report's figures as JSON.
    """
    for flag, given in (("--group", group), ("--filter", filter)):
        if given is not None and trusted is None:
            raise InputError(f"{flag} is about trusted rows, and there are none. Pass --trusted too.")

    from eigensieve.reading.fit_files import Roles, read_fit_files

    with _launched(device) as own_device:
        leads = rank() == 0
        with together():
            check_outputs([out, report] if leads else [], [train, trusted] if leads else [])

        roles = Roles(target, ignore, weight, group)
        data = read_fit_files(train, trusted, roles, task, hints)
        if data.reason is not None and leads:
            other = "regression" if data.task == "classification" else "classification"
            notify(f"Chose {data.task}, because {data.reason}. To override: --task {other}")

        from eigensieve import SieveClassifier, SieveRegressor, filters, save  # only now: a bad file is refused at once

        criterion = {"agreement": filters.Agreement(), "ideal": filters.Ideal(), None: None}[filter]
        estimator = SieveRegressor if data.task == "regression" else SieveClassifier
        model = estimator(filter=criterion, device=own_device, random_state=seed)
        if data.task == "regression":
            model.set_params(target_scale=target_scale)
        elif target_scale != "auto":
            raise InputError(f"--target-scale is for a number, but the task is {data.task}. Pass --task regression.")
        with progress_bar() as bar:
            tables = (data.X, data.y, data.X_trusted, data.y_trusted)
            model.fit(*tables, sample_weight=data.weights, trusted_groups=data.groups, progress=bar if leads else None)
        with together():  # torchrun kills every process once one fails, so none leaves before the save
            if leads:
                save(model, out)
    if not leads:
        return
    if report is not None:
        model.report_.save_html(report)

    notify_all(model.report_.notices)
    if json:
        show_json({"task": data.task, "model": str(out), **model.report_.to_dict()})
    else:
        show(_summary(model.report_, data.task, out, report))


@contextmanager
def _launched(device: str) -> Iterator[str]:
    """Join any other processes that torchrun started, and yield this one's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield device
        return
    from eigensieve.tabular.base import usable_device

    own = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if device == "cuda" else device
    with process_group(str(usable_device(own))):
        yield own


def _summary(report: "Report", task: str, out: Path, page: Path | None) -> str:
    from eigensieve.report import words

    lines = [
        f"Fitted {words.target_name(report)} ({task}) on {report.training_rows:,} training and "
        f"{report.trusted_rows:,} trusted rows.",
        words.headline(report),
        words.expected_loss(report),
    ]
    if report.label_shift is not None:
        lines.append(f"Was it worth it? {words.worth(report)}")
        lines += [words.shifted_columns(report), words.shifted_label(report.label_shift)]
    else:
        lines.append("If the model will run on different rows, label a few dozen of those and pass them as --trusted.")
    if report.suspects:
        lines.append(words.to_check(report))
    if page is not None:
        lines.append(f"Wrote the report to {page}.")
    lines.append(f"Saved the model. Next: eigensieve predict {shlex.quote(str(out))} FILE")
    return "\n".join(lines)
