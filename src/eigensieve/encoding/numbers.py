"""A column of numbers or dates, as columns of about unit scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.columns import Column, Values
from eigensieve.encoding.profiles import Profile
from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import Floats, as_numbers, holds
from eigensieve.reading.hints import ColumnFormat

FAR = "cells far outside their column count as the nearest value that the model knows"
_NEW_GAPS = "missing cells were taken as typical values, in columns that had none in the fit"
_PLAIN = (float, int, np.float64, np.float32, np.int64, np.int32)
LINEAR_UP_TO = 1.5  # standard deviations; logarithmic beyond, so that no outlier dominates
MARGIN = 1.0  # from the encoded values of the fit to the bounds: at a column's far end, about twice as far out
GRID = 0.25  # what an extreme is rounded outward to, in standard units, so that it gives away no row's value
_MOST_REACH = 2.0  # of trusted cells from the centre, as a root mean square in units of the scale
# How far past a column's other values a far one lies, in multiples of their range.
_GAP_IF_REPEATED, _GAP_IF_ALONE = 2.0, 10.0
_MOST_FAR_VALUES = 3  # at each end
_CYCLES = (1.0, 7.0, 365.2425)  # in days
_CYCLE_RADIUS = 0.7  # puts opposite points about as far apart as two one-hot levels


@dataclass(frozen=True)
class NumberColumn(Column):
    """A far value that repeats may be a code, such as -999, or a quantity. An indicator of its own suits both."""

    centre: float
    scale: float  # 0 for a column that never varied, about which nothing can be learned
    is_continuous: bool
    flags_missing: bool
    dates: bool = False
    cycles: tuple[float, ...] = ()  # the periods along which dates also count: day, week, year
    seen: tuple[float, ...] = ()  # the range of the fit's values, without the far ones
    bounds: tuple[float, ...] = ()  # a little beyond that range
    far_values: tuple[float, ...] = ()
    # Models of format version 2 take these values as missing, and any outside the plausible range.
    as_missing: tuple[float, ...] = ()
    plausible: tuple[float, ...] = ()

    @classmethod
    def learn(cls, position: int, cells: pd.Series, where: str, notices: list[str]) -> Self:
        dates = holds(cells) == "dates"
        return cls.of(position, as_numbers(cells, where, dates=dates), dates)

    @classmethod
    def of(cls, position: int, written: Floats, dates: bool) -> Self:
        values, has_gaps = written[~np.isnan(written)], bool(np.isnan(written).any())
        far = _far_values(values)
        near = values[~np.isin(values, list(far))]
        if len(distinct := np.unique(near)) < 2:
            return cls(position, 0.0, 0.0, False, has_gaps, dates)
        centre, scale = _blurred(float(distinct.mean()), float(np.ptp(distinct)), near)
        if len(distinct) > 2:
            low, high = _bulk(near)
            centre, scale = moments(near.clip(low, high) if high > low else near)
        near = _without_outliers(near)
        column = cls(position, centre, scale, len(distinct) > 2, has_gaps, dates, _cycles(near) if dates else ())
        return replace(column._reaching(near), far_values=_shared(far))

    def extended(self, cells: pd.Series, where: str, notices: list[str]) -> Self:
        written = self.read(cells, where)
        column = self if self.scale else self.of(self.position, written, self.dates)
        values = written[~np.isnan(written) & ~np.isin(written, self.far_values + self.as_missing)]
        if self.seen and len(values):
            far = _far_values(np.r_[values, self.seen])
            far = {value: rows for value, rows in far.items() if not self.bounds[0] <= value <= self.bounds[1]}
            if len(near := values[~np.isin(values, list(far))]):
                column = self._scaled_down(near)._reaching(_without_outliers(near))
            column = replace(column, far_values=self.far_values + _shared(far))
        return replace(column, flags_missing=self.flags_missing or bool(np.isnan(column.cleaned(written)).any()))

    @property
    def outputs(self) -> Sequence[str]:
        waves = [f"{wave} {period:g}" for period in self.cycles for wave in ("sin", "cos")]
        far = [f"far {place}" for place in range(len(self.far_values))]
        return ["value"] * bool(self.scale) + ["missing"] * self.flags_missing + far + waves

    @property
    def continuous(self) -> Sequence[str]:
        return ["value"] * self.is_continuous

    def read(self, cells: pd.Series, where: str) -> Values:
        return as_numbers(cells, where, dates=self.dates, truths=not self.is_continuous)

    def read_plain(self, cells: Sequence[object], form: ColumnFormat) -> Values | None:
        if self.dates or form.holds != "numbers" or form.missing or form.unit == "duration":
            return None
        is_plain = all(type(cell) in _PLAIN and not abs(cell) > 1e300 for cell in cells)  # type: ignore[arg-type]
        return np.array(cells, dtype=float) if is_plain else None

    def transform(self, values: Values) -> Floats:
        values = self.cleaned(values)
        outputs = [self.encode(values)] if self.scale else []
        outputs += [np.isnan(values)] * self.flags_missing + [values == far for far in self.far_values]
        outputs += self.waves(values) if self.cycles else []
        return np.array(outputs, dtype=float).reshape(len(outputs), len(values)).T

    def waves(self, values: Floats) -> list[Floats]:
        days = np.where(np.isin(values, self.far_values), np.nan, values)
        waves = [wave(2 * np.pi * (days / period % 1)) for period in self.cycles for wave in (np.sin, np.cos)]
        return [_CYCLE_RADIUS * np.nan_to_num(wave) for wave in waves]

    def unfamiliar(self, values: Values) -> dict[str, NDArray[np.bool_]]:
        gaps = np.isnan(values)
        return {
            _NEW_GAPS: gaps & bool(self.scale and not self.flags_missing),
            FAR: (self.cleaned(values) != values) & ~gaps & ~np.isin(values, self.as_missing),
        }

    def profile(self, name: str, values: Values, most: int) -> Profile:
        return Profile.of_numbers(name, self.cleaned(values), dates=self.dates, most=most)

    def counted(self, profile: Profile, cells: pd.Series, where: str) -> Values:
        return self.cleaned(self.read(cells, where))

    def cleaned(self, values: Floats) -> Floats:
        """A cell beyond the bounds counts as the nearer one, or as a far value of the fit if that is nearer still."""
        if self.as_missing or self.plausible:
            low, high = self.plausible or (-np.inf, np.inf)
            values = np.where(np.isin(values, self.as_missing) | (values < low) | (values > high), np.nan, values)
        return self._nearest(values, self.bounds)

    def overshoot(self, values: Floats) -> Floats:
        """How far each cell lies from the values of the fit, in units of the scale."""
        if not self.seen:
            return np.zeros_like(values)
        with np.errstate(over="ignore"):
            return np.fmax(np.minimum(np.abs(values - self._nearest(values, self.seen)) / self.scale, 1e100), 0)

    def _nearest(self, values: Floats, ends: tuple[float, ...]) -> Floats:
        nearest = np.minimum(np.maximum(values, ends[0]), ends[1]) if ends else values
        for far in self.far_values:
            nearest = np.where(np.abs(values / 2 - far / 2) < np.abs(values / 2 - nearest / 2), far, nearest)
        return nearest

    def encode(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            standard = np.minimum(np.maximum(values / self.scale - self.centre / self.scale, -1e6), 1e6)
        standard[np.isnan(standard)] = 0
        for far in self.far_values:
            standard[values == far] = 0
        return LINEAR_UP_TO * np.arcsinh(standard / LINEAR_UP_TO)

    def decode(self, encoded: Floats) -> tuple[float, ...]:
        with np.errstate(over="ignore"):
            values = self.centre + self.scale * LINEAR_UP_TO * np.sinh(encoded / LINEAR_UP_TO)
        return tuple(np.nan_to_num(values).tolist())

    def _reaching(self, values: Floats) -> Self:
        low, high = self.encode(np.array([values.min(), values.max()])) / GRID
        ends = GRID * np.array([math.floor(low), math.ceil(high)])
        seen, bounds = self.seen + self.decode(ends), self.bounds + self.decode(ends + MARGIN * np.array([-1, 1]))
        return replace(self, seen=(min(seen), max(seen)), bounds=(min(bounds), max(bounds)))

    def _scaled_down(self, values: Floats) -> Self:
        """A column that was nearly constant in training, such as a picture's edge, must not swamp the others."""
        values = values.clip(self.bounds[0], self.bounds[1])
        if not self.is_continuous or np.median(values) in self.bounds:
            return self  # most cells lie beyond the training rows', where the network should see them too
        reach = float(np.sqrt(np.mean(np.square(values / self.scale - self.centre / self.scale))))
        return replace(self, scale=self.scale * 2 ** (GRID * round(math.log2(max(reach / _MOST_REACH, 1)) / GRID)))


