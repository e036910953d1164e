"""Error bars from leave-one-out errors: for the expected loss, and for single predictions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

_TAIL = 0.05
_BRIER_OF_A_MISS = 1.0
_WORST_BRIER = 2.0


@dataclass(frozen=True)
class Estimate:
    """A figure with its 90% interval."""

    value: float
    low: float
    high: float


def expected_squared_error(losses: Floats, groups: Codes | None = None, weights: Floats | None = None) -> Estimate:
    """The mean loss. The interval is never narrower than Gaussian errors would make it."""
    estimate, freedom = _skewed_mean(losses, float(losses.max()), groups, weights), _freedom(len(losses))
    low, high = estimate.value * freedom / stats.chi2.ppf([1 - _TAIL, _TAIL], freedom)
    return Estimate(estimate.value, min(estimate.low, float(low)), max(estimate.high, float(high)))


def expected_brier_score(losses: Floats, groups: Codes | None = None, weights: Floats | None = None) -> Estimate:
    """The mean loss. The interval allows for mistakes even when every scored row was right."""
    estimate = _skewed_mean(losses, _BRIER_OF_A_MISS, groups, weights)
    return Estimate(estimate.value, estimate.low, min(estimate.high, _WORST_BRIER))


def _skewed_mean(losses: Floats, unseen: float, groups: Codes | None, weights: Floats | None) -> Estimate:
    """A gamma interval whose upper end counts one more large loss, since small samples tend to miss those.

    Only whole groups are independent, so the variance comes from their totals, and the extra loss is a group's.
    """
    shares = np.full(len(losses), 1 / len(losses)) if weights is None else weights / weights.sum()
    mean = float(shares @ losses)
    unit = max(mean, unseen)
    if unit == 0:
        return Estimate(0.0, 0.0, 0.0)
    codes = np.arange(len(losses)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes, totals = np.bincount(codes, shares), np.bincount(codes, shares * losses / unit)
    departures, count = totals - sizes * mean / unit, len(sizes)
    variance = float(departures @ departures * count / (count - 1) if count > 1 else totals[0] ** 2)
    extra = max(unseen / unit * float(shares @ shares), float(totals.max()) * (groups is not None))
    low = _gamma_quantile(_TAIL, mean / unit, variance)
    high = _gamma_quantile(1 - _TAIL, mean / unit + extra, variance + extra**2)
    return Estimate(mean, min(low * unit, mean), max(high * unit, mean))


def _gamma_quantile(level: float, mean: float, variance: float) -> float:
    return float(stats.gamma.ppf(level, mean**2 / variance, scale=variance / mean)) if variance > 0 else mean


def interval_half_width(residuals: Floats, coverage: float) -> float:
    """The conformal quantile of the absolute residuals, or Student's t where there are too few to reach it."""
    sizes, rows = np.sort(np.abs(residuals)), len(residuals)
    rank = coverage * (rows + 1)
    if rank <= rows:
        return float(np.interp(rank, np.arange(rows + 1), np.r_[0.0, sizes]))
    return float(max(sizes[-1], stats.t.ppf((1 + coverage) / 2, _freedom(rows)) * np.sqrt(np.mean(sizes**2))))


def _freedom(rows: int) -> int:
    """Leave-one-out residuals share at least an intercept, which costs them one degree of freedom."""
    return max(rows - 1, 1)
