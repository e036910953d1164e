"""Numeric labels with heavy tails, of which a few may be mistakes.

A label is either *usual*, with a residual from Student's t, or a mistake that could be anything. The training rows say
how heavy the usual tail is. A row then counts by its chance of being usual.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor

from eigensieve.posterior import beliefs

_FREEDOMS = np.geomspace(*beliefs.TAIL_FREEDOM, 20)
_MEDIAN_S_EFFICIENCY = 0.37  # the share of the rows' information on their spread that a median uses
_FEWEST_ROWS = 8  # to tell a mistake by


@dataclass(frozen=True)
class Tail:
    """Of one output's residuals."""

    size: float  # their median, unsigned
    freedom: float

    @classmethod
    def of(cls, residuals: Tensor, labels: Tensor) -> Self:
        """By two quantiles of the longer side, which a few mistakes hardly move."""
        residuals = residuals[unpiled(labels)]
        sides = [side for side in (residuals[residuals > 0], -residuals[residuals <= 0]) if len(side) >= _FEWEST_ROWS]
        if not sides:
            return cls(math.inf, _FREEDOMS[-1])
        ninth, median = max(tuple(np.quantile(side.cpu().numpy(), [0.9, 0.5]) + 1e-300) for side in sides)
        ratios = scipy.stats.t.ppf(0.95, _FREEDOMS) / scipy.stats.t.ppf(0.75, _FREEDOMS)
        size = max(median, beliefs.LEAST_TAIL_SIZE * usual_range(labels), 1e-100)
        return cls(float(size), float(np.interp(ninth / median, ratios, _FREEDOMS)))

    def log_odds(self, residuals: Tensor, deviations: Tensor | None = None) -> Tensor:
        """That each label is usual. Trusted rows come with predicted `deviations`, and may be noisier than training."""
        sizes, freedom = torch.full_like(residuals, self.size), self.freedom
        if deviations is not None and len(residuals) < _FEWEST_ROWS:
            return torch.full_like(residuals, math.inf)
        if deviations is not None:
            residuals = residuals - residuals.median()  # a mistake drags the others' predictions along
            sizes = sizes.maximum(deviations * (residuals / deviations).abs().median())
            freedom = 1 / (1 / freedom + 1 / (_MEDIAN_S_EFFICIENCY * len(residuals) + 2))
        z = residuals / sizes * float(scipy.stats.t.ppf(0.75, freedom))
        return -(freedom + 1) / 2 * (z.square() / freedom).log1p() - math.log(beliefs.MISTAKE_DENSITY)


def usual_chances(log_odds: Sequence[Tensor]) -> Tensor:
    """From several views of each label, such as on two scales. A plain mistake gets 0, however large it is."""
    chances = torch.stack(list(log_odds)).mean(0).sigmoid()
    return chances.where(chances > beliefs.LEAST_CHANCE, 0).where(chances < 1 - beliefs.DOUBT_IGNORED, 1)


def unpiled(labels: Tensor) -> Tensor:
    """Which rows lack a label that many share, such as no claim. Beside those, every other label would look wild."""
    values, counts = labels.unique(return_counts=True)
    return (labels != values[counts.argmax()]) | (counts.max() < beliefs.PILE_SHARE * len(labels))


def usual_range(labels: Tensor) -> float:
    """Of the middle nine tenths of the labels, and of any pile."""
    kept = unpiled(labels)
    ends = np.quantile(labels[kept].cpu().numpy(), [0.05, 0.95]) if kept.any() else np.empty(0)
    return float(np.ptp([*ends, *labels[~kept][:1].tolist()]))


def level_slope(residuals: Tensor, levels: Tensor, weights: Tensor, belief: tuple[float, float]) -> float:
    """The slope of the log noise variance on the levels, under a normal belief. It goes by sizes, not squares."""
    slopes = belief[0] + belief[1] * (z := torch.linspace(-4, 4, 161).to(levels))
    levels = levels - levels @ weights / weights.sum()
    log_sizes = (weights * residuals.abs() + 1e-100).log() - slopes[:, None] * levels / 2
    return float((-weights.sum() * log_sizes.logsumexp(1) - z.square() / 2).softmax(0) @ slopes)
