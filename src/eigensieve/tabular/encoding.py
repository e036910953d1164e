"""Columns to a matrix of about unit scale."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
from eigensieve.reading.spellings import describe_respelling, find_spellings, learn_spellings, listed
from eigensieve.tabular.sentinels import find_sentinels, looks_like_a_code

Parts = Sequence[tuple[str, pd.Series]]
"""One column of each table, after what to call the table."""

_MOST_LEVELS = 256
LINEAR_UP_TO = 1.5  # standard deviations; logarithmic beyond, so that no outlier dominates
_MARGIN = 1.0  # past the encoded values of the fit: at a column's far end, about twice as far from its centre
_ABSURD = 10.0  # ranges of a column
_MOST_REACH = 2.0  # of an update's cells from the centre, as a root mean square in units of the scale
_CYCLES = (1.0, 7.0, 365.2425)  # in days
_CYCLE_RADIUS = 0.7  # puts opposite points about as far apart as two one-hot levels


@dataclass(frozen=True)
class NumberColumn:
    position: int
    centre: float
    scale: float  # 0 for a column that never varied, about which nothing can be learned
    continuous: bool
    flags_missing: bool
    dates: bool = False
    cycles: tuple[float, ...] = ()  # the periods along which dates also count: day, week, year
    sentinels: tuple[float, ...] = ()  # values that count as missing
    bounds: tuple[float, ...] = ()  # a cell beyond them is taken to be at them, or if it is absurd, to be missing

    def read(self, column: pd.Series, where: str) -> Floats:
        return self.cleaned(self.as_written(column, where))

    def as_written(self, column: pd.Series, where: str) -> Floats:
        return as_numbers(column, where, dates=self.dates, truths=not self.continuous)

    def cleaned(self, values: Floats) -> Floats:
        if not self.bounds or not (self.sentinels or ((values < self.bounds[0]) | (values > self.bounds[1])).any()):
            return values
        inside, width = values.clip(self.bounds[0], self.bounds[1]), self.bounds[1] - self.bounds[0]
        absurd = (inside != values) & (looks_like_a_code(values, self.dates) | (abs(values - inside) > _ABSURD * width))
        return np.where(absurd | np.isin(values, self.sentinels), np.nan, inside)

    def encode(self, values: Floats) -> Floats:
        if self.scale == 0:
            return np.zeros_like(values)
        with np.errstate(over="ignore"):
            standard = np.minimum(np.maximum(values / self.scale - self.centre / self.scale, -1e6), 1e6)
        standard[np.isnan(standard)] = 0
        return LINEAR_UP_TO * np.arcsinh(standard / LINEAR_UP_TO)

    def reaching(self, values: Floats) -> Self:
        """With bounds that leave room around these values too."""
        encoded = self.encode(np.array([values.min(), values.max()])) + _MARGIN * np.array([-1, 1])
        ends = [*self.bounds, *np.nan_to_num(self.centre + self.scale * LINEAR_UP_TO * np.sinh(encoded / LINEAR_UP_TO))]
        return replace(self, bounds=(float(min(ends)), float(max(ends))))

    def extras(self, values: Floats) -> list[Floats]:
        waves = [wave(2 * np.pi * (values / period % 1)) for period in self.cycles for wave in (np.sin, np.cos)]
        return [np.isnan(values).astype(float)] * self.flags_missing + [_CYCLE_RADIUS * np.nan_to_num(w) for w in waves]


@dataclass(frozen=True)
class CategoryColumn:
    position: int
    levels: tuple[str, ...]  # any other value encodes as all zeros

    def read(self, column: pd.Series) -> NDArray[np.intp]:
        """Each cell's place among the levels, or -1."""
        codes, spellings = as_codes(column)
        return np.array(find_spellings(spellings, self.levels), dtype=np.intp)[codes]


@dataclass(frozen=True)
class Encoding:
    """The matrix has the continuous columns first, then two-valued ones, missing flags, cycles and one-hot levels."""

    numbers: tuple[NumberColumn, ...]
    categories: tuple[CategoryColumn, ...]
    added: "Encoding | None" = None  # what an update's rows have and the fit's lacked; it comes last in the matrix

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
        own += [each.position for each in self.numbers for _ in range(each.flags_missing + 2 * len(each.cycles))]
        own += [each.position for each in self.categories for _ in each.levels]
        return (own or [-1]) + ([] if self.added is None else self.added.sources)

    def levels(self, position: int) -> tuple[str, ...]:
        own = next((each.levels for each in self.categories if each.position == position), ())
        return own + (() if self.added is None else self.added.levels(position))

    def encode(self, table: pd.DataFrame, where: str) -> NDArray[np.float32]:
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
    ) -> NDArray[np.float32]:
        matrix = np.zeros((rows, self.width), dtype=np.float32)
        start = len(self.numbers)
        for index, number in enumerate(self.numbers):
            values = number.cleaned(numbers_of(number))
            matrix[:, index] = number.encode(values)
            for extra in number.extras(values):
                matrix[:, start] = extra
                start += 1
        for category in self.categories:
            codes = codes_of(category)
            matrix[codes >= 0, start + codes[codes >= 0]] = 1
            start += len(category.levels)
        if self.added is not None:
            matrix[:, -self.added.width :] = self.added.matrix(rows, numbers_of, codes_of)
        return matrix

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


