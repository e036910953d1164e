"""Prediction intervals. All values are in the label's standard units.

An interval is wider where the predicted value implies more noise, and far from the trusted rows. The second is measured
by the log variance ratio: the logarithm of the posterior's variance over the noise's.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np
import scipy

from eigensieve.reading.cells import Floats
from eigensieve.stats.intervals import interval_half_width

QUANTILE_LEVELS = np.linspace(0, 1, 401)
MOST_LOG_RATIO = 5.0
TRAINING_ROWS_COUNTED = 3  # a few trusted rows may all be lucky, so the training error counts as so many more
_SLOPE = 0.7  # its standard deviation, so that a 90% interval allows for a column that is the label itself


class Spread(ABC):
    @abstractmethod
    def offsets(self, levels: Floats, log_ratios: Floats, overshoot: Floats, coverage: float) -> Floats:
        """From the mean to the (rows, 2) bounds."""


@dataclass(frozen=True)
class VaryingSpread(Spread):
    slope: float  # of the log variance on the level
    levels: tuple[float, ...]  # the lowest and the highest that were seen
    rows: float | None  # that the size rests on, if the quantiles do not allow for that yet, as in format version 2
    quantiles: tuple[float, ...]  # of the residuals over their deviations, evenly spaced from the least to the largest

    def offsets(self, levels: Floats, log_ratios: Floats, overshoot: Floats, coverage: float) -> Floats:
        upper, sides = (1 + coverage) / 2, np.array([-1, 1])
        low, high = np.interp([1 - upper, upper], QUANTILE_LEVELS, self.quantiles)
        normal, half = NormalDist().inv_cdf(upper), (high - low) / 2 * self._widening(upper)
        deviations = self.deviations(levels, log_ratios)[:, None]
        # Past the values of the fit, predictions go flat and the label may not.
        beyond = np.maximum(deviations * half, normal * _SLOPE) * overshoot[:, None]
        return deviations * (low + high) / 2 + (deviations * half + beyond) * sides

    def widened(self) -> Self:
        """With the allowance in its quantiles, so that predicting need not wait for SciPy to load."""
        quantiles, uppers = np.array(self.quantiles), (0.5 + abs(QUANTILE_LEVELS - 0.5)).clip(0.501, 0.9995)
        middles, halves = (quantiles + quantiles[::-1]) / 2, (quantiles - quantiles[::-1]) / 2
        return replace(self, rows=None, quantiles=tuple((middles + halves * self._widening(uppers)).tolist()))

    def _widening(self, upper: Floats | float) -> Floats | float:
        """The size is itself an estimate, as it is for Student's t."""
        if self.rows is None:
            return 1.0
        return scipy.special.stdtrit(self.rows + TRAINING_ROWS_COUNTED, upper) / scipy.special.ndtri(upper)

    def deviations(self, levels: Floats, log_ratios: Floats) -> Floats:
        below_top = levels.clip(self.levels[0], self.levels[1]) - self.levels[1]
        return np.exp((self.slope * below_top + log_ratios.clip(0, MOST_LOG_RATIO)) / 2)


@dataclass(frozen=True)
class ConstantSpread(Spread):
    """That of format version 1."""

    residuals: tuple[float, ...]

    def offsets(self, levels: Floats, log_ratios: Floats, overshoot: Floats, coverage: float) -> Floats:
        return interval_half_width(np.array(self.residuals), coverage) * np.array([-1.0, 1.0])
