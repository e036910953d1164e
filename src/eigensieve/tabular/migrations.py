"""The records of earlier format versions, as the present one has them."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigensieve.tabular.encoding import with_tuples
from eigensieve.tabular.numbers import MARGIN, NumberColumn

# Format version 2 takes these as missing wherever they are outside a column's bounds, and any cell ten widths out.
_NINES = [sign * (10.0**digits - less) for sign in (1, -1) for digits in range(2, 12) for less in (1, 0.1, 0.01)]
_REAL_DAYS, _WIDTHS = (-25_566, 2_932_531), 10.0


def migrated_encoding(record: dict[str, Any], *, predicts: bool) -> dict[str, Any]:
    """An encoding that `predicts` must do so as it did. One that an update starts from keeps only what was trained."""
    added = record.get("added") and migrated_encoding(record["added"], predicts=predicts)
    return record | {"numbers": [_migrated_number(each, predicts) for each in record["numbers"]], "added": added}


def _migrated_number(record: dict[str, Any], predicts: bool) -> dict[str, Any]:
    if "sentinels" not in record:
        return record
    fields = with_tuples(record)
    column = NumberColumn(as_missing=fields.pop("sentinels"), **fields)
    if not column.bounds:
        return vars(column)
    low, high = column.bounds
    if not predicts:
        ends = column.encode(np.array(column.bounds)) + MARGIN * np.array([1, -1])
        return vars(replace(column, seen=column.decode(ends)))
    first, last = np.nan_to_num([low - _WIDTHS * (high - low), high + _WIDTHS * (high - low)]).tolist()
    if column.dates:
        plausible = max(first, min(_REAL_DAYS[0], low)), min(last, max(_REAL_DAYS[1], high))
        return vars(replace(column, plausible=plausible))
    codes = tuple(code for code in _NINES if first <= code < low or high < code <= last)
    return vars(replace(column, as_missing=column.as_missing + codes, plausible=(first, last)))
