"""What is believed about the shift before the trusted rows are seen.

The settings come in this order: a scale per trend, then the log variances of each shape kernel, of an intercept, of
the noise and, with groups, of an effect that a group's rows share. The residuals on the trusted rows only set the
unit: each belief spans several decades.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.objective.objective import Objective
from eigensieve.posterior.posterior import Hypothesis, Shift

_NO_SHIFT_PROBABILITY = 0.3

Normal = tuple[float, float]
"""A mean and a standard deviation."""


@dataclass(frozen=True)
class _Levels:
    """Typical log variances."""

    shape: float
    intercept: float
    noise: float
    quiet: float  # of an effect that matters as much as the training noise
    usual_noise: float


def nuisance_kernels(like: Tensor, rows: int, groups: Tensor | None) -> Tensor:
    """The kernels of the intercept, the noise and the groups' effects, over the slots of the kernel `like`."""
    by_row = [torch.ones(rows, rows), torch.eye(rows)] + ([] if groups is None else [groups[:, None] == groups])
    return torch.stack([torch.kron(each.to(like), torch.eye(len(like) // rows).to(like)) for each in by_row])


def shifted_or_not(shift: Shift, targets: Tensor, objective: Objective, training_error: float) -> list[Hypothesis]:
    """Either the trusted rows come from the training distribution, or they do not.

    The trends are the fit itself and then, if there are more, the ways to the nearest linear fit and to the
    plain network. The first shape is the open modes.
    """
    levels, trends = _levels(targets - shift.base, objective, training_error), len(shift.trends)
    shifted = _hypothesis(
        shift,
        1 - _NO_SHIFT_PROBABILITY,
        scales=[(0.0, 0.45 if objective.has_noise else 0.3), (0.2, 0.3), (0.45, 0.4)][:trends],
        shapes=[(levels.shape, 1.5)] * _shapes(shift),
        nuisances=[(levels.intercept, 1.0), (levels.noise, 1.2)],
    )
    unshifted = _hypothesis(
        shift,
        _NO_SHIFT_PROBABILITY,
        scales=[(0.0, 0.03), (0.0, 0.03), (0.1, 0.15)][:trends],
        shapes=[(levels.quiet - 3, 0.5)] + [(levels.quiet - 7, 0.5)] * (_shapes(shift) - 1),
        nuisances=[(levels.quiet - 6, 0.5), (levels.usual_noise, 0.5)],
    )
    return [shifted, unshifted]


def from_scratch(shift: Shift, targets: Tensor, objective: Objective, training_error: float) -> list[Hypothesis]:
    """For the trusted rows alone, where the shapes must carry the whole signal."""
    levels = _levels(targets - shift.base, objective, training_error)
    nuisances = [(levels.intercept + 1, 1.0), (levels.noise, 1.5)]
    return [_hypothesis(shift, 1.0, [], [(levels.shape + 2, 1.5)] * _shapes(shift), nuisances)]


def on_indicators(shift: Shift, lead: float) -> list[Hypothesis]:
    """For least squares on one-hot labels, where the trends are logits whose top class leads the mean by `lead`."""
    level, slope = -math.log(shift.base.shape[1]), 0.5 / max(lead, 1.0)
    scales = [(0.5 * slope, 0.5 * slope), (0.1 * slope, 0.15 * slope)]
    shapes = [(level - 2, 1.5)] * _shapes(shift)
    return [_hypothesis(shift, 1.0, scales[: len(shift.trends)], shapes, [(level - 2, 1.0), (level - 1.5, 1.0)])]


def _levels(residuals: Tensor, objective: Objective, training_error: float) -> _Levels:
    if not objective.has_noise:
        return _Levels(shape=-2.0, intercept=-1.0, noise=-4.0, quiet=0.0, usual_noise=-4.0)
    offset = float(residuals.mean(0).square().mean())
    usual = training_error + 1e-12 * (offset + float(residuals.square().mean())) + 1e-100
    scatter = (float((residuals - residuals.mean(0)).square().mean(1).sum()) + usual) / len(residuals)
    return _Levels(
        shape=math.log(scatter) - 2.2,
        intercept=math.log(offset + scatter / 4),
        noise=math.log(0.7 * math.sqrt(usual * scatter)),
        quiet=math.log(usual),
        usual_noise=math.log(usual),
    )


def _shapes(shift: Shift) -> int:
    return len(shift.kernels) - (2 if shift.groups is None else 3)


def _hypothesis(
    shift: Shift, probability: float, scales: Sequence[Normal], shapes: Sequence[Normal], nuisances: Sequence[Normal]
) -> Hypothesis:
    if shift.groups is not None:
        nuisances = [*nuisances, (max(nuisances[1][0] - 1, shapes[0][0]), 1.5)]
    centre, deviations = shift.base.new_tensor([*scales, *shapes, *nuisances]).T
    # A large shift tends to be large in every shape at once.
    together = shift.base.new_tensor([0.0] * len(scales) + [1.0] * len(shapes) + [0.0] * len(nuisances))
    covariance = torch.diag(deviations.square()) + torch.outer(together, together)
    return Hypothesis(probability, centre, torch.linalg.cholesky(covariance))
