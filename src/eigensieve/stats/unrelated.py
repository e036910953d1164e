"""Numeric labels that have nothing to do with their rows, such as another row's.

Labels and predictions are compared by their ranks, so their scale does not matter. A right label lies near its
prediction, with a spread and a tail that are fitted too. Or it is very low, very high or the commonest value, as real
labels may be whatever their rows. A wrong one is drawn from all the labels alike.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from eigensieve.stats.intervals import Codes, Floats

_BINS, _FEWEST_ROWS = 40, 50
_MOST_ROWS = 2500  # more count as no more evidence, or any small flaw in the model would
_EVIDENCE, _LEAST_SHARE, _MOST_SHARE = 4.0, 0.08, 0.6  # the first in nats
_EXTREME = 2.5  # how fast the very high labels grow commoner with the normal score
# Each with its start and its bounds.
_SHAPE = {
    "level": (0.0, -2.0, 2.0),
    "slope": (1.0, 0.0, 4.0),
    "log spread": (-0.7, -3.5, 1.5),
    "slope of the log spread": (0.0, -0.7, 0.7),
    "one over the degrees of freedom": (0.2, 0.02, 0.7),
    **dict.fromkeys(("odds of the very low", "odds of the very high", "odds of the commonest"), (0.01, 0.0, 5.0)),
}


class _Ranks:
    """Bins of about equal size, in which equal values stay together."""

    def __init__(self, values: Floats) -> None:
        self._edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
        counts = np.bincount(self.bins(values), minlength=len(self._edges) + 1) + 0.5
        self.sizes = counts / counts.sum()
        self.scores = scipy.special.ndtri(self.sizes.cumsum() - self.sizes / 2)

    def bins(self, values: Floats) -> Codes:
        return self._edges.searchsorted(values)


@dataclass(frozen=True)
class Unrelated:
    share: float
    is_clear: bool
    _predictions: _Ranks
    _labels: _Ranks
    _ratios: Floats

    @classmethod
    def of(cls, predicted: Floats, labels: Floats, share: float | None = None) -> Self:
        """The share is fitted, unless it is given."""
        rows, columns = _Ranks(predicted), _Ranks(labels)
        counts = np.zeros((len(rows.sizes), len(columns.sizes)))
        np.add.at(counts, (rows.bins(predicted), columns.bins(labels)), min(_MOST_ROWS / len(labels), 1))

        def surprise(values: Floats) -> float:
            return -(counts * np.log(values[0] + (1 - values[0]) * _ratios(values[1:], rows, columns))).sum()

        def fitted(least: float, most: float) -> scipy.optimize.OptimizeResult:
            start, *bounds = np.array([(np.clip(0.2, least, most), least, most), *_SHAPE.values()]).T
            return scipy.optimize.minimize(surprise, start, bounds=scipy.optimize.Bounds(*bounds), tol=1e-6)

        best = fitted(0.0, _MOST_SHARE) if share is None else fitted(share, share)
        is_large = share is None and len(labels) >= _FEWEST_ROWS and best.x[0] >= _LEAST_SHARE
        is_clear = is_large and fitted(0.0, 0.0).fun - best.fun > _EVIDENCE
        return cls(float(best.x[0]), bool(is_clear), rows, columns, _ratios(best.x[1:], rows, columns))

    def probabilities(self, predicted: Floats, labels: Floats) -> Floats:
        """That each label is unrelated to its row."""
        ratios = self._ratios[self._predictions.bins(predicted), self._labels.bins(labels)]
        return self.share / (self.share + (1 - self.share) * ratios)


def _ratios(shape: Floats, predictions: _Ranks, labels: _Ranks) -> Floats:
    """For each bin of predictions and of labels: its probability if the label is right, over that if it is wrong."""
    level, slope, spread, spread_slope, tail, *odds = shape
    places, scores, sizes = predictions.scores[:, None], labels.scores, labels.sizes
    z = (scores - level - slope * places) / np.exp(spread + spread_slope * places)
    near = np.exp(-(1 / tail + 1) / 2 * np.log1p(tail * z**2)) + 1e-300
    others = np.array([np.exp(-_EXTREME * scores), np.exp(_EXTREME * scores), sizes == sizes.max()])
    return (near / (near @ sizes)[:, None] + odds / (others @ sizes) @ others) / (1 + sum(odds))
