"""Numeric labels with heavy tails, of which a few may be outliers.

An inlier has a residual from Student's t, and an outlier could be anything. The training rows say how heavy the tail of
the inliers is. A row then counts by its probability of being one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from eigensieve.stats.intervals import Floats

OUTLIER_BELOW = 0.5  # a row that is more likely an outlier than not is discounted, and named to the user
LEAST_PROBABILITY, _NEARLY_SURE = 1e-3, 0.9  # a probability beyond these is not worth another fit
TRAINING_WORTH = 30.0  # trusted rows: on the choice of scale, the residuals' shape and the share of outliers
_FREEDOMS = np.geomspace(10.0, 1.5, 20)  # no real noise is thinner than the first, and few are heavier than the last
_OUTLIER_DENSITY = 1e-3  # beside an inlier's at its peak: 1 label in 100, spread over a range of 25 deviations
_LEAST_SIZE = 0.015  # of the labels' range: where noise is tiny, the largest residuals are the fit's own
_POINT_MASS = 0.25  # a share of the rows that have one label
_MEDIAN_S_EFFICIENCY = 0.37  # the share of the rows' information on their spread that a median uses
_FEWEST_ROWS = 8  # to tell an outlier by


@dataclass(frozen=True)
class Tail:
    """Of one output's residuals."""

    size: float  # their median, unsigned
    freedom: float

    @classmethod
    def of(cls, residuals: Floats, labels: Floats) -> Self:
        """By two quantiles of the longer side, which a few outliers hardly move."""
        residuals = residuals[_outside_point_mass(labels)]
        sides = [side for side in (residuals[residuals > 0], -residuals[residuals <= 0]) if len(side) >= _FEWEST_ROWS]
        if not sides:
            return cls(1e300, float(_FREEDOMS[-1]))
        ninth, median = max(tuple(np.quantile(side, [0.9, 0.5]) + 1e-300) for side in sides)
        ratios = scipy.stats.t.ppf(0.95, _FREEDOMS) / scipy.stats.t.ppf(0.75, _FREEDOMS)
        size = max(median, _LEAST_SIZE * usual_range(labels), 1e-100)
        return cls(float(size), float(np.interp(ninth / median, ratios, _FREEDOMS)))

    def log_odds(self, residuals: Floats, deviations: Floats | None = None) -> Floats:
        """That each label is an inlier. Trusted rows have predicted `deviations`, and may be noisier than training."""
        sizes, freedom = np.full_like(residuals, self.size), self.freedom
        if deviations is not None and len(residuals) < _FEWEST_ROWS:
            return np.full_like(residuals, math.inf)
        if deviations is not None:
            residuals = residuals - np.median(residuals)  # an outlier drags the others' predictions along
            sizes = np.maximum(sizes, deviations * np.median(np.abs(residuals / deviations)))
            freedom = 1 / (1 / freedom + 1 / (_MEDIAN_S_EFFICIENCY * len(residuals) + 2))
        z = residuals / sizes * float(scipy.stats.t.ppf(0.75, freedom))
        return -(freedom + 1) * np.log(np.hypot(1, z / freedom**0.5)) - math.log(_OUTLIER_DENSITY)


def inlier_probabilities(log_odds: Sequence[Floats]) -> Floats:
    """From several views of each label, such as on two scales. A plain outlier gets 0, however large it is."""
    found = scipy.special.expit(np.mean(log_odds, axis=0))
    return np.where(found <= LEAST_PROBABILITY, 0.0, np.where(found >= _NEARLY_SURE, 1.0, found))


def within_tails(unseen: Floats, unseen_labels: Floats, outputs: Floats, labels: Floats) -> Floats:
    """The probability that each of the last labels is an inlier, by the tails of the first. All are (rows, scales)."""
    tails = map(Tail.of, (unseen_labels - unseen).T, unseen_labels.T)
    return inlier_probabilities([tail.log_odds(own) for tail, own in zip(tails, (labels - outputs).T, strict=True)])


def usual_range(labels: Floats) -> float:
    """Of the middle nine tenths of the labels, and of any point mass."""
    kept = _outside_point_mass(labels)
    ends = np.quantile(labels[kept], [0.05, 0.95]) if kept.any() else np.empty(0)
    return float(np.ptp([*ends, *labels[~kept][:1].tolist()]))


def _outside_point_mass(labels: Floats) -> NDArray[np.bool_]:
    """Which rows lack a label that many share, such as no claim. Beside those, every other label is an outlier."""
    values, counts = np.unique(labels, return_counts=True)
    return (labels != values[counts.argmax()]) | (counts.max() < _POINT_MASS * len(labels))
