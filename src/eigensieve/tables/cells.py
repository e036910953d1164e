"""A column's cells as numbers or as text, the same way whichever file or dtype they came from."""

import numbers

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from eigensieve.errors import InputError

_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_DAY = pd.Timedelta(days=1)
# A column of mostly numbers, with too many values to be codes, is numeric; a word in it is a mistake.
_NUMERIC_SHARE = 0.9
_MOST_CODES = 10


def spelling(cell: object) -> str:
    """One text per value, so that 1, 1.0 and "1" are the same category."""
    if isinstance(cell, numbers.Real) and not isinstance(cell, int) and float(cell).is_integer():
        return str(int(float(cell)))
    return str(cell).strip()


def as_text(column: pd.Series) -> pd.Series:
    """The cells' spellings, with the empty text for a missing cell."""
    return column.astype(object).map(spelling, na_action="ignore").where(column.notna(), "").astype(object)


def holds_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    values, words = _parse(column)
    found = values[~np.isnan(values)]
    mostly = len(found) >= _NUMERIC_SHARE * (len(found) + words.sum()) and len(np.unique(found)) > _MOST_CODES
    return not words.any() or mostly


def as_numbers(column: pd.Series, where: str) -> NDArray[np.float64]:
    """The cells as floats, NaN where missing. Dates and durations count in days."""
    values, words = _parse(column)
    for wrong, problem in ((words, "is not a number"), (np.isinf(values), "is infinite")):
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(
                f"{where}, row {row + 1}, column {column.name!r}: {str(column.iloc[row])!r} {problem} "
                f"({wrong.sum()} such in this column). Correct it, or leave the cell empty."
            )
    return values


def _parse(column: pd.Series) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The numbers, and which cells hold something else."""
    if types.is_complex_dtype(column):
        raise InputError(f"Complex data not supported, in column {column.name!r}. Split it into two real columns.")
    if types.is_object_dtype(column):
        column = column.infer_objects()
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - _EPOCH
    if types.is_timedelta64_dtype(column):
        column = column / _DAY
    if types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan), np.zeros(len(column), dtype=bool)
    text = as_text(column)
    values = pd.to_numeric(text.replace({"True": "1", "False": "0"}), errors="coerce").to_numpy(dtype=float)
    return values, np.isnan(values) & (text != "").to_numpy()
