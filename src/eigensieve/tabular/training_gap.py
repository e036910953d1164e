"""The training fit's own generalization gap, by the formulas of `generalization_gap` and on held-out rows."""

import torch
from torch import Tensor

from eigensieve.gap import per_row
from eigensieve.gap.matched_ridge import match_modes
from eigensieve.labelled import Encoded
from eigensieve.objective.likelihoods import Likelihood, at_outputs
from eigensieve.report.record import TrainingGap
from eigensieve.tabular.training_fit import TrainingFit


def training_gap(fit: TrainingFit, seen: Encoded) -> TrainingGap:
    """`seen` is a sample of the rows that the warm-up trained on."""
    likelihood, features = fit.likelihood, fit.features(seen.x)
    outputs = fit.network.outputs(seen.x) + features @ fit.ridge.coefficients
    density = at_outputs(likelihood, outputs, seen.y, seen.weights)
    variance = features.square() @ (1 / (fit.modes.eigenvalues + _matched_ridge(fit)))

    # The outputs share a kernel and a curvature, so each is a problem of size 1 by 1.
    spread, gradient = variance[:, None, None, None], -density.gradient[..., None]
    hessian = density.curvature[..., None, None]
    left_out = per_row.left_out_outputs(outputs[..., None], spread, gradient, hessian)[..., 0]
    noise = fit.error if likelihood.is_gaussian else 1.0
    free_share = likelihood.free_outputs(outputs.shape[1]) / outputs.shape[1]
    nats = per_row.functional_variance(spread, gradient, hessian * free_share**0.5, max(noise, 1e-100)).sum(1)

    training_loss = _mean_loss(likelihood, outputs, seen.y, seen.weights)
    return TrainingGap(
        training_loss=training_loss,
        functional_variance=float(nats.mean()) * (2 * noise if likelihood.is_gaussian else 1),
        leave_one_out=_mean_loss(likelihood, left_out, seen.y, seen.weights) - training_loss,
        held_out=_mean_loss(likelihood, fit.ridge.left_out, fit.scored.targets, fit.scored.weights) - training_loss,
    )


def _matched_ridge(fit: TrainingFit) -> float:
    """The warm-up stops early, so its strength is read from how much of each mode the fit has learned."""
    seen = fit.modes.eigenvalues > 0
    eigenvalues = fit.modes.eigenvalues[seen, None]
    fitted = eigenvalues.sqrt() * fit.in_modes(fit.fold)[seen]
    unfitted = (fit.modes.pull[seen] - eigenvalues * fit.ridge.coefficients[seen]) / eigenvalues.sqrt()
    return match_modes(eigenvalues.expand_as(fitted).flatten(), fitted.flatten(), (fitted + unfitted).flatten()).ridge


def _mean_loss(likelihood: Likelihood, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> float:
    losses = -at_outputs(likelihood, outputs, targets).value * (2 if likelihood.is_gaussian else 1)
    weights = torch.ones_like(losses) if weights is None else weights
    return float(losses @ weights / weights.sum())