def _far_values(values: Floats) -> dict[float, int]:
    """The values at either end that lie far from all others, with how many rows hold each."""
    distinct, counts = np.unique(values, return_counts=True)
    found: list[int] = []

    def is_far(place: int, rest: Floats) -> bool:
        gap = max(rest[0] / 2 - distinct[place] / 2, distinct[place] / 2 - rest[-1] / 2)
        return bool(gap / (_GAP_IF_REPEATED if counts[place] > 1 else _GAP_IF_ALONE) > rest[-1] / 2 - rest[0] / 2)

    # The ends are tried together, since one far value would stretch the range that hides another.
    for low, high in sorted(np.ndindex(_MOST_FAR_VALUES + 1, _MOST_FAR_VALUES + 1), key=sum):
        rest, ends = distinct[low : len(distinct) - high], [*range(low), *range(-high, 0)]
        if len(distinct) > low + high + 1 and all(is_far(place, rest) for place in ends):
            found = ends
    return dict(zip(distinct[found].tolist(), counts[found].tolist(), strict=True))


def _shared(far: dict[float, int]) -> tuple[float, ...]:
    """Those that enough rows hold to learn their effect from, and to be written in a model file."""
    return tuple(value for value, rows in far.items() if rows >= FEWEST_SHARING)


def _bulk(values: Floats) -> tuple[float, float]:
    """The range without the few most extreme values."""
    cut = len(values) // 200 + (len(values) > 8)
    low, high = np.sort(values)[[cut, -1 - cut]]
    return low, high


