"""A table's columns and its label as counts, which can be compared with other rows and saved."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.reading.cells import as_numbers
from eigensieve.report.shifts import MOST_MARKS, Profile
from eigensieve.tabular.encoding import CategoryColumn, Encoding, with_tuples
from eigensieve.tabular.inputs import Examples
from eigensieve.tabular.labels import ClassLabels, NumberLabels

_MARKS_IN_ALL = 100_000  # a model file's header is limited in size


def column_name(given: object) -> str:
    return given if isinstance(given, str) else f"column {given}"


def profile_columns(table: pd.DataFrame, where: str, encoding: Encoding) -> tuple[Profile, ...]:
    """In the order of the encoding: numbers, then categories."""
    most, profiles = int(np.clip(_MARKS_IN_ALL // max(table.shape[1], 1), 2, MOST_MARKS)), []
    for number in encoding.numbers:
        values = number.read(column := table.iloc[:, number.position], where)
        profiles.append(Profile.of_numbers(column_name(column.name), values, dates=number.dates, most=most))
    for position in (each.position for each in encoding.categories):
        codes = CategoryColumn(position, levels := encoding.levels(position)).read(column := table.iloc[:, position])
        profiles.append(Profile.of_categories(column_name(column.name), codes, levels))
    return tuple(profiles)


def cells_for(
    profiles: Sequence[Profile], table: pd.DataFrame, where: str, encoding: Encoding
) -> Iterator[NDArray[Any]]:
    """Each column of other rows, as its profile counts it."""
    yield from (number.read(table.iloc[:, number.position], where) for number in encoding.numbers)
    for profile, category in zip(profiles[len(encoding.numbers) :], encoding.categories, strict=True):
        yield CategoryColumn(category.position, profile.marks).read(table.iloc[:, category.position])


def profile_label(name: str, examples: Examples, labels: NumberLabels | ClassLabels) -> Profile:
    cells = label_cells(examples, labels)
    return (
        Profile.of_categories(name, cells, labels.names)
        if isinstance(labels, ClassLabels)
        else Profile.of_numbers(name, cells)
    )


def label_cells(examples: Examples, labels: NumberLabels | ClassLabels) -> NDArray[Any]:
    return labels.codes(examples) if isinstance(labels, ClassLabels) else as_numbers(examples.labels, examples.where)


def profile_from(record: Mapping[str, Any]) -> Profile:
    return Profile(**with_tuples(record))
