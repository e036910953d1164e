"""The training and trusted files as the arguments of a fit, with each column of one type in both."""

from dataclasses import dataclass, replace

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.tables.cells import holds
from eigensieve.tables.columns import find_column
from eigensieve.tables.features import usable_columns
from eigensieve.tables.hints import Hints
from eigensieve.tables.table_file import TableFile
from eigensieve.tables.task import Task, infer_task


@dataclass(frozen=True)
class Roles:
    """The columns that are not features, as the user gave them."""

    target: str
    ignored: tuple[str, ...]
    weight: str | None
    group: str | None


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


def read_fit_files(train: PathLike, trusted: PathLike | None, roles: Roles, task: Task | None, hints: Hints) -> FitData:
    first = TableFile.open(train, hints)
    names, target = first.raw.names, first.position(roles.target)
    # A position means the training file's column, wherever the trusted file has it.
    hints = replace(hints, categorical=tuple(names[first.position(name)] for name in hints.categorical))
    weight = None if roles.weight is None else first.position(roles.weight)
    group = None if roles.group is None else find_column(names, roles.group)
    if target in (weight, group):
        raise InputError(f"{names[target]!r} is the target, so it cannot be the weight or the group. Name another.")

    reason = None
    if task is None:
        task, reason = infer_task(first.labels(target, classes=False))
    y = first.labels(target, classes=task == "classification")
    weights = None if weight is None else first.labels(weight, classes=False)
    set_aside = {target, weight, group, *first.positions(roles.ignored)}
    X = first.features([name for position, name in enumerate(names) if position not in set_aside])
    data = FitData(task, reason, X, y, weights)
    if trusted is None:
        return data

    second, groups = TableFile.open(trusted, hints, names, names[target]), None
    if roles.group is not None:
        place = second.position(roles.group) if group is None else second.named(names[group])
        groups = second.verbatim(place).rename(second.raw.names[place])
    y_trusted = second.labels(second.named(names[target]), classes=task == "classification")
    used = [X.columns[position] for position in usable_columns(X, second.raw.names)[0]] or list(X.columns)
    X_trusted = second.features(used, text=[name for name in used if holds(X[name]) == "text"])
    return replace(data, X_trusted=X_trusted, y_trusted=y_trusted, groups=groups)