def _without_outliers(values: Floats) -> Floats:
    low, high = _bulk(values)
    return values[np.abs(values - values.clip(low, high)) / _GAP_IF_ALONE <= high - low] if high > low else values


def _cycles(days: Floats) -> tuple[float, ...]:
    """Those that the dates go round about twice, in steps small enough to follow. With less, a season is only a trend.

    The weekday of a month's first day says nothing of weeks. It would only tell the months apart.
    """
    step = np.diff(np.unique(days)).min(initial=np.inf)
    return tuple(period for period in _CYCLES if np.ptp(days) > 1.5 * period and step <= period / 2)


def moments(values: Floats) -> tuple[float, float]:
    """The mean and standard deviation, for values whose squares would overflow or vanish too."""
    size = float(np.abs(values).max()) or 1.0
    return _blurred(float(np.mean(values / size) * size), float(np.std(values / size) * size), values)


def _blurred(centre: float, scale: float, values: Floats) -> tuple[float, float]:
    """Rounded where so few rows differ from the rest that their values could be worked out."""
    if not scale or len(values) - np.unique(values, return_counts=True)[1].max() >= FEWEST_SHARING:
        return centre, scale
    scale = 2.0 ** min(round(math.log2(scale)), 1023)
    return scale * round(centre / scale), scale
