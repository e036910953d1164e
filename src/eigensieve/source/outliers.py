"""Labels far from all others. They may be typos, or rare and real, as a few large claims are.

Either way they would distort the fit, so it is made without them. Where the training and the trusted rows both have
outliers of one size, those are taken as real, and their mean is added to every prediction.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import Floats
from eigensieve.stats.tails import TRAINING_WORTH

_ALIKE = 3.0  # the largest factor between two residuals of one size
_MOST_SIZES = 20


@dataclass(frozen=True)
class Outliers:
    """Of the training rows. Residuals are in the label's standard units."""

    rows: tuple[int, ...] = ()  # counted from 1
    sizes: tuple[float, ...] = ()  # each the mean of some residuals of one size
    shares: tuple[float, ...] = ()  # of all training rows, for each size

    @classmethod
    def of(cls, rows: NDArray[np.int64], residuals: Floats, shares: Floats) -> Self:
        """An outlier that few others are like stays a mistake, whatever the trusted rows show."""
        sizes, totals = [], []
        for sign in (-1, 1):
            order = np.flatnonzero(sign * residuals > 0)
            own = np.abs(residuals[order := order[np.abs(residuals[order]).argsort()]])
            order = order[own.searchsorted(own * _ALIKE) - own.searchsorted(own / _ALIKE) >= FEWEST_SHARING]
            count = min(len(order) // FEWEST_SHARING, _MOST_SIZES)
            for block in np.array_split(order, count) if count else []:
                sizes.append(float(residuals[block].mean()))
                totals.append(float(shares[block].sum()))
        return cls(tuple(rows.tolist()), tuple(sizes), tuple(totals))

    def shown_by(self, residuals: Floats, are_outliers: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], float, Floats]:
        """Which trusted outliers are real; what they add to the mean; and that for each row, had it been left out."""
        sizes, shares = np.array(self.sizes), np.array(self.shares)
        ratios = residuals[:, None] / sizes
        are_real = are_outliers & ((ratios > 1 / _ALIKE) & (ratios < _ALIKE)).any(1)
        added, without_row = 0.0, np.zeros(len(residuals))
        for sign in (-1, 1):
            if (own := are_real & (sign * residuals > 0)).any():
                # The training rows know the size best. How often it occurs here is for the trusted rows to say.
                share, size = shares[sign * sizes > 0].sum(), np.average(sizes, weights=shares * (sign * sizes > 0))
                count, rows = own.sum() + TRAINING_WORTH * share, len(residuals) + TRAINING_WORTH
                added += float(size * count / rows)
                without_row += size * (count - own) / (rows - 1)
        return are_real, added, without_row
