"""Cells that stand for "not measured", such as -999 or the date 9999-12-31."""

import numpy as np
from numpy.typing import NDArray

from eigensieve.reading.cells import Floats

_NINES = np.array(
    [sign * (10.0**digits - less) for sign in (1, -1) for digits in range(2, 12) for less in (1, 0.1, 0.01)]
)
_FIRST_REAL_DAY, _LAST_REAL_DAY = -25_567 + 1, 2_932_532 - 1  # after 1900-01-01, and before the year 9999
_MOST_SENTINELS = 3
# How far past a column's other values one must lie, in multiples of their range.
_GAP_FOR_A_CODE, _GAP_FOR_A_REPEAT = 0.5, 3.0
_VARIED = 10  # distinct values; with fewer, a far value is often just another level


def looks_like_a_code(values: Floats, dates: bool) -> NDArray[np.bool_]:
    return (values < _FIRST_REAL_DAY) | (values > _LAST_REAL_DAY) if dates else np.isin(values, _NINES)


def find_sentinels(parts: list[Floats], dates: bool) -> tuple[float, ...]:
    """Extreme values that lie far from all others, and either repeat or are made of nines. `parts` is by table."""
    values = np.concatenate(parts)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes, found = looks_like_a_code(distinct, dates), []

    def is_sentinel(place: int, rest: Floats) -> bool:
        value = distinct[place]
        gap = max(rest[0] - value, value - rest[-1]) / (rest[-1] - rest[0])
        if codes[place]:
            return bool(gap > _GAP_FOR_A_CODE or (not dates and value < 0 <= rest[0]))
        is_a_shift = any((part == value).all() for part in parts)  # such as the year of every trusted row
        return bool(gap > _GAP_FOR_A_REPEAT and counts[place] > 1 and len(rest) >= _VARIED and not is_a_shift)

    # The ends are tried together as well, since one sentinel would stretch the range that hides another.
    for low, high in sorted(np.ndindex(_MOST_SENTINELS, _MOST_SENTINELS), key=sum):
        rest, ends = distinct[low : len(distinct) - high], [*range(low), *range(-high, 0)]
        if len(rest) > 1 and len(distinct) > low + high and all(is_sentinel(place, rest) for place in ends):
            found = ends
    return tuple(distinct[found].tolist())
