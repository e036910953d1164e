"""Figures from left-out predictions. Every interval is 90%, and counts groups, not rows, as independent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from eigensieve.privacy import FEWEST_SHARING
from eigensieve.report.record import Bin, Histogram, Suspect
from eigensieve.stats.intervals import Codes, Estimate, Floats, Sample, deviations_for

UNKNOWN = Estimate(0.0, 0.0, 1.0)  # a share of no rows
_TAIL = 0.05
_ROWS_PER_BIN, _MOST_BINS = 12, 8
_MOST_SUSPECTS = 20
_SURE, _SUSPECT_ODDS = 0.8, 0.05  # how likely another class must be; and the label, beside its chance in any row
_TYPO_FACTOR, _TYPO_ERRORS = 5.0, 1.5  # times the prediction, and typical errors above it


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

    @property
    def right(self) -> Floats:
        """Whether the most probable class is the label."""
        return self.targets[np.arange(len(self.targets)), self.predicted.argmax(axis=1)]

    @property
    def counted(self) -> "Scored":
        """Without the rows of weight 0."""
        return self if self.weights is None else self.take(np.flatnonzero(self.weights))

    def take(self, rows: NDArray[np.intp]) -> "Scored":
        groups, weights = self.groups, self.weights
        return Scored(
            self.predicted[rows],
            self.targets[rows],
            None if groups is None else groups[rows],
            None if weights is None else weights[rows],
        )


def accuracy(rows: Scored, answers: NDArray[np.intp] | None = None) -> Estimate:
    """Where the rows lack a class, the interval reaches down by the share that the probabilities give to it."""
    answers = rows.predicted.argmax(axis=1) if answers is None else answers
    right = share_of(rows.targets[np.arange(len(answers)), answers], rows)
    unseen = float((rows.shares @ rows.predicted)[~rows.targets.any(axis=0)].sum())
    return replace(right, low=max(right.low - unseen, 0.0))


def share_of(values: NDArray[Any], rows: Scored) -> Estimate:
    """Clopper and Pearson's interval, on as many independent rows as the groups and weights are worth."""
    share, error = _mean(values * 1.0, rows.sample)
    share, count, groups = min(share, 1.0), 1 / float(rows.shares @ rows.shares), rows.sample.groups
    if groups < len(values):
        count = min(share * (1 - share) / error**2, count) if error > 1e-9 else groups
        count = max(
            count * (scipy.stats.norm.isf(_TAIL) / scipy.stats.t.isf(_TAIL, max(groups - 1, 1))) ** 2,
            min(groups, count),
        )
    low = scipy.stats.beta.ppf(_TAIL, share * count, (1 - share) * count + 1) if share > 1e-9 else 0.0
    high = scipy.stats.beta.isf(_TAIL, share * count + 1, (1 - share) * count) if share < 1 - 1e-9 else 1.0
    return Estimate(share, min(float(low), share), max(float(high), share))


def excess_loss(other: Scored, own: Scored) -> Estimate:
    """Each end counts the most extreme row on its side once more, since small samples tend to miss those."""
    other, own = other.counted, own.counted
    excess, error = _mean(differences := other.losses - own.losses, own.sample)
    reach, extremes = error * deviations_for(own.sample.groups), np.r_[0.0, own.shares * differences]
    if len(differences) == 1:  # one row says nothing of the spread
        reach = float(other.losses[0] + own.losses[0])
    return Estimate(excess, excess - reach + float(extremes.min()), excess + reach + float(extremes.max()))


def constant_loss(rows: Scored) -> float | None:
    shares, codes = rows.shares[:, None], rows.sample.codes
    totals = np.zeros((codes.max() + 1, rows.targets.shape[1]))
    np.add.at(totals, codes, shares * rows.targets)
    rest = 1 - np.bincount(codes, rows.shares)[codes, None]
    if rest.min() < 1e-9:
        return None
    return float(rows.shares @ np.square((totals.sum(axis=0) - totals[codes]) / rest - rows.targets).sum(axis=1))


def calibration(rows: Scored, classes: bool) -> tuple[Bin, ...]:
    if len(rows.targets) < 2 * FEWEST_SHARING:
        return ()
    order = np.argsort(rows.predicted.max(axis=1), kind="stable")
    parts = map(rows.take, np.array_split(order, np.clip(len(order) // _ROWS_PER_BIN, 2, _MOST_BINS)))
    return tuple(
        Bin(
            len(part.targets),
            float(part.shares @ part.predicted.max(axis=1)),
            share_of(part.right, part) if classes else mean_of(part.targets[:, 0], part.sample),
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
    """The most surprising first. Long tails and rare classes surprise too, so it takes more than a large loss."""
    if len(numbers) < 2 * FEWEST_SHARING:
        return ()
    if classes is None:
        labels, predicted = rows.targets[:, 0], rows.predicted[:, 0]
        typical = np.median(np.abs(labels - predicted)) / scipy.stats.norm.ppf(0.75)
        if typical <= 1e-9 * np.abs(labels[~discounted]).max(initial=0):
            return ()
        surprises = (labels - predicted) / typical
        has_a_digit_too_many = (labels > _TYPO_FACTOR * predicted) & (surprises > _TYPO_ERRORS) & (labels.min() >= 0)
        order, doubted = np.argsort(-np.abs(surprises), kind="stable"), discounted | has_a_digit_too_many
    else:
        surprises, usual = rows.predicted.max(axis=1), rows.predicted.mean(axis=0) + 1e-300
        odds = (rows.predicted / usual * rows.targets).sum(axis=1)
        order, doubted = np.argsort(odds, kind="stable"), (surprises >= _SURE) & (odds < _SUSPECT_ODDS)
    return tuple(
        Suspect(
            int(numbers[row]),
            round(float(surprises[row]), 3),
            None if classes is None else classes[rows.predicted[row].argmax()],
        )
        for row in order[doubted[order]][:_MOST_SUSPECTS]
    )


def _mean(values: Floats, sample: Sample) -> tuple[float, float]:
    """With its standard error."""
    size = float(np.abs(values).max()) or 1.0
    return sample.mean(values), size * sample.variance_of_mean(values / size) ** 0.5 if sample.groups > 1 else 0.0


def mean_of(values: Floats, sample: Sample) -> Estimate:
    mean, error = _mean(values, sample)
    reach = error * float(scipy.stats.t.isf(_TAIL, max(sample.groups - 1, 1)))
    return Estimate(mean, mean - reach, mean + reach)
