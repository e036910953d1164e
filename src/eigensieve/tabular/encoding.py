"""A table's columns to a matrix of about unit scale."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.privacy import FEWEST_SHARING, hidden, is_hidden
from eigensieve.reading.cells import (
    Floats,
    as_codes,
    as_numbers,
    count_spellings,
    holds,
    is_blank,
    is_categorical,
    mixture_notices,
)
from eigensieve.reading.spellings import find_spellings, learn_spellings, listed
from eigensieve.report.words import row_list
from eigensieve.tabular.numbers import NumberColumn

_MOST_LEVELS = 256


@dataclass(frozen=True)
class CategoryColumn:
    position: int
    levels: tuple[str, ...]  # a rare one is hidden; any other value encodes as all zeros

    def read(self, column: pd.Series) -> NDArray[np.intp]:
        """Each cell's place among the levels, or -1."""
        codes, spellings = as_codes(column)
        return self.places(spellings)[codes]

    def places(self, texts: list[str]) -> NDArray[np.intp]:
        found = find_spellings(texts, self.levels)
        if rare := {level: place for place, level in enumerate(self.levels) if is_hidden(level)}:
            found = [rare.get(hidden(text), place) for text, place in zip(texts, found, strict=True)]
        return np.array(found, dtype=np.intp)


class Matrix(NamedTuple):
    values: NDArray[np.float32]
    overshoot: Floats  # of each row: how far its cells lie outside those of the fit, in their standard deviations


@dataclass(frozen=True)
class Encoding:
    """The matrix has the continuous columns first, then two-valued ones, indicators, cycles and one-hot levels."""

    numbers: tuple[NumberColumn, ...]
    categories: tuple[CategoryColumn, ...]
    added: "Encoding | None" = None  # what the trusted rows have and the training rows lack; it comes last

    @property
    def continuous(self) -> int:
        return sum(column.continuous for column in self.numbers)

    @property
    def width(self) -> int:
        return len(self.sources)

    @cached_property
    def sources(self) -> list[int]:
        """For each column of the matrix, the table's column that it comes from. A lone column of zeros has -1."""
        own = [each.position for each in self.numbers]
        own += [each.position for each in self.numbers for _ in range(each.extra_width)]
        own += [each.position for each in self.categories for _ in each.levels]
        return (own or [-1]) + ([] if self.added is None else self.added.sources)

    def levels(self, position: int) -> tuple[str, ...]:
        own = next((each.levels for each in self.categories if each.position == position), ())
        return own + (() if self.added is None else self.added.levels(position))

    def encode(self, table: pd.DataFrame, where: str) -> NDArray[np.float32]:
        return self.of_table(table, where).values

    def of_table(self, table: pd.DataFrame, where: str) -> Matrix:
        return self.matrix(
            len(table),
            lambda number: number.as_written(table.iloc[:, number.position], where),
            lambda category: category.read(table.iloc[:, category.position]),
        )

    def matrix(
        self,
        rows: int,
        numbers_of: Callable[[NumberColumn], Floats],
        codes_of: Callable[[CategoryColumn], NDArray[np.intp]],
    ) -> Matrix:
        matrix, overshoot = np.zeros((rows, self.width), dtype=np.float32), np.zeros(rows)
        start = len(self.numbers)
        for index, number in enumerate(self.numbers):
            values = number.cleaned(written := numbers_of(number))
            matrix[:, index] = number.encode(values)
            overshoot += number.overshoot(written)
            for extra in number.extras(values):
                matrix[:, start] = extra
                start += 1
        for category in self.categories:
            codes = codes_of(category)
            matrix[codes >= 0, start + codes[codes >= 0]] = 1
            start += len(category.levels)
        if self.added is not None:
            matrix[:, -self.added.width :], more = self.added.matrix(rows, numbers_of, codes_of)
            overshoot += more
        return Matrix(matrix, overshoot)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            tuple(NumberColumn(**with_tuples(column)) for column in record["numbers"]),
            tuple(CategoryColumn(**with_tuples(column)) for column in record["categories"]),
            cls.from_json(record["added"]) if record.get("added") else None,
        )


def with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record from JSON, which has only lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}


def learn_encoding(table: pd.DataFrame, where: str) -> tuple[Encoding, list[str]]:
    """An encoding of the training rows, and notices about it."""
    numbers, categories = [], []
    notices: list[str] = []
    for position, (_, column) in enumerate(table.items()):
        if (contents := holds(column)) == "text":
            notices += mixture_notices(column, where)
            categories.append(_learn_category(position, column, notices))
        else:
            written = as_numbers(column, where, dates=contents == "dates")
            numbers.append(NumberColumn.learn(position, written, contents == "dates"))
    notices += _far_cell_notices(numbers, table, where)
    numbers.sort(key=lambda column: not column.continuous)
    return Encoding(tuple(numbers), tuple(categories)), notices


def extended(encoding: Encoding, table: pd.DataFrame, where: str) -> tuple[Encoding, list[str]]:
    """With room for what these rows add: a wider range, missing cells, new categories, and columns that now vary."""
    pairs = [known.extended(known.as_written(table.iloc[:, known.position], where)) for known in encoding.numbers]
    numbers, new_numbers = [own for own, _ in pairs], [added for _, added in pairs if added]
    new_categories, notices = [], []
    for category in encoding.categories:
        is_known = category.read(column := table.iloc[:, category.position]) >= 0
        if (added := _learn_category(category.position, column[~is_known], [])).levels:
            new_categories.append(added)
        if any(category.levels) and not is_blank(column) and is_blank(column[is_known]):
            notices.append(
                f"Column {column.name!r} has no value in common between the training and the trusted rows. If they "
                "name the same things differently, make them agree."
            )
    more = Encoding(tuple(new_numbers), tuple(new_categories)) if new_numbers or new_categories else None
    return Encoding(tuple(numbers), encoding.categories, more), [*notices, *_far_cell_notices(numbers, table, where)]


def _learn_category(position: int, column: pd.Series, notices: list[str]) -> CategoryColumn:
    counts, respelled = learn_spellings([count_spellings(column)], exact=is_categorical(column))
    # A value seen once teaches nothing.
    repeated = sorted((text for text in counts if counts[text] > 1), key=lambda text: (-counts[text], text))
    kept = repeated[:_MOST_LEVELS]
    levels = [text if counts[text] >= FEWEST_SHARING or not text else hidden(text) for text in kept]
    if merged := sorted({value for text, value in respelled.items() if text and value and value in levels}):
        notices.append(f"Column {column.name!r} spells {listed(merged)} in several ways, which were taken as one.")
    if sum(counts[text] for text in kept) < 0.9 * sum(counts.values()):
        notices.append(
            f"Column {column.name!r} has {len(counts):,} different values. Its {len(levels)} commonest repeated values "
            "are used, and the rest are treated alike."
        )
    return CategoryColumn(position, tuple(dict.fromkeys(levels)))


def _far_cell_notices(numbers: list[NumberColumn], table: pd.DataFrame, where: str) -> Iterator[str]:
    """They name rows, and never quote a cell."""
    far = {}
    for number in numbers:
        written = number.as_written(column := table.iloc[:, number.position], where)
        if (is_far := np.abs(number.cleaned(written) - written) > 0).any():
            far[column.name] = (table.index[is_far] + 1).tolist()
    if far:
        (name, rows), *others = far.items()
        more = f" So are cells of {listed([str(name) for name, _ in others])}." if others else ""
        yield (
            f"{where}: column {name!r} is far outside its usual range in {row_list(rows)}.{more} Such cells count as "
            "the nearest value that the model knows. Correct them, or leave them empty if they mean missing."
        )
