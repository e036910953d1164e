"""Columns to a matrix of about unit scale."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.tables.cells import as_numbers, as_text, holds_numbers

Floats = NDArray[np.float64]

_MOST_LEVELS = 256
_LINEAR_UP_TO = 1.5  # standard deviations; logarithmic beyond, so that no outlier dominates


@dataclass(frozen=True)
class NumberColumn:
    position: int
    centre: float
    scale: float  # 0 for a column that never varied, about which nothing can be learned
    continuous: bool
    flags_missing: bool

    def encode(self, values: Floats) -> Floats:
        if self.scale == 0:
            return np.zeros_like(values)
        with np.errstate(over="ignore"):
            standard = np.nan_to_num(values / self.scale - self.centre / self.scale).clip(-1e6, 1e6)
        return _LINEAR_UP_TO * np.arcsinh(standard / _LINEAR_UP_TO)


@dataclass(frozen=True)
class CategoryColumn:
    position: int
    levels: tuple[str, ...]  # any other value encodes as all zeros


@dataclass(frozen=True)
class Encoding:
    """The matrix has the continuous columns first, then two-valued ones, missing flags and one-hot levels."""

    numbers: tuple[NumberColumn, ...]
    categories: tuple[CategoryColumn, ...]

    @property
    def continuous(self) -> int:
        return sum(column.continuous for column in self.numbers)

    @property
    def width(self) -> int:
        levels = sum(len(column.levels) for column in self.categories)
        return max(1, levels + sum(1 + column.flags_missing for column in self.numbers))

    def encode(self, table: pd.DataFrame, where: str) -> NDArray[np.float32]:
        matrix = np.zeros((len(table), self.width), dtype=np.float32)
        start = len(self.numbers)
        for index, number in enumerate(self.numbers):
            values = as_numbers(table.iloc[:, number.position], where)
            matrix[:, index] = number.encode(values)
            if number.flags_missing:
                matrix[:, start] = np.isnan(values)
                start += 1
        for category in self.categories:
            codes = pd.Index(category.levels, dtype=object).get_indexer(as_text(table.iloc[:, category.position]))
            matrix[codes >= 0, start + codes[codes >= 0]] = 1
            start += len(category.levels)
        return matrix

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            tuple(NumberColumn(**column) for column in record["numbers"]),
            tuple(CategoryColumn(column["position"], tuple(column["levels"])) for column in record["categories"]),
        )


def learn_encoding(tables: Sequence[tuple[str, pd.DataFrame]]) -> tuple[Encoding, list[str]]:
    """An encoding for tables with the same columns, each after what to call it, and notices about it."""
    numbers, categories, notices = [], [], []
    for position, name in enumerate(tables[0][1].columns):
        parts = [(where, table.iloc[:, position]) for where, table in tables]
        if holds_numbers(next((part for _, part in parts if part.notna().any()), pd.Series(dtype=float))):
            numbers.append(_learn_number(position, [as_numbers(part, where) for where, part in parts]))
            continue
        counts = pd.concat([as_text(part) for _, part in parts]).value_counts()
        # A value seen once teaches nothing, and keeping it would copy identifiers into the model file.
        kept = counts[counts > 1].sort_index().sort_values(ascending=False, kind="stable").iloc[:_MOST_LEVELS]
        categories.append(CategoryColumn(position, tuple(kept.index)))
        if kept.sum() < 0.9 * counts.sum():
            notices.append(
                f"Column {name!r} has {len(counts)} different values. Its {len(kept)} commonest repeated values are "
                "used, and the rest are treated alike."
            )
    numbers.sort(key=lambda column: not column.continuous)
    return Encoding(tuple(numbers), tuple(categories)), notices


def _learn_number(position: int, parts: list[Floats]) -> NumberColumn:
    flags_missing = any(np.isnan(part).any() for part in parts)
    parts = [present for part in parts if len(present := part[~np.isnan(part)])]
    distinct = np.unique(np.concatenate([np.empty(0), *parts]))
    if len(distinct) < 2:
        return NumberColumn(position, 0.0, 0.0, False, flags_missing)
    if len(distinct) == 2:
        return NumberColumn(position, float(distinct.mean()), float(np.ptp(distinct)), False, flags_missing)

    # The trusted rows weigh about as much as the training rows, so that both ranges are resolved.
    weights = np.concatenate([np.full(len(part), 1 / (len(part) + 8)) for part in parts])
    values = np.concatenate(parts)
    trimmed = values.clip(*_bulk(parts))
    centre, scale = moments(trimmed if np.ptp(trimmed) > 0 else values, weights)
    return NumberColumn(position, centre, scale, True, flags_missing)


def _bulk(parts: list[Floats]) -> tuple[float, float]:
    """A range without each table's few most extreme values, which may be codes such as 99999."""
    ends = [np.sort(part)[[cut, -1 - cut]] for part in parts for cut in [len(part) // 200 + (len(part) > 8)]]
    return min(low for low, _ in ends), max(high for _, high in ends)


def moments(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The mean and standard deviation, for values whose squares would overflow or vanish too."""
    size = float(np.abs(values).max()) or 1.0
    mean = np.average(values / size, weights=weights)
    return float(mean * size), float(np.sqrt(np.average((values / size - mean) ** 2, weights=weights)) * size)
