"""With three classes or more, the softmax posterior is stacked with least squares on the one-hot labels.

All classes share one kernel, so the softmax posterior gives a row one curvature for all its logits. That costs it
most where a shift is large, and there least squares, which is exact under a shared kernel, does better.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from eigensieve.objective.objective import Objective, SquaredError
from eigensieve.posterior.posterior import Hypothesis, Posterior, Shift, infer
from eigensieve.posterior.prior import on_indicators

_LOGITS_PER_INDICATOR = 7.0  # a fitted indicator of 1 stands for about this much of a lead in logits
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of least squares
_SHARPNESS_SPREAD = 0.3  # of the log of a factor on all the logits


def infer_stacked(
    shift: Shift, hypotheses: Sequence[Hypothesis], targets: Tensor, objective: Objective, generator: torch.Generator
) -> Posterior:
    """Any hypothesis after the first says that nothing shifted, and keeps its share of the result unstacked."""
    own = infer(shift, hypotheses, targets, objective, generator)
    if objective.has_noise or targets.shape[1] <= 2:
        return own
    centred = replace(shift, base=torch.zeros_like(shift.base), trends=shift.trends - shift.trends.mean(-1, True))
    beliefs = on_indicators(centred, lead=float((shift.base.amax(1) - shift.base.mean(1)).mean()))
    squares = infer(centred, beliefs, targets - 1 / targets.shape[1], SquaredError(), generator)

    mixes, log_prior = _mixes(own.hypotheses[0])
    log_densities = torch.stack(
        [((a * own.left_out + b * squares.left_out).log_softmax(1) * targets).sum(1) for a, b in mixes]
    )
    log_weights = log_prior + log_densities.sum(1)
    on_own, on_squares = log_weights.softmax(0) @ mixes
    without_row = (log_weights[:, None] - _by_group(log_densities, shift.groups)).softmax(0).T @ mixes
    return Posterior(
        base_scale=on_own * own.base_scale,
        scales=on_own * own.scales + on_squares * squares.scales,
        duals=on_own * own.duals + on_squares * squares.duals,
        left_out=without_row[:, :1] * own.left_out + without_row[:, 1:] * squares.left_out,
        hypotheses=own.hypotheses,
    )


def _mixes(shifted: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs of factors on the two fits, and their log prior. The first pair is the softmax posterior as it is."""
    share, z = torch.cartesian_prod(shifted.new_tensor(_SHARES), torch.linspace(-2.4, 2.4, 9).to(shifted)).T
    mixes = torch.stack([1 - share, _LOGITS_PER_INDICATOR * share], dim=1) * (_SHARPNESS_SPREAD * z).exp()[:, None]
    prior = torch.cat([(1 - shifted).clamp(min=0)[None], shifted * (-z.square() / 2).softmax(0)])
    return torch.cat([mixes.new_tensor([[1.0, 0.0]]), mixes]), prior.log()


def _by_group(log_densities: Tensor, groups: Tensor | None) -> Tensor:
    """Each row's entry becomes its group's total."""
    if groups is None:
        return log_densities
    codes = groups.unique(return_inverse=True)[1]
    return torch.zeros_like(log_densities).index_add_(1, codes, log_densities)[:, codes]
