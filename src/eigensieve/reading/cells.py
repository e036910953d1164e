"""A DataFrame's cells as numbers or as text, the same way whichever file or dtype they came from.

Messages count rows by the index, from 1, so that a table that has lost rows still names the right ones.
"""

import numbers
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api import types

from eigensieve.errors import InputError
from eigensieve.reading.dates import MICROSECONDS_A_DAY
from eigensieve.reading.parsing import Parsed, describe_mixture, parse
from eigensieve.reading.spellings import tidy

Floats = NDArray[np.float64]
Holds = Literal["numbers", "dates", "text"]

_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_DAY = pd.Timedelta(days=1)


def spelling(cell: object) -> str:
    """One text per value, so that 1, 1.0 and "1" are the same category."""
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral) and float(cell).is_integer():
        return str(int(float(cell)))
    return tidy(str(cell))


def as_codes(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's place among the column's spellings. The empty text stands for a missing cell."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # lists and the like have no hash
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    merged, spellings = pd.factorize(np.array([*map(spelling, values), *[""] * int((codes < 0).any())], dtype=object))
    return merged[codes], list(spellings)


def count_spellings(column: pd.Series) -> dict[str, int]:
    codes, spellings = as_codes(column)
    return dict(zip(spellings, np.bincount(codes).tolist(), strict=True))


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def is_blank(column: pd.Series) -> bool:
    return bool(column.isna().all()) or (not _has_a_type(column) and not any(as_codes(column)[1]))


def holds(column: pd.Series) -> Holds:
    """A few stray words do not make a column text; `as_numbers` reports them."""
    if is_categorical(column):
        return "text"
    if _has_a_type(column):
        return "dates" if types.is_datetime64_any_dtype(column) else "numbers"
    parsed = _parse(column)
    if parsed.verdict in ("mixed", "text") or (parsed.kind == "truth" and _only_yes_and_no(column)):
        return "text"
    return "dates" if parsed.kind == "date" else "numbers"


def mixture_notices(column: pd.Series, where: str) -> list[str]:
    """For a column taken as text, a word about it if most of its cells are numbers."""
    if is_categorical(column) or (parsed := _parse(column)).verdict != "mixed":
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

    if types.is_complex_dtype(column):
        raise InputError(f"Complex data not supported, in column {column.name!r}. Split it into two real columns.")
    if _has_a_type(column):
        values, kind = _typed_values(column), "date" if types.is_datetime64_any_dtype(column) else "number"
    else:
        parsed = _parse(column)
        values, kind = parsed.settle(0 if parsed.reads_as_written_by_a_program() else None, locate), parsed.kind
        values = values / MICROSECONDS_A_DAY if kind in ("date", "time") else values
    if dates and kind != "date":
        refuse(~np.isnan(values), "is not a date, as in the training rows", "Write dates as 2024-01-31.")
    elif (kind == "date" and not dates) or (kind == "truth" and not truths):
        refuse(~np.isnan(values), "is not a number", "Check that it is the right column, and how it was saved.")
    refuse(np.isinf(values), "is infinite", "Correct it, or leave the cell empty.")
    return values


def _has_a_type(column: pd.Series) -> bool:
    tests = (types.is_numeric_dtype, types.is_datetime64_any_dtype, types.is_timedelta64_dtype)
    return any(test(column.dtype) for test in tests)


def _typed_values(column: pd.Series) -> Floats:
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - _EPOCH
    if types.is_timedelta64_dtype(column):
        column = column / _DAY
    return column.to_numpy(dtype=float, na_value=np.nan)


def _parse(column: pd.Series) -> Parsed:
    codes, spellings = as_codes(column)
    return parse(pa.array([text or None for text in spellings], pa.large_string()).take(codes))


def _only_yes_and_no(column: pd.Series) -> bool:
    return not {text.casefold() for text in as_codes(column)[1]} & {"0", "1", "true", "false"}
