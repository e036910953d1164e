"""Figures from left-out predictions. Every interval is 90%, and counts groups, not rows, as independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from eigensieve.posterior.intervals import Codes, Estimate, Floats, Sample
from eigensieve.report.record import Bin, Histogram, Suspect

FEWEST_SUMMARISED = 5  # a mean of fewer rows would come close to giving them away
_TAIL = 0.05
_ROWS_PER_BIN, _MOST_BINS = 12, 8
_MOST_SUSPECTS = 20
_SURE, _SUSPECT_ODDS = 0.8, 10  # how likely another class must be, and how much likelier than the label


@dataclass(frozen=True)
class Scored:
    """Left-out predictions beside their labels: one column in the label's units, or one per class."""

    predicted: Floats
    targets: Floats
    groups: Codes | None = None
    weights: Floats | None = None

    @property
    def losses(self) -> Floats:
        return np.square(self.predicted - self.targets).sum(axis=1)

    @cached_property
    def sample(self) -> Sample:
        return Sample(len(self.targets), self.groups, self.weights)

    @property
    def shares(self) -> Floats:
        return self.sample.shares

    def take(self, rows: NDArray[np.intp]) -> "Scored":
        groups, weights = self.groups, self.weights
        return Scored(
            self.predicted[rows],
            self.targets[rows],
            None if groups is None else groups[rows],
            None if weights is None else weights[rows],
        )


def accuracy(rows: Scored) -> Estimate:
    """A Jeffreys interval, on as many independent rows as the groups and weights are worth."""
    right = rows.targets[np.arange(len(rows.targets)), rows.predicted.argmax(axis=1)]
    share, error, groups = _mean(right, rows)
    share, most = min(share, 1.0), 1 / float(rows.shares @ rows.shares)
    count = most if rows.groups is None else min(share * (1 - share) / error**2, most) if error > 1e-9 else groups
    low, high = stats.beta.ppf([_TAIL, 1 - _TAIL], share * count + 0.5, (1 - share) * count + 0.5)
    return Estimate(share, min(float(low), share), max(float(high), share))


def excess_loss(other: Scored, own: Scored) -> Estimate:
    excess = _interval(other.losses - own.losses, own)
    if len(own.targets) > 1:
        return excess
    reach = float(other.losses[0] + own.losses[0])  # one row says nothing of the spread
    return Estimate(excess.value, excess.value - reach, excess.value + reach)


def constant_loss(rows: Scored) -> float | None:
    shares, codes = rows.shares[:, None], rows.sample.codes
    totals = np.zeros((codes.max() + 1, rows.targets.shape[1]))
    np.add.at(totals, codes, shares * rows.targets)
    rest = 1 - np.bincount(codes, rows.shares)[codes, None]
    if rest.min() < 1e-9:
        return None
    return float(rows.shares @ np.square((totals.sum(axis=0) - totals[codes]) / rest - rows.targets).sum(axis=1))


def calibration(rows: Scored, classes: bool) -> tuple[Bin, ...]:
    if len(rows.targets) < 2 * FEWEST_SUMMARISED:
        return ()
    order = np.argsort(rows.predicted.max(axis=1), kind="stable")
    parts = map(rows.take, np.array_split(order, np.clip(len(order) // _ROWS_PER_BIN, 2, _MOST_BINS)))
    return tuple(
        Bin(
            len(part.targets),
            float(part.shares @ part.predicted.max(axis=1)),
            accuracy(part) if classes else _interval(part.targets[:, 0], part),
        )
        for part in parts
    )


def residual_histogram(rows: Scored) -> Histogram:
    residuals = (rows.targets - rows.predicted)[:, 0]
    reach, bins = float(np.abs(residuals).max()) or 1.0, min(2 * int(len(residuals) ** 0.5 * 0.8) + 1, 41)
    counts, edges = np.histogram(residuals / reach, bins, range=(-1, 1))
    return Histogram(tuple((edges * reach).tolist()), tuple(counts.tolist()))


def suspects(
    rows: Scored, numbers: NDArray[np.int64], classes: Sequence[str] | None, discounted: NDArray[np.bool_]
) -> tuple[Suspect, ...]:
    """The most surprising first, and any that the fit discounted. Under Gaussian errors, one table in ten has one."""
    if len(numbers) < 2 * FEWEST_SUMMARISED:
        return ()
    if classes is None:
        residuals = (rows.targets - rows.predicted)[:, 0]
        typical = np.median(np.abs(residuals)) / stats.norm.ppf(0.75)
        if typical <= 1e-9 * np.abs(rows.targets[~discounted]).max(initial=0):
            return ()
        surprises = residuals / typical
        # The median makes use of about 37% of the rows' information about the spread.
        strength = np.abs(surprises) / stats.t.isf(_TAIL / len(numbers), 0.37 * len(numbers) + 2)
    else:
        surprises = rows.predicted.max(axis=1)
        strength = (
            surprises * (surprises >= _SURE) / (_SUSPECT_ODDS * (rows.predicted * rows.targets).sum(axis=1) + 1e-300)
        )
    strength = np.where(discounted, strength + 1, strength)
    return tuple(
        Suspect(
            int(numbers[row]),
            round(float(surprises[row]), 3),
            None if classes is None else classes[rows.predicted[row].argmax()],
        )
        for row in np.argsort(-strength, kind="stable")[:_MOST_SUSPECTS]
        if strength[row] > 1
    )


def _mean(values: Floats, rows: Scored) -> tuple[float, float, int]:
    """The mean, its standard error, and the number of groups."""
    sample, size = rows.sample, float(np.abs(values).max()) or 1.0
    error = size * sample.variance_of_mean(values / size) ** 0.5 if sample.groups > 1 else 0.0
    return sample.mean(values), error, sample.groups


def _interval(values: Floats, rows: Scored) -> Estimate:
    mean, error, groups = _mean(values, rows)
    reach = error * float(stats.t.isf(_TAIL, max(groups - 1, 1)))
    return Estimate(mean, mean - reach, mean + reach)
