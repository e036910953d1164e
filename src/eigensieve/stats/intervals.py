"""Error bars from leave-one-out errors: for the expected loss, and for single predictions."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from eigensieve.phrases import number

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

_TAIL = 0.05
_UNSEEN_MISSES = 3.0  # with no miss in n rows, a rate of 3 / n is still plausible
_MISCALIBRATION = 0.35  # how far, as a share, the loss that a classifier foresees tends to be from its true loss
_DEVIATIONS = 2.0  # not the normal's 1.64, because left-out errors share their training rows
_WORST_BRIER = 2.0
_RESAMPLES, _MOST_RESAMPLED = 2000, 500
_LEAST_SHARE_SEEN = 1e-3  # keeps the upper end finite where nearly all losses are zero


@dataclass(frozen=True)
class Estimate:
    """A figure with its 90% interval.

    Attributes
    ----------
    value : float
        The best estimate.
    low : float
        The interval's lower end.
    high : float
        Its upper end.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{number(self.value)} (90% interval {number(self.low)} to {number(self.high)})"


@dataclass(frozen=True)
class TrainingGap:
    """How far the training loss understates that on new training rows: in squared error, or nats for classes.

    Attributes
    ----------
    training_loss : float
        Of the model before any trusted row.
    functional_variance : float
        An approximation of the gap, from up to 1,000 rows that the networks were trained on.
    leave_one_out : float
        Another approximation. Both are far too small for a network that memorises its rows.
    held_out : float
        The gap as measured, on the rows that were held out of training.
    """

    training_loss: float
    functional_variance: float
    leave_one_out: float
    held_out: float


def allowing_for_tails(estimate: Estimate, losses: Floats, training_losses: Floats) -> Estimate:
    """Widened for what so few `losses` may have missed, and for any of them that `estimate` discounted.

    Samples of as many training losses show how far the mean of such a sample strays from the true one.
    """
    if not training_losses.any():
        return estimate
    rows, relative = min(len(losses), _MOST_RESAMPLED), training_losses / training_losses.mean()
    means = np.random.default_rng(0).choice(relative, (_RESAMPLES, rows)).mean(1)
    short = max(float(np.quantile(means, _TAIL)) ** ((rows / len(losses)) ** 0.5), _LEAST_SHARE_SEEN)
    return replace(estimate, high=max(estimate.high, estimate.value / short, float(losses.mean())))


def expected_squared_error(
    losses: Floats, groups: Codes | None = None, weights: Floats | None = None, errors: Floats | None = None
) -> Estimate:
    """The mean loss. The interval is never narrower than Gaussian errors would make it.

    The (rows, outputs) `errors` show how much of it whole groups share. That part rests on the groups' number alone.
    """
    estimate, freedom = skewed_mean(losses, groups, weights), float(_freedom(rows_worth(losses, groups, weights)))
    rows = Sample(len(losses), groups, weights)
    if errors is not None and rows.groups < len(losses) and estimate.value:
        offsets = sum(rows.totals(each) ** 2 @ (1 / rows.sizes) for each in errors.T / estimate.value**0.5)
        shared = max(float(offsets), 1 / rows.groups)  # so few groups may all be lucky
        freedom = min(freedom, 1 / (shared**2 / _freedom(rows.groups) + (1 - shared) ** 2 / freedom))
    low, high = (
        estimate.value * freedom / scipy.stats.chi2.ppf(scipy.stats.norm.cdf([_DEVIATIONS, -_DEVIATIONS]), freedom)
    )
    return Estimate(estimate.value, min(estimate.low, float(low)), max(estimate.high, float(high)))


def expected_brier_score(
    probabilities: Floats, targets: Floats, groups: Codes | None = None, weights: Floats | None = None
) -> Estimate:
    """The mean loss of (..., rows, classes) probabilities, averaged over any leading dimension.

    A few rows hold few mistakes, so the interval also leans on the loss that the probabilities themselves foresee,
    as far as the two agree. It allows for mistakes even when every scored row was right.
    """
    per_row = (((probabilities - targets) ** 2).sum(-1), (probabilities * (1 - probabilities)).sum(-1))
    losses, foreseen = (each.reshape(-1, targets.shape[-2]).mean(0) for each in per_row)
    rows = Sample(len(losses), groups, weights)
    mean, expected = rows.mean(losses), rows.mean(foreseen)

    unseen = 0.5 / rows.independent**2
    noise = rows.variance_of_mean(losses - foreseen) + unseen
    bias = max((_MISCALIBRATION * max(mean, expected)) ** 2, (mean - expected) ** 2 - noise, 1e-100)
    trust = bias / (bias + noise)
    blend = foreseen + trust * (losses - foreseen)
    centre = max(rows.mean(blend), 1e-100)
    variance = rows.variance_of_mean(blend) + trust**2 * unseen + (1 - trust) ** 2 * bias
    spread = np.sqrt(np.log1p(variance / centre**2))
    deviations = _DEVIATIONS if groups is None else deviations_for(rows.groups)
    low, high = centre * np.exp(spread**2 / 2 + deviations * spread * np.array([-1, 1]))
    return Estimate(
        mean, min(float(low), mean), min(max(float(high), mean, _UNSEEN_MISSES / rows.independent), _WORST_BRIER)
    )


