"""A DataFrame's cells as numbers or as text, the same way whichever file or dtype they came from.

Messages count rows by the index, from 1, so that a table that has lost rows still names the right ones.
"""

import math
import numbers
from collections.abc import Callable, Collection
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.reading.dates import MICROSECONDS_A_DAY, read_dates
from eigensieve.reading.hints import Holds
from eigensieve.reading.numerals import read_number
from eigensieve.reading.parsing import describe_mixture, parse
from eigensieve.reading.spellings import tidy

Floats = NDArray[np.float64]

_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_DAY = pd.Timedelta(days=1).as_unit("us")  # in nanoseconds, dates after 2262 wrap around


def spelling(cell: object) -> str:
    """One text per value, so that 1, 1.0 and "1" are the same category."""
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral) and float(cell).is_integer():
        return str(int(float(cell)))
    return tidy(str(cell))


def as_codes(column: pd.Series, spell: Callable[[object], str] = spelling) -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's place among the column's spellings. The empty text stands for a missing cell."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # lists and the like have no hash
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    merged, spellings = pd.factorize(np.array([*map(spell, values), *[""] * int((codes < 0).any())], dtype=object))
    return merged[codes], list(spellings)


def as_texts(column: pd.Series) -> pa.Array:
    """The cells for parsing. A stored 4.125 becomes 4125e-3, which is the same under either decimal mark."""

    def spell(cell: object) -> str:
        if not isinstance(cell, float | np.floating | Decimal) or not math.isfinite(cell) or cell == int(cell):
            return spelling(cell)
        sign, digits, power = Decimal(str(cell)).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{power}"

    codes, spellings = as_codes(column, spell)
    return pa.array([text or None for text in spellings], pa.large_string()).take(codes)


def without_codes(column: pd.Series, missing: Collection[str], *, comma: bool = False) -> pd.Series:
    """With the cells that are spelled so, or have the value that is spelled so, as missing."""
    if not missing or column.dtype.kind == "c":
        return column
    if column.dtype.kind == "M":
        found = np.isin(typed_values(column), read_dates(list(missing)) / MICROSECONDS_A_DAY)
    elif column.dtype.kind in "iuf":
        values = [second if comma or np.isnan(first) else first for first, second in map(read_number, missing)]
        single = [float(np.float32(value)) for value in values if abs(value) < 1e6]  # as -99.99 may be stored
        found = np.isin(typed_values(column), values + single)
    else:
        codes, spellings = as_codes(column)
        found = np.array([text in missing for text in spellings], dtype=bool)[codes]
    return column.mask(found) if found.any() else column


def count_spellings(column: pd.Series) -> dict[str, int]:
    codes, spellings = as_codes(column)
    return dict(zip(spellings, np.bincount(codes).tolist(), strict=True))


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def is_periodic(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.PeriodDtype)


def is_blank(column: pd.Series) -> bool:
    return bool(column.isna().all()) or (not has_a_type(column) and not any(as_codes(column)[1]))


def holds(column: pd.Series) -> Holds:
    """A few stray words do not make a column text; `as_numbers` reports them."""
    if is_categorical(column):
        return "text"
    if is_periodic(column):
        return "dates"
    if has_a_type(column):
        return "dates" if column.dtype.kind == "M" else "numbers"
    parsed = parse(as_texts(column))
    if parsed.verdict in ("mixed", "text") or (parsed.kind == "truth" and not parsed.has("(?i)^(0|1|true|false)$")):
        return "text"
    return "dates" if parsed.kind == "date" else "numbers"


def mixture_notices(column: pd.Series, where: str) -> list[str]:
    """For a column taken as text, a word about it if most of its cells are numbers."""
    if is_categorical(column) or (parsed := parse(as_texts(column))).verdict != "mixed":
        return []
    return [describe_mixture(where, column.name, parsed, column.index[parsed.words.argmax()])]


def as_numbers(column: pd.Series, where: str, *, dates: bool = False, truths: bool = True) -> Floats:
    """The cells as floats, NaN where missing. Dates and durations count in days.

    Args:
        dates: Whether the column is meant to hold dates. Dates and numbers cannot stand in for each other.
        truths: Whether yes and no may stand for 1 and 0.
    """

    def locate(row: int) -> str:
        return f"{where}, row {column.index[row] + 1}, column {column.name!r}"

    def refuse(wrong: NDArray[np.bool_], problem: str, remedy: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(
                f"{locate(row)}: {str(column.iloc[row])!r} {problem} ({wrong.sum()} such in this column). {remedy}"
            )

    if column.dtype.kind == "c":
        raise InputError(f"Complex data not supported, in column {column.name!r}. Split it into two real columns.")
    if has_a_type(column):
        values, kind = typed_values(column), "date" if column.dtype.kind == "M" else "number"
    else:
        parsed = parse(as_texts(column))
        values, kind = parsed.settle("." if parsed.reads_as_written_by_a_program() else None, locate), parsed.kind
        values = values / MICROSECONDS_A_DAY if kind in ("date", "time") else values
    if dates and kind != "date":
        refuse(~np.isnan(values), "is not a date, as in the training rows", "Write dates as 2024-01-31.")
    elif (kind == "date" and not dates) or (kind == "truth" and not truths):
        refuse(~np.isnan(values), "is not a number", "Check that it is the right column, and how it was saved.")
    refuse(np.isinf(values), "is infinite", "Correct it, or leave the cell empty.")
    return values


def has_a_type(column: pd.Series) -> bool:
    return column.dtype.kind in "biufcmM"


def typed_values(column: pd.Series) -> Floats:
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - _EPOCH
    if column.dtype.kind == "m":
        column = column / _DAY
    return column.to_numpy(dtype=float, na_value=np.nan)
