"""Numeric labels that have nothing to do with their rows, such as another row's.

Labels and predictions are compared by their ranks, so no scale or long tail matters. A right label lies near its
prediction, with a spread and a tail that are fitted too. A wrong one is drawn from all the labels alike.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from eigensieve.stats.intervals import Floats

_BINS, _MOST_ROWS, _FEWEST_ROWS = 40, 1500, 50
_EVIDENCE, _LEAST_SHARE = 6.0, 0.06  # nats; and a share that a long tail could not pass for
# Of a right label's normal score: its mean's level and slope, its log spread's, and one over its degrees of freedom.
_START, _BOUNDS = [0.0, 1.0, -0.7, 0.0, 0.2], [(-2, 2), (0, 4), (-3.5, 1.5), (-0.7, 0.7), (0.02, 0.5)]


@dataclass(frozen=True)
class Unrelated:
    share: float
    evidence: float  # the log likelihood gained by allowing for such labels
    _edges: Floats
    _sizes: Floats  # of the labels' bins
    _predictions: Floats  # in order
    _shape: Floats

    @classmethod
    def of(cls, predicted: Floats, labels: Floats, share: float | None = None) -> Self:
        """The predictions did not see these labels. The share is fitted, unless it is given."""
        edges = np.unique(np.quantile(labels, np.arange(1, _BINS) / _BINS, method="lower"))
        sizes = np.bincount(edges.searchsorted(labels), minlength=len(edges) + 1) + 0.5
        model = cls(0.0, 0.0, edges, sizes / sizes.sum(), np.sort(predicted), np.array(_START))
        if len(labels) < _FEWEST_ROWS:
            return model
        places, bins = model._places(predicted[:_MOST_ROWS]), edges.searchsorted(labels[:_MOST_ROWS])

        def fitted(least: float, most: float) -> scipy.optimize.OptimizeResult:
            def surprise(values: Floats) -> float:
                return -np.log(values[-1] + (1 - values[-1]) * model._ratios(values[:-1], places, bins)).sum()

            start, bounds = [*_START, min(most, max(least, 0.2))], [*_BOUNDS, (least, most)]
            return scipy.optimize.minimize(surprise, start, bounds=bounds, options={"ftol": 1e-5})

        best = fitted(0.0, 0.6) if share is None else fitted(share, share)
        evidence = fitted(0.0, 0.0).fun - best.fun if share is None and best.x[-1] >= _LEAST_SHARE else 0.0
        return cls(float(best.x[-1]), float(evidence), edges, model._sizes, model._predictions, best.x[:-1])

    @property
    def is_clear(self) -> bool:
        return self.evidence > _EVIDENCE

    def probabilities(self, predicted: Floats, labels: Floats) -> Floats:
        """That each label is unrelated to its row."""
        chunks = np.array_split(np.arange(len(labels)), len(labels) // 20_000 + 1)
        places, bins = self._places(predicted), self._edges.searchsorted(labels)
        ratios = np.concatenate([self._ratios(self._shape, places[some], bins[some]) for some in chunks])
        return self.share / (self.share + (1 - self.share) * ratios)

    def _places(self, predicted: Floats) -> Floats:
        ranks = sum(self._predictions.searchsorted(predicted, side) for side in ("left", "right"))  # type: ignore[call-overload]
        return scipy.special.ndtri((ranks + 1) / (2 * len(self._predictions) + 2))

    def _ratios(self, shape: Floats, places: Floats, bins: Floats) -> Floats:
        """The probability of each label's bin if the label is right, over that if it is wrong."""
        level, slope, spread, spread_slope, tail = shape
        scores = scipy.special.ndtri(self._sizes.cumsum() - self._sizes / 2)
        z = (scores - level - slope * places[:, None]) / np.exp(spread + spread_slope * places[:, None])
        tilts = np.exp(-(1 / tail + 1) / 2 * np.log1p(tail * z**2)) + 1e-300
        return tilts[np.arange(len(bins)), bins] / (tilts @ self._sizes)
