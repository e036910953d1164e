"""Dates and durations as people write them, in microseconds. Each date is read twice: day first, and month first."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MICROSECONDS_A_DAY = 86_400e6
FIRST_YEAR = 1969  # of the hundred that two digits stand for, where no fit says otherwise
ENDS_IN_A_ZONE = r"(?i):\d\d(\.\d+)? ?([ap]m)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
HAS_A_FULL_YEAR = r"^[^:]*\d{4}"
_SERIAL_OF_1970 = 25569  # spreadsheets count days from 1900
_LAST_MOMENT = 253_402_300_799_999_968.0  # of the year 9999 in a float, which rounds its last microseconds up

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, None)} | {"sept": 9}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d+))?)? ?(?P<half>[ap]m)? ?"
    r"(?:Z|UTC|GMT|(?P<sign>[-+])(?P<hours>[01]\d)(?::?(?P<minutes>[0-5]\d))?)?)?"
)
_DATES = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?){_TIME}",
        # A version, such as 1.2.10, is no date.
        rf"(?!(?:\d\.\d\d?|\d\d\.\d)\.\d\d\b)(?P<day>\d\d?)(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_YEAR}{_TIME}",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ]?{_MONTH},?[- ]?{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH} (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}{_TIME}",
        rf"{_MONTH}(?:-| (?=\d{{4}})){_YEAR}",  # a spreadsheet shows 2023-09 as Sep-23
    )
]
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(-)?(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])m)?", re.I)
_DURATION = re.compile(r"(-?\d+) days?|(-)?P(?=T?\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


def looks_like_a_date(text: str) -> bool:
    return _date_parts(text) is not None or _CLOCK.fullmatch(text) is not None


def read_dates(texts: Sequence[str], first_year: int = FIRST_YEAR) -> NDArray[np.float64]:
    """(rows, 2) microseconds since 1970, in UTC for a time with a zone. NaN where that reading is impossible."""
    return np.array([_both_ways(text, first_year) for text in texts], dtype=float).reshape(-1, 2)


def first_year_around(days: NDArray[np.float64]) -> int:
    """The start of a century with these dates in its middle. It is a round decade, so that it tells of no one row."""
    years = 1970 + days[~np.isnan(days)] / 365.2425
    usual = years[abs(years - np.quantile(years, 0.5, method="lower")) < 100]  # without codes such as 9999-12-31
    return round(int(usual.min() + usual.max()) // 2, -1) - 50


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
    packed = pd.to_datetime(np.where(numbers > 1e7, digits, ""), format="%Y%m%d", errors="coerce")
    serials = ((numbers - _SERIAL_OF_1970) * MICROSECONDS_A_DAY).round(-3)
    counts_days = (numbers > 0) & (numbers < 3e6) & ((numbers < 1900) | (numbers > 2100))  # 2024 is no day of 1905
    return np.where(counts_days, serials, (packed.as_unit("us") - _EPOCH) / _MICROSECOND)


def as_times(microseconds: NDArray[np.float64], dtype: str) -> pd.Series:
    whole = np.nan_to_num(microseconds).clip(max=_LAST_MOMENT).astype(np.int64)
    return pd.Series(whole.astype(dtype)).mask(np.isnan(microseconds))


def _date_parts(text: str) -> dict[str, str] | None:
    for form in _DATES:
        if found := form.fullmatch(text):
            parts = {name: part for name, part in found.groupdict().items() if part}
            months = (parts["month"], parts["day"]) if "mark" in parts else (parts["month"],)
            return parts if any(month.isalpha() or 1 <= int(month) <= 12 for month in months) else None
    return None


def _both_ways(text: str, first_year: int) -> tuple[float, float]:
    if (parts := _date_parts(text)) is None:
        return math.nan, math.nan
    year = int(parts["year"])
    year = year if len(parts["year"]) == 4 else first_year + (year - first_year) % 100
    month, day = _MONTHS.get(parts["month"].lower()) or int(parts["month"]), int(parts.get("day", 1))
    day_first = _moment(year, month, day, parts)
    if "mark" not in parts or (parts["mark"] == "." and not math.isnan(day_first)):
        return day_first, day_first
    return day_first, _moment(year, day, month, parts)


def _moment(year: int, month: int, day: int, time: dict[str, str]) -> float:
    hour, minute, second = int(time.get("hour", 0)), int(time.get("minute", 0)), int(time.get("second", 0))
    if "half" in time and hour <= 12:
        hour = hour % 12 + 12 * (time["half"].lower() == "pm")
    try:
        clock = datetime(year, month, day, hour, minute, second, int(time.get("fraction", "")[:6].ljust(6, "0")))
    except ValueError:
        return math.nan
    ahead = (60 * int(time.get("hours", 0)) + int(time.get("minutes", 0))) * (-1 if time.get("sign") == "-" else 1)
    return float((clock - _EPOCH) // _MICROSECOND - ahead * 60_000_000)