class Sample:
    """Means over weighted rows, of which only whole groups are independent."""

    def __init__(self, count: int, groups: Codes | None, weights: Floats | None) -> None:
        self.shares = np.full(count, 1 / count) if weights is None else weights / weights.sum()
        self.codes = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.sizes = np.bincount(self.codes, self.shares)
        self.groups = len(self.sizes)
        self.independent = 1 / float(self.sizes @ self.sizes)

    def mean(self, values: Floats) -> float:
        return float(self.shares @ values)

    def totals(self, values: Floats) -> Floats:
        return np.bincount(self.codes, self.shares * values).astype(float)

    def variance_of_mean(self, values: Floats) -> float:
        departures, count = self.totals(values) - self.sizes * self.mean(values), self.groups
        return float(departures @ departures * count / (count - 1)) if count > 1 else self.mean(values) ** 2


def deviations_for(groups: int) -> float:
    """How far an interval reaches, in standard errors that were themselves estimated from so many groups."""
    return max(_DEVIATIONS, float(scipy.stats.t.isf(_TAIL, _freedom(groups))))


def positive_interval(mean: float, error: float, rows: int) -> tuple[float, float]:
    """The 90% gamma interval around a mean of losses, whose standard error was estimated from so many rows."""
    if not mean > 0 or not 0 < error < np.inf:
        return (mean, mean) if error == 0 else (min(mean, 0.0), np.inf)
    variance = (error / mean * scipy.stats.t.isf(_TAIL, _freedom(rows)) / scipy.stats.norm.isf(_TAIL)) ** 2
    low, high = (_gamma_quantile(level, 1.0, variance) for level in (_TAIL, 1 - _TAIL))
    return mean * min(low, 1), mean * max(high, 1 + variance**0.5)


def rows_worth(losses: Floats, groups: Codes | None, weights: Floats | None) -> int:
    """How many independent rows would tell as much: fewer, as far as the losses of a group are alike."""
    relative = losses / max(float(losses.max()), 1e-300)
    apart, grouped = (Sample(len(losses), each, weights).variance_of_mean(relative) for each in (None, groups))
    return round(len(losses) * apart / grouped) if grouped > apart else len(losses)


def skewed_mean(losses: Floats, groups: Codes | None, weights: Floats | None) -> Estimate:
    """A gamma interval whose upper end counts the largest loss once more, since small samples tend to miss those."""
    rows, unit = Sample(len(losses), groups, weights), float(losses.max())
    if unit == 0:
        return Estimate(0.0, 0.0, 0.0)
    mean, variance = rows.mean(losses), rows.variance_of_mean(losses / unit)
    extra = max(float(rows.shares @ rows.shares), float(rows.totals(losses / unit).max()) * (groups is not None))
    low = _gamma_quantile(_TAIL, mean / unit, variance)
    high = _gamma_quantile(1 - _TAIL, mean / unit + extra, variance + extra**2)
    return Estimate(mean, min(low * unit, mean), max(high * unit, mean))


def _gamma_quantile(level: float, mean: float, variance: float) -> float:
    return float(scipy.stats.gamma.ppf(level, mean**2 / variance, scale=variance / mean)) if variance > 0 else mean


def interval_half_width(residuals: Floats, coverage: float) -> float:
    """The conformal quantile of the absolute residuals, or Student's t where there are too few to reach it."""
    sizes, rows = np.sort(np.abs(residuals)), len(residuals)
    rank = coverage * (rows + 1)
    if rank <= rows:
        return float(np.interp(rank, np.arange(rows + 1), np.r_[0.0, sizes]))
    return float(max(sizes[-1], scipy.stats.t.ppf((1 + coverage) / 2, _freedom(rows)) * np.sqrt(np.mean(sizes**2))))


def _freedom(rows: int) -> int:
    """Leave-one-out residuals share at least an intercept, which costs them one degree of freedom."""
    return max(rows - 1, 1)
