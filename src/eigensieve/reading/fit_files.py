"""The training and trusted files as the arguments of a fit, with each column of one type in all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.parallel.group import gathered, processes, rank, together
from eigensieve.reading.cells import holds, is_blank
from eigensieve.reading.columns import find_column
from eigensieve.reading.hints import Hints
from eigensieve.reading.origin import remember
from eigensieve.reading.roles import Task, infer_task, usable_columns
from eigensieve.reading.table_file import TableFile

_LABELS_TO_JUDGE_BY = 2000  # from each of several parts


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


@dataclass(frozen=True)
class _Layout:
    """The first training file's columns, and their roles by name."""

    names: list[str]
    target: str
    weight: str | None
    group: str | None
    features: list[str]
    hints: Hints


def read_fit_files(
    parts: Sequence[Path], trusted: Path | None, roles: Roles, task: Task | None, hints: Hints
) -> FitData:
    """Each process reads its share of the training files. The first also reads the trusted file."""
    with together():
        files = [TableFile.open(part, hints) for part in parts[rank() :: processes()]]
        own_layout = _layout(files[0], roles, hints) if rank() == 0 else None
    layout = next(filter(None, gathered(own_layout)))

    with together():
        files = [file.named_like(layout.names, layout.target, layout.hints) for file in files]
        labels = [] if task else [file.labels(file.named(layout.target), classes=False) for file in files]
        tables = [file.features(layout.features) for file in files]
    reason = None
    if task is None:
        samples = labels if len(parts) == 1 else [_sample(each) for each in labels]
        task, reason = infer_task(_stacked([each for process in gathered(samples) for each in process]))

    own_text = [_text_columns(table) for table in tables] if len(parts) > 1 else []
    text = {name for process in gathered(own_text) for names in process for name in names}
    with together():
        for index, names in enumerate(own_text):
            if names != text:  # a column of codes may be all numbers in one part
                tables[index] = files[index].features(layout.features, text)
        data = _training_data(files, tables, layout, task, reason)
        return _with_trusted(data, trusted, layout, roles) if trusted is not None and rank() == 0 else data


def _layout(first: TableFile, roles: Roles, hints: Hints) -> _Layout:
    names, target = first.raw.names, first.position(roles.target)
    # A position means the training file's column, wherever the other files have it.
    hints = replace(hints, categorical=tuple(names[first.position(name)] for name in hints.categorical))
    weight = None if roles.weight is None else first.position(roles.weight)
    group = None if roles.group is None else find_column(names, roles.group)
    if target in (weight, group):
        raise InputError(f"{names[target]!r} is the target, so it cannot be the weight or the group. Name another.")
    set_aside = {target, weight, group, *first.positions(roles.ignored)}
    features = [name for position, name in enumerate(names) if position not in set_aside]
    weight_name, group_name = (None if position is None else names[position] for position in (weight, group))
    return _Layout(names, names[target], weight_name, group_name, features, hints)


def _sample(labels: pd.Series) -> pd.Series:
    return pd.concat([labels.iloc[:: len(labels) // _LABELS_TO_JUDGE_BY + 1], labels.drop_duplicates().iloc[:20]])


def _text_columns(table: pd.DataFrame) -> set[str]:
    return {str(name) for name, column in table.items() if not is_blank(column) and holds(column) == "text"}


def _training_data(
    files: Sequence[TableFile], tables: Sequence[pd.DataFrame], layout: _Layout, task: Task, reason: str | None
) -> FitData:
    if not files:
        return FitData(task, reason, pd.DataFrame(columns=layout.features), pd.Series(), None)

    def column(name: str, classes: bool) -> pd.Series:
        return _stacked([file.labels(file.named(name), classes=classes) for file in files])

    y = column(layout.target, task == "classification")
    weights = None if layout.weight is None else column(layout.weight, False)
    X, others = _stacked(tables), len(files) - 1
    source = files[0].raw.source + f" with the {others:,} files after it" * (others > 0)
    remember(X, source, [notice for file in files for notice in file.notices], layout.names)
    return FitData(task, reason, X, y, weights)


def _with_trusted(data: FitData, path: Path, layout: _Layout, roles: Roles) -> FitData:
    file, groups, X = TableFile.open(path, layout.hints, layout.names, layout.target), None, data.X
    if roles.group is not None:
        place = file.position(roles.group) if layout.group is None else file.named(layout.group)
        groups = file.verbatim(place).rename(file.raw.names[place])
    y_trusted = file.labels(file.named(layout.target), classes=data.task == "classification")
    used = [X.columns[position] for position in usable_columns(X, file.raw.names)[0]] or list(X.columns)
    X_trusted = file.features(used, text=[name for name in used if holds(X[name]) == "text"])
    return replace(data, X_trusted=X_trusted, y_trusted=y_trusted, groups=groups)


def _stacked(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    joined = pd.concat(parts, ignore_index=True)
    if isinstance(joined, pd.DataFrame):  # categories that differ between the parts would turn into plain values
        joined = joined.astype(dict.fromkeys(parts[0].select_dtypes("category"), "category"))
    return joined.infer_objects()
