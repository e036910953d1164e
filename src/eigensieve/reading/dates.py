"""Dates and times as people write them, in microseconds. Each date is read twice: day first, and month first."""

import math
import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MICROSECONDS_A_DAY = 86_400e6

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
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])m)?", re.IGNORECASE)
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("us")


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
            values[unread] = (found.as_unit("us") - _EPOCH) / pd.Timedelta(microseconds=1)
    return values.reshape(-1, 2)


def read_clock(text: str) -> float:
    """A time of day or a duration, such as 9:30, or NaN."""
    if not (parts := _CLOCK.fullmatch(text)):
        return math.nan
    hours = int(parts[1]) % 12 + 12 * (parts[4] in "pP") if parts[4] else int(parts[1])
    return 1e6 * (3600 * hours + 60 * int(parts[2]) + float(parts[3] or 0))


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
