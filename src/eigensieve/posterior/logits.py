"""The posterior for a classifier whose kernel keeps all its logits, weighted by how well each setting predicts.

Evidence is a poor guide here: on a confident network it keeps too much of the old logits. So each setting of a short
list gets its most probable logits, under the loss's full Hessian, and a weight from their leave-one-out loss.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.objective.objective import Objective
from eigensieve.posterior.conditioning import diagonal_blocks
from eigensieve.posterior.posterior import Posterior
from eigensieve.posterior.prior import nuisance_kernels

# (scale of the network's logits, variance of the shift), from no shift to nearly starting again.
_SETTINGS = ((1, 0.01), (1.5, 0.3), (0.6, 0.3), (1, 1), (0.3, 2), (1, 6), (0.6, 6), (0.5, 30), (0.2, 30), (0.2, 100))
_NO_SHIFT_LOG_ODDS = 1.5
_INTERCEPT_SHARE = 0.1
_LEAST_INTERCEPT_VARIANCE = 0.5  # times the variance up to 1: a change of class shares alone must be within reach
_LEAST_CURVATURE = 1e-6
_NEWTON_STEPS = 50
_SETTLED = 1e-2  # nats


@dataclass(frozen=True)
class LogitFit:
    duals: Tensor  # (rows, outputs): the logits are mean + covariance @ duals
    left_out: Tensor  # (rows, outputs), after one Newton step away from the row


def infer_logits(base: Tensor, kernels: Tensor, targets: Tensor, objective: Objective) -> Posterior:
    """`kernels` run over rows * outputs. The duals are for each of them and then for the intercept."""
    intercept = nuisance_kernels(kernels[0], len(base), None)[0]
    scales, variances, fits = [], [], []
    for index, kernel in enumerate(kernels):
        duals = torch.zeros_like(base)
        for scale, variance in _SETTINGS:
            on_intercept = max(_INTERCEPT_SHARE * variance, _LEAST_INTERCEPT_VARIANCE * min(variance, 1))
            fits.append(
                fit_logits(scale * base, variance * kernel + on_intercept * intercept, targets, objective, duals / 2)
            )
            duals = fits[-1].duals
            scales.append(scale)
            variances.append([variance * (each == index) for each in range(len(kernels))] + [on_intercept])

    left_out, duals = torch.stack([fit.left_out for fit in fits]), torch.stack([fit.duals.view(-1, 1) for fit in fits])
    losses = objective.loss(left_out, targets)
    log_weights = -losses.sum(1)
    log_weights[:: len(_SETTINGS)] += _NO_SHIFT_LOG_ODDS
    weights, without_row = log_weights.softmax(0), (log_weights[:, None] + losses).softmax(0)
    return Posterior(
        base_scale=weights @ base.new_tensor(scales),
        scales=base.new_zeros(1),
        duals=torch.tensordot((weights[:, None] * base.new_tensor(variances)).T, duals, dims=1),
        left_out=(without_row[..., None] * left_out).sum(0),
        hypotheses=weights,
    )


def fit_logits(mean: Tensor, covariance: Tensor, targets: Tensor, objective: Objective, duals: Tensor) -> LogitFit:
    """The most probable logits under a Gaussian prior, by Newton's method from `duals`."""
    slots = torch.arange(mean.numel(), device=mean.device).view(mean.shape)
    least = _LEAST_CURVATURE * torch.eye(mean.shape[1]).to(mean)

    def moved(duals: Tensor) -> Tensor:
        return (covariance @ duals.flatten()).view(mean.shape)

    def penalised(duals: Tensor) -> float:
        change = moved(duals)
        return float(objective.loss(mean + change, targets).sum() + (duals * change).sum() / 2)

    for _ in range(_NEWTON_STEPS):
        logits = mean + moved(duals)
        noise = torch.linalg.inv(objective.hessian(logits) + least)
        observed = logits - _times(noise, objective.gradient(logits, targets))
        system = covariance.clone()
        system[slots[:, :, None], slots[:, None, :]] += noise
        factor = torch.linalg.cholesky(system)
        newton = torch.cholesky_solve((observed - mean).view(-1, 1), factor).view(mean.shape)

        before, size = penalised(duals), 1.0
        while (after := penalised(duals.lerp(newton, size))) > before and size > 1e-6:
            size /= 2
        duals = duals.lerp(newton, size)
        if before - after < _SETTLED and (size == 1 or size <= 1e-6):
            break
    spread = torch.linalg.inv(diagonal_blocks(torch.cholesky_inverse(factor), slots))
    return LogitFit(duals, observed - _times(spread, newton))


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None]).squeeze(-1)