def learn_encoding(tables: Sequence[tuple[str, pd.DataFrame]]) -> tuple[Encoding, list[str]]:
    """An encoding for tables with the same columns, each after what to call it, and notices about it.

    The first table that has values in a column decides its type.
    """
    numbers, categories, far = [], [], {}
    notices: list[str] = []
    for position in range(tables[0][1].shape[1]):
        parts = [(where, table.iloc[:, position]) for where, table in tables]
        where, decisive = next((part for part in parts if not is_blank(part[1])), parts[0])
        if (contents := holds(decisive)) == "text":
            notices += mixture_notices(decisive, where)
            categories.append(_learn_category(position, parts, notices))
            continue
        values = [as_numbers(part, where, dates=contents == "dates") for where, part in parts]
        numbers.append(_learn_number(position, values, contents == "dates"))
        notices += _sentinel_notices(numbers[-1], written := np.concatenate(values), decisive.name)
        far[decisive.name] = _far_cells(numbers[-1], written)
    numbers.sort(key=lambda column: not column.continuous)
    return Encoding(tuple(numbers), tuple(categories)), [*notices, *_far_cell_notices(far)]


def extended(encoding: Encoding, table: pd.DataFrame, where: str) -> tuple[Encoding, list[str]]:
    """With room for what these rows add: a wider range, missing cells, new categories, and columns that now vary."""
    numbers, new_numbers, new_categories, far = [], [], [], {}
    notices: list[str] = []
    for known in encoding.numbers:
        written = known.as_written(column := table.iloc[:, known.position], where)
        own = _learn_number(known.position, [written], known.dates)
        if known.bounds:
            known = _scaled_down(known, written)
            outside = written[(written < known.bounds[0]) | (written > known.bounds[1])]
            real = outside[(own.cleaned(outside) == outside) & ~looks_like_a_code(outside, known.dates)]
            sentinels = tuple(each for each in own.sentinels if each in outside and each not in known.sentinels)
            known = replace(known, sentinels=known.sentinels + sentinels)
            known = known.reaching(real) if len(real := real[~np.isin(real, known.sentinels)]) else known
        numbers.append(known)
        news = written[~np.isin(written, encoding.numbers[len(numbers) - 1].sentinels)]
        notices += _sentinel_notices(known, news, column.name)
        far[column.name] = _far_cells(known, news)
        gaps = bool(np.isnan(known.cleaned(written)).any()) and not known.flags_missing
        if own.scale and not known.scale:
            new_numbers.append(own)
        elif gaps:
            new_numbers.append(replace(known, scale=0.0, flags_missing=True, cycles=()))
    for category in encoding.categories:
        unknown = (column := table.iloc[:, category.position])[category.read(column) < 0]
        if levels := _learn_category(category.position, [(where, unknown)], []).levels:
            new_categories.append(CategoryColumn(category.position, levels))
        if (
            any(category.levels)
            and not is_blank(column)
            and not _share_a_value(dict.fromkeys(category.levels, 1), count_spellings(column))
        ):
            notices.append(_nothing_in_common(column.name))
    added = Encoding(tuple(new_numbers), tuple(new_categories)) if new_numbers or new_categories else None
    return Encoding(tuple(numbers), encoding.categories, added), [*notices, *_far_cell_notices(far)]


def _scaled_down(column: NumberColumn, written: Floats) -> NumberColumn:
    """A column that was nearly constant in training, such as a picture's edge, must not swamp the others."""
    values = (cleaned := column.cleaned(written))[~np.isnan(cleaned)]
    if not column.continuous or not len(values) or np.median(values) in column.bounds:
        return column  # most cells lie beyond the training rows', where the network should see them too
    reach = float(np.sqrt(np.mean(np.square(values / column.scale - column.centre / column.scale))))
    return replace(column, scale=column.scale * max(reach / _MOST_REACH, 1))


