"""Dates and durations as people write them, in microseconds. Each date is read twice: day first, and month first."""

import math
import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MICROSECONDS_A_DAY = 86_400e6
_SERIAL_OF_1970 = 25569  # spreadsheets count days from 1900

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR = r"(?:\d{4}|\d\d)"
_TIME = r"(?P<time>(?:T|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
_YEAR_FIRST = re.compile(rf"(?P<year>\d{{4}})([-/.])(?P<a>\d\d?)\2(?P<b>\d\d?){_TIME}", re.IGNORECASE)
_YEAR_LAST = re.compile(rf"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?P<year>{_YEAR}){_TIME}", re.IGNORECASE)
_YEAR_AND_MONTH = re.compile(r"(?:19|20)\d\d-(?:0\d|1[012])")
_MONTH_BY_NAME = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d\d?(?:st|nd|rd|th|\.)?[- ]?{_MONTH},?[- ]?{_YEAR}"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? {_YEAR}){_TIME}",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(-)?(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])m)?", re.I)
_DURATION = re.compile(r"(-?\d+) days?|(-)?P(?=T?\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")
_EPOCH, _MICROSECOND = pd.Timestamp("1970-01-01", tz="UTC").as_unit("us"), pd.Timedelta(microseconds=1)


def looks_like_a_date(text: str) -> bool:
    return _spelled_out(text) != (None, None) or _CLOCK.fullmatch(text) is not None


def read_dates(texts: Sequence[str]) -> NDArray[np.float64]:
    """(rows, 2) microseconds since 1970 in UTC, NaN where that reading is impossible."""
    candidates = np.array([_spelled_out(text) for text in texts], dtype=object).reshape(-1)
    values = np.full(len(candidates), np.nan)
    for form in ("ISO8601", "mixed"):  # the first is far quicker
        if (unread := np.isnan(values) & pd.notna(candidates)).any():
            with warnings.catch_warnings(action="ignore"):
                found = pd.to_datetime(candidates[unread], format=form, utc=True, errors="coerce")
            values[unread] = (found.as_unit("us") - _EPOCH) / _MICROSECOND
    return values.reshape(-1, 2)


def read_duration(text: str) -> float:
    """A time of day or a duration, such as 9:30, 2 days 09:30:00 or PT9H30M; or NaN."""
    if clock := _CLOCK.fullmatch(text):
        signed_days, minus, hours, minutes, seconds, half = clock.groups()
        units = [0, int(hours) % 12 + 12 * (half in "pP") if half else hours, minutes, seconds]
    elif duration := _DURATION.fullmatch(text):
        signed_days, minus, *units = duration.groups()
    else:
        return math.nan
    length = sum(float(count or 0) * unit for count, unit in zip(units, (86_400e6, 3600e6, 60e6, 1e6), strict=True))
    return int(signed_days or 0) * MICROSECONDS_A_DAY + round(-length if minus else length)


def numbered_dates(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Dates that lost their format: 20240131, or a spreadsheet's count of days. NaN for any other number."""
    digits = np.where(abs(numbers) < 1e8, numbers, 0).astype(int).astype(str)
    packed = pd.to_datetime(np.where(numbers > 1e7, digits, ""), format="%Y%m%d", errors="coerce", utc=True)
    serials = ((numbers - _SERIAL_OF_1970) * MICROSECONDS_A_DAY).round(-3)
    return np.where((numbers > 0) & (numbers < 3e6), serials, (packed.as_unit("us") - _EPOCH) / _MICROSECOND)


def as_times(microseconds: NDArray[np.float64], dtype: str) -> pd.Series:
    return pd.Series(np.nan_to_num(microseconds).astype(np.int64).astype(dtype)).mask(np.isnan(microseconds))


def _spelled_out(text: str) -> tuple[str | None, str | None]:
    """The two readings, each in a form that leaves pandas nothing to guess."""
    if parts := _YEAR_FIRST.fullmatch(text):
        return (_iso(parts["year"], parts["a"], parts["b"], parts["time"]),) * 2
    if parts := _YEAR_LAST.fullmatch(text):
        year, a, b, time, dotted = *parts.group("year", "a", "b", "time"), parts["mark"] == "."
        if dotted and len(a + b + year) < 6:  # a version, such as 1.2.10
            return None, None
        year = year if len(year) == 4 else ("19" if year >= "69" else "20") + year
        day_first, month_first = _iso(year, b, a, time), _iso(year, a, b, time)
        return day_first, day_first if dotted and day_first else month_first
    if _YEAR_AND_MONTH.fullmatch(text) or _MONTH_BY_NAME.fullmatch(text):
        return text, text
    return None, None


def _iso(year: str, month: str, day: str, time: str | None) -> str | None:
    return f"{year}-{month:0>2}-{day:0>2}{(time or '').lstrip(',')}" if 1 <= int(month) <= 12 else None
