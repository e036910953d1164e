"""The training and trusted files as the arguments of a fit, with each column read in one way in all of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.parallel.group import gathered, processes, rank, together
from eigensieve.reading.columns import find_column, require_column, require_columns
from eigensieve.reading.frames import origin_of
from eigensieve.reading.hints import Hints, Known
from eigensieve.reading.pieces import read_pieces
from eigensieve.reading.roles import Task, infer_task, usable_columns
from eigensieve.reading.table_file import TableFile, read_alike, stacked

_LABELS_TO_JUDGE_BY = 2000  # from each of several parts


@dataclass(frozen=True)
class Roles:
    """The columns that are not features."""

    target: str
    ignored: tuple[str, ...]
    weight: str | None
    group: str | None
    baseline: str | None = None
    site: str | None = None  # like the time, it is a feature all the same
    time: str | None = "auto"


@dataclass(frozen=True)
class FitData:
    task: Task
    reason: str | None  # for the task, if it was inferred
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    X_trusted: pd.DataFrame | None = None
    y_trusted: pd.Series | None = None
    groups: pd.Series | None = None
    baseline: pd.Series | None = None
    site: str | None = None
    time: str | None = None


def read_fit_files(train: Path, trusted: Sequence[Path], roles: Roles, task: Task | None, hints: Hints) -> FitData:
    """Each process reads its share of the training files. The first also reads the trusted files."""
    with together():
        raws = list(read_pieces(train, hints, whole=True, share=slice(rank(), None, processes())))
    if not (parts := _of_all((raw.names, raw.source) for raw in raws)):
        raise InputError(f"{train} has no rows. Check that it is the right path.")
    names, source = parts[0]
    with together():  # a position means the training file's column, wherever the other files have it
        roles = _by_name(roles, names, source)
        categorical = [require_column(names, name, source) for name in hints.categorical]
        hints = replace(hints, categorical=(*categorical, *filter(None, [roles.site])))
    known, read = (
        Known(names, roles.target),
        [
            name
            for name in names
            if name in (roles.site, roles.time) or name not in {*roles.ignored, roles.group, roles.baseline}
        ],
    )
    features = [name for name in read if name not in (roles.target, roles.weight)]
    files = (
        read_alike(raws, hints, known, read, _of_all) if parts[1:] else [TableFile(raw, hints, known) for raw in raws]
    )

    reason = None
    if task is None:
        labels = (file.labels(roles.target, classes=False) for file in files)
        samples = _of_all(_sample(each) if parts[1:] else each for each in labels)
        with together():
            task, reason = infer_task(stacked(samples))
    with together():
        data = FitData(task, reason, pd.DataFrame(columns=features), pd.Series(), None)
        if files:
            y = stacked([file.labels(roles.target, classes=task == "classification") for file in files])
            weights = stacked([file.labels(roles.weight, classes=False) for file in files]) if roles.weight else None
            data = FitData(task, reason, stacked([file.table(features) for file in files]), y, weights)
        data = replace(data, site=roles.site, time=roles.time)
        return _with_trusted(data, trusted, roles, hints, known) if trusted and rank() == 0 else data


def read_correction_files(
    trusted: Path, pool: Path | None, roles: Roles, task: Task | None, hints: Hints
) -> tuple[FitData, list[str], pd.DataFrame | None]:
    """The trusted rows as `X` and `y`, all of their file's columns, and the first rows of any pool."""
    data = read_fit_files(trusted, (), roles, task, hints)
    origin, names = origin_of(data.X), list(origin_of(data.X).columns or ())
    known = Known(names, str(data.y.name), {**origin.formats, **origin_of(data.y).formats}, separator=origin.separator)
    if roles.group is not None:
        files = [TableFile(raw, hints, known) for raw in read_pieces(trusted, hints, known, whole=True)]
        data = replace(data, groups=groups_and_baseline(files, roles.group, None, str(data.y.name), False)[0])
    if pool is None:
        return data, names, None
    return data, names, TableFile(next(read_pieces(pool, hints, known)), hints, known).table(list(data.X.columns))


def _of_all(own: Iterable[Any]) -> list[Any]:
    with together():
        items = list(own)
    return [item for share in gathered(items) for item in share]


def _by_name(roles: Roles, names: list[str], source: str) -> Roles:
    target = require_column(names, roles.target, source)
    weight = None if roles.weight is None else require_column(names, roles.weight, source)
    group, baseline = (
        name if name is None or (place := find_column(names, name)) is None else names[place]
        for name in (roles.group, roles.baseline)
    )
    if target == weight:
        raise InputError(f"{target!r} is the target, so it cannot be the weight. Name another.")
    ignored, site = (
        require_columns(names, roles.ignored, source),
        roles.site and require_column(names, roles.site, source),
    )
    time = (
        {"auto": "auto", "none": None}.get(str(roles.time))
        if roles.time in ("auto", "none")
        else require_column(names, str(roles.time), source)
    )
    for name in {site, time} & {target, weight, *ignored} - {None}:
        raise InputError(f"{name!r} is the target, the weight or ignored, so it cannot be the site or the time.")
    return Roles(target, tuple(ignored), weight, group, baseline, site, time)


def _sample(labels: pd.Series) -> pd.Series:
    return pd.concat([labels.iloc[:: len(labels) // _LABELS_TO_JUDGE_BY + 1], labels.drop_duplicates().iloc[:20]])


def _with_trusted(data: FitData, paths: Sequence[Path], roles: Roles, hints: Hints, known: Known) -> FitData:
    X, formats = data.X, {**origin_of(data.X).formats, **origin_of(data.y).formats}
    known = replace(known, formats=formats, separator=origin_of(X).separator)
    files = [TableFile(raw, hints, known) for path in paths for raw in read_pieces(path, hints, known, whole=True)]
    classes = data.task == "classification"
    groups, baseline = groups_and_baseline(files, roles.group, roles.baseline, roles.target, classes)
    y = stacked([file.labels(roles.target, classes=classes) for file in files])
    named = [position for position, name in enumerate(X.columns) if name in (roles.site, roles.time)]
    used = [X.columns[position] for position in usable_columns(X, files[0].raw.names, named)[0]] or list(X.columns)
    return replace(
        data, X_trusted=stacked([file.table(used) for file in files]), y_trusted=y, groups=groups, baseline=baseline
    )


def groups_and_baseline(
    files: Sequence[TableFile], group: str | None, baseline: str | None, target: str, classes: bool
) -> tuple[pd.Series | None, pd.Series | None]:
    """The columns of labelled files that are neither features nor the label."""
    first = files[0].raw
    group, baseline = (name and require_column(first.names, name, first.source) for name in (group, baseline))
    if (label := require_column(first.names, target, first.source)) in (group, baseline):
        raise InputError(f"{label!r} is the target, so it cannot be the group or the baseline. Name another.")
    groups = predicted = None
    if group:
        groups = stacked(
            [file.as_written(file.named([group])[group], file.hints.missing).rename(group) for file in files]
        )
    if baseline:
        predicted = stacked([file.labels(baseline, classes=False) for file in files])
        if classes and not (predicted.dtype.kind == "f" and (predicted % 1 > 0).any()):  # not probabilities
            predicted = stacked([file.labels(baseline, classes=True) for file in files])
    return groups, predicted
