"""The mean label of unlabelled rows: their mean prediction, plus the mean error on rows that were left out.

This is prediction-powered inference (Angelopoulos et al., 2023). It is sharper than the labels' own mean, because only
the errors are estimated from few rows.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import scipy

from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import Floats
from eigensieve.stats.intervals import Codes, Estimate, Sample

_UPPER = 0.95


@dataclass(frozen=True)
class Bias:
    """Of one output on the scored rows: a number in its own units, or the probability of one class."""

    mean: Estimate  # label minus prediction
    variance: float  # of one row's
    level: float = 0.0  # the mean prediction
    slope_variance: float = 0.0  # of the bias's slope on the prediction, for rows whose level is another

    @classmethod
    def of(cls, predicted: Floats, labels: Floats, groups: Codes | None, weights: Floats, is_share: bool) -> Self:
        """A row of weight 0 was discounted. It counts in one end of the interval alone."""
        kept, errors = weights > 0, labels - predicted
        rows = Sample(int(kept.sum()), None if groups is None else groups[kept], weights[kept])
        mean, level, count = rows.mean(errors[kept]), rows.mean(predicted[kept]), rows.independent
        variance, of_mean = rows.mean(np.square(errors[kept])), rows.variance_of_mean(errors[kept])
        if is_share:  # a few rows may hold none of a rare class
            variance = max(variance, (rows.mean((predicted * (1 - predicted))[kept]) + variance) / 2) + 0.5 / count
            of_mean = max(of_mean, variance / len(errors))
        reach = float(scipy.stats.t.ppf(_UPPER, max(rows.groups - 1, 1))) * of_mean**0.5
        if kept.sum() < FEWEST_SHARING:  # their means would give their labels away
            return cls(Estimate(0.0, -reach - abs(mean), reach + abs(mean)), variance)
        discounted = float(errors[~kept].sum()) / len(errors)
        low, high = mean - reach + min(discounted, 0), mean + reach + max(discounted, 0)
        return cls(
            Estimate(mean, low, high), variance, level, of_mean / (variance / count + float(predicted.var()) + 1e-300)
        )

    def applied(self, level: float, rows: float) -> Estimate:
        """To so many independent rows with this mean prediction."""
        own = NormalDist().inv_cdf(_UPPER) ** 2 * (
            self.variance / rows + self.slope_variance * (level - self.level) ** 2
        )
        below, above = (float(np.sqrt((end - self.mean.value) ** 2 + own)) for end in (self.mean.low, self.mean.high))
        value = level + self.mean.value
        return Estimate(value, value - below, value + above)