def _learn_category(position: int, parts: Parts, notices: list[str]) -> CategoryColumn:
    first, tables = parts[0][1], [count_spellings(part) for _, part in parts]
    counts, respelled = learn_spellings(tables, exact=is_categorical(first))
    # A value seen once teaches nothing, and keeping it would copy identifiers into the model file.
    repeated = sorted((text for text in counts if counts[text] > 1), key=lambda text: (-counts[text], text))
    levels = tuple(repeated[:_MOST_LEVELS])
    if respelled := {text: value for text, value in respelled.items() if text and value and value in levels}:
        notices.append(describe_respelling(first.name, respelled))
    if sum(counts[level] for level in levels) < 0.9 * sum(counts.values()):
        notices.append(
            f"Column {first.name!r} has {len(counts):,} different values. Its {len(levels)} commonest repeated values "
            "are used, and the rest are treated alike."
        )
    elif len(tables) > 1 and any(tables[0]) and any(tables[1]) and not _share_a_value(*tables):
        notices.append(_nothing_in_common(first.name))
    return CategoryColumn(position, levels)


def _nothing_in_common(name: object) -> str:
    return (
        f"Column {name!r} has no value in common between the training and the trusted rows. If they name the same "
        "things differently, make them agree."
    )


def _share_a_value(first: Mapping[str, int], second: Mapping[str, int]) -> bool:
    return max(find_spellings([text for text in second if text], [text for text in first if text])) >= 0


def _cycles(days: Floats) -> tuple[float, ...]:
    """Those that the dates go round about twice, at more than one point. With less, a season is only a trend."""
    days = days[~np.isnan(days)]
    return tuple(
        period for period in _CYCLES if len(days) and np.ptp(days) > 1.5 * period and np.ptp(days % period) > 1e-6
    )


def _learn_number(position: int, written: list[Floats], dates: bool) -> NumberColumn:
    sentinels = find_sentinels(written, dates)
    parts = [present for part in written if len(present := part[~np.isnan(part) & ~np.isin(part, sentinels)])]
    values = np.concatenate([np.empty(0), *parts])
    distinct = np.unique(values)
    if len(distinct) < 2:
        return NumberColumn(position, 0.0, 0.0, False, any(np.isnan(part).any() for part in written), dates)
    centre, scale = float(distinct.mean()), float(np.ptp(distinct))
    if len(distinct) > 2:
        # The trusted rows weigh about as much as the training rows, so that both ranges are resolved.
        weights = np.concatenate([np.full(len(part), 1 / (len(part) + 8)) for part in parts])
        low, high = _bulk(parts)
        centre, scale = moments(values.clip(low, high) if high > low else values, weights)
        distinct = distinct[abs(distinct - centre) <= _ABSURD * (high - low)] if high > low else distinct

    continuous = len(np.unique(values)) > 2
    column = NumberColumn(position, centre, scale, continuous, False, dates, (), sentinels).reaching(distinct)
    cleaned = column.cleaned(np.concatenate(written))
    return replace(column, flags_missing=bool(np.isnan(cleaned).any()), cycles=_cycles(cleaned) if dates else ())


def _shown(column: NumberColumn, value: float) -> str:
    return str(np.datetime64(int(value), "D")) if column.dates else f"{value:,.10g}"


def _sentinel_notices(column: NumberColumn, values: Floats, name: object) -> Iterator[str]:
    for sentinel in column.sentinels:
        if cells := (values == sentinel).sum():
            yield (
                f"Column {name!r} holds {_shown(column, sentinel)} in {cells:,} of its cells, far from its other "
                "values. That looks like a code for missing, and was taken as one."
            )


def _far_cells(column: NumberColumn, values: Floats) -> str:
    far = values[(column.cleaned(values) != values) & ~np.isnan(values) & ~np.isin(values, column.sentinels)]
    return f"{len(far):,} of its cells, such as {_shown(column, far[0])}" if len(far) else ""


def _far_cell_notices(far: Mapping[Any, str]) -> Iterator[str]:
    if names := [name for name, cells in far.items() if cells]:
        others = f" So are cells of {listed(list(map(str, names[1:])))}." if names[1:] else ""
        yield (
            f"Column {names[0]!r} is far outside its usual range in {far[names[0]]}.{others} They were pulled in, or "
            "if absurd taken as missing. Check them."
        )


def _bulk(parts: list[Floats]) -> tuple[float, float]:
    """A range without each table's few most extreme values, which may be codes such as 99999."""
    ends = [np.sort(part)[[cut, -1 - cut]] for part in parts for cut in [len(part) // 200 + (len(part) > 8)]]
    return min(low for low, _ in ends), max(high for _, high in ends)


def moments(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The mean and standard deviation, for values whose squares would overflow or vanish too."""
    size = float(np.abs(values).max()) or 1.0
    mean = np.average(values / size, weights=weights)
    return float(mean * size), float(np.sqrt(np.average((values / size - mean) ** 2, weights=weights)) * size)
