"""`eigensieve fit`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from eigensieve.cli.options import NO_HINTS, Columns, Files, Reading, set_threshold
from eigensieve.cli.outputs import MODEL, REPORT, TO_CHECK, check_outputs, check_suffix
from eigensieve.cli.summary import present, state_task
from eigensieve.cli.terminal import notify, progress_bar
from eigensieve.errors import InputError
from eigensieve.files import replacing, to_csv
from eigensieve.parallel.group import process_group, processes, rank, together

if TYPE_CHECKING:
    import pandas as pd

    from eigensieve.estimators.sieve import SieveEstimator


def fit(
    train: Path,
    /,
    *,
    target: str,
    out: Path,
    trusted: Files = (),
    report: Path | None = None,
    label_errors: Path | None = None,
    task: Literal["regression", "classification"] | None = None,
    target_scale: Literal["auto", "linear", "log"] = "auto",
    ignore: Columns = (),
    weight: str | None = None,
    group: str | None = None,
    site: str | None = None,
    time: str = "auto",
    baseline: str | None = None,
    threshold: float | None = None,
    filter: Literal["agreement", "ideal"] | None = None,
    device: str = "cpu",
    seed: int = 0,
    json: bool = False,
    overwrite: bool = False,
    hints: Reading = NO_HINTS,
) -> None:
    """Fit a model, save it, and say how well it is expected to do.

    Give a column by its name, or by its position from 1; -1 is the last.

    Args:
        train: The training rows: a file, a folder, or a quoted pattern such as 'parts/*.parquet'.
        target: The column to predict.
        out: Where to save the model.
        trusted: Labelled rows from where the model will run. May be repeated.
        report: Where to write a page of HTML that explains the fit.
        label_errors: Where to write a CSV of the training rows, those with the most doubtful labels first.
        task: What kind of label the target is. By default this is inferred, and the choice is stated.
        target_scale: Whether a number's errors add (linear) or multiply (log). By default the rows mix the two.
        ignore: A column not to learn from. May be repeated.
        weight: The column that says how much each training row counts.
        site: The column that names each row's site, such as its hospital or shop.
        time: The column that says when each row is from, such as a year. By default a column of dates; none for none.
        group: The column that says which trusted rows belong together, such as a patient's.
        baseline: The trusted files' column with the predictions of the model in use today, to compare with.
        threshold: Of two classes, name the positive one wherever its probability is at least this. It is saved.
        filter: Use this criterion of modified natural gradient in place of the posterior, to compare them.
        device: Where to compute, such as cuda.
        seed: One seed gives one result.
        json: Print the report's figures as JSON.
        overwrite: Replace an output file whatever it holds, even labels.
    """
    for flag, given in (("--group", group), ("--baseline", baseline), ("--filter", filter)):
        if given is not None and not trusted:
            raise InputError(f"{flag} is about trusted rows, and there are none. Pass --trusted too.")

    check_suffix(label_errors, ".csv")

    from eigensieve.reading.fit_files import Roles, read_fit_files

    with _launched(device) as own_device:
        leads = rank() == 0
        if label_errors is not None and processes() > 1:
            raise InputError("--label-errors needs all the training rows in one process. Run it without torchrun.")
        with together():
            if leads:
                check_outputs([(out, MODEL), (report, REPORT), (label_errors, TO_CHECK)], [train, *trusted], overwrite)

        roles = Roles(target, ignore, weight, group, baseline, site, time)
        data = read_fit_files(train, trusted, roles, task, hints)
        if leads:
            state_task(data.task, data.reason)

        from eigensieve import SieveClassifier, SieveRegressor, filters, save  # only now: a bad file is refused at once

        criterion = {"agreement": filters.Agreement(), "ideal": filters.Ideal(), None: None}[filter]
        estimator = SieveRegressor if data.task == "regression" else SieveClassifier
        model = estimator(filter=criterion, device=own_device, random_state=seed, site=data.site, time=data.time)
        if data.task == "regression":
            model.set_params(target_scale=target_scale)
        elif target_scale != "auto":
            raise InputError(f"--target-scale is for a number, but the task is {data.task}. Pass --task regression.")
        set_threshold(model, threshold)
        with progress_bar() as bar:
            tables = (data.X, data.y, data.X_trusted, data.y_trusted)
            model.fit(
                *tables,
                sample_weight=data.weights,
                trusted_groups=data.groups,
                baseline=data.baseline,
                progress=bar if leads else None,
            )
        with together():  # torchrun kills every process once one fails, so none leaves before the save
            if leads:
                save(model, out)
    if label_errors is not None:
        _write_label_errors(model, data.X, data.y, label_errors)
    if leads:
        present(model.report_, "Fitted", out, report, json)


def _write_label_errors(model: "SieveEstimator", X: "pd.DataFrame", y: "pd.Series", path: Path) -> None:
    import pandas as pd

    from eigensieve.estimators.sieve import label_errors_of

    errors = label_errors_of(model)
    found = {
        "row": errors.index + 1,
        "probability_wrong": errors["probability"].round(4),
        "given_label": y.to_numpy(object),
    }
    table = pd.DataFrame(found | {"likely_label": errors["likely"].infer_objects()})
    cells = X.reset_index(drop=True).rename(columns=lambda name: f"input_{name}" if name in table else name)
    order = errors["probability"].dropna().sort_values(ascending=False, kind="stable").index
    with replacing(path) as stream:
        stream.write(to_csv(table.join(cells).loc[order], header=True).encode("utf-8-sig"))
    likely = int((errors["probability"] > 0.5).sum())
    finding = f"The first {likely:,} are probably wrong" if likely else "None is clearly wrong, but check the first few"
    notify(f"Wrote the training rows to {path}, with the most doubtful labels first. {finding}.")


@contextmanager
def _launched(device: str) -> Iterator[str]:
    """Join any other processes that torchrun started, and yield this one's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield device
        return
    from eigensieve.estimators.arguments import usable_device

    own = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if device == "cuda" else device
    with process_group(str(usable_device(own))):
        yield own
