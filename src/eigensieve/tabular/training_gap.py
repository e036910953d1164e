"""The training fit's own generalization gap, by the formulas of `generalization_gap` and on held-out rows."""

from torch import Tensor

from eigensieve.gap import per_row
from eigensieve.gap.matched_ridge import match_modes
from eigensieve.labelled import Encoded
from eigensieve.objective.objective import Objective, weighted_mean
from eigensieve.report.record import TrainingGap
from eigensieve.tabular.training_fit import TrainingFit


def training_gap(fit: TrainingFit, seen: Encoded) -> TrainingGap:
    """`seen` is a sample of the rows that the warm-up trained on."""
    objective, features = fit.objective, fit.features(seen.x)
    outputs = fit.network.outputs(seen.x) + features @ fit.ridge.coefficients
    density = objective.log_density(outputs, seen.y, seen.weights)
    variance = features.square() @ (1 / (fit.modes.eigenvalues + _matched_ridge(fit)))

    # The outputs share a kernel and a curvature, so each is a problem of size 1 by 1.
    spread, gradient = variance[:, None, None, None], -density.gradient[..., None]
    hessian = density.curvature[..., None, None]
    left_out = per_row.left_out_outputs(outputs[..., None], spread, gradient, hessian)[..., 0]
    noise = fit.error if objective.has_noise else 1.0
    free_share = objective.free_outputs(outputs.shape[1]) / outputs.shape[1]
    nats = per_row.functional_variance(spread, gradient, hessian * free_share**0.5, max(noise, 1e-100)).sum(1)

    training_loss = _mean_loss(objective, outputs, seen.y, seen.weights)
    return TrainingGap(
        training_loss=training_loss,
        functional_variance=float(nats.mean()) * objective.nat * noise,
        leave_one_out=_mean_loss(objective, left_out, seen.y, seen.weights) - training_loss,
        held_out=_mean_loss(objective, fit.ridge.left_out, fit.scored.targets, fit.scored.weights) - training_loss,
    )


def _matched_ridge(fit: TrainingFit) -> float:
    """The warm-up stops early, so its strength is read from how much of each mode the fit has learned."""
    seen = fit.modes.eigenvalues > 0
    eigenvalues = fit.modes.eigenvalues[seen, None]
    fitted = eigenvalues.sqrt() * fit.in_modes(fit.fold)[seen]
    unfitted = (fit.modes.pull[seen] - eigenvalues * fit.ridge.coefficients[seen]) / eigenvalues.sqrt()
    return match_modes(eigenvalues.expand_as(fitted).flatten(), fitted.flatten(), (fitted + unfitted).flatten()).ridge


def _mean_loss(objective: Objective, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> float:
    return weighted_mean(objective.loss(outputs, targets), weights)
