"""Which columns a shift plainly tilts along.

Learning a slope for every column costs a column's worth of noise for each. Where a few columns stand out beyond any
doubt, the rest can stay nearly level.
"""

from statistics import NormalDist

import torch
from torch import Tensor

from eigensieve.posterior.conditioning import group_totals

_FALSE_ALARMS = 0.01  # the chance that noise alone makes any column steep
_MOST_STEEP = 8
_WILD_BEYOND = 3.0  # times the size that three quarters of the residuals stay within


def steepness(columns: Tensor, residuals: Tensor, groups: Tensor | None) -> Tensor:
    """The size of each column's slope in standard errors where it stands out, and 1 for every other column."""
    residuals = residuals - residuals.median()
    reach = _WILD_BEYOND * residuals.abs().quantile(0.75)
    residuals = residuals.clamp(-reach, reach)
    columns, residuals = columns - columns.mean(0), residuals - residuals.mean()
    steep: list[int] = []
    sizes, left = torch.ones_like(columns[0]), residuals
    bar = NormalDist().inv_cdf(1 - _FALSE_ALARMS / (2 * len(sizes)))
    unexplained, is_new = columns, columns.square().sum(0) > 0
    while len(steep) < _MOST_STEEP and (scores := _scores(unexplained, left, groups) * is_new).max() > bar:
        steep.append(int(scores.argmax()))
        direction = unexplained[:, steep[-1]] / unexplained[:, steep[-1]].norm()
        unexplained = unexplained - direction.outer(direction @ unexplained)
        left = left - direction * (direction @ left)
        is_new = unexplained.norm(dim=0) > 1e-6 * columns.norm(dim=0)
    if steep:
        own = columns[:, steep]
        slopes = torch.linalg.solve(own.T @ own, own.T @ residuals)
        noise = left.std() + 1e-6 * residuals.std()
        sizes[steep] = (slopes.abs() * own.norm(dim=0) / noise).clamp(min=1)
    return sizes


def _scores(columns: Tensor, residuals: Tensor, groups: Tensor | None) -> Tensor:
    """Each is at most the root of the number of rows or groups that speak for it, so no few can make a column steep."""
    products = columns.T * residuals
    variances = (products * group_totals(products, groups)).sum(1)
    return (products.sum(1).abs() / variances.sqrt()).nan_to_num(0.0, 0.0, 0.0)
