"""The training fit's own generalization gap, by the formulas of `generalization_gap` and on held-out rows."""

from torch import Tensor

from eigensieve.gap.matched_ridge import match_ridge
from eigensieve.labelled import Encoded
from eigensieve.modes.leverage import Influence, functional_variance, left_out_outputs
from eigensieve.objective.objective import weighted_mean
from eigensieve.report.record import TrainingGap
from eigensieve.tabular.training_fit import TrainingFit


def training_gap(fit: TrainingFit, seen: Encoded) -> TrainingGap:
    """`seen` is a sample of the rows that the warm-up trained on."""
    objective, modes, features = fit.objective, fit.modes, fit.features(seen.x)
    outputs = fit.network.outputs(seen.x) + features @ fit.ridge.coefficients
    density = objective.log_density(outputs, seen.y, seen.weights)
    # The warm-up stops early, so its strength is read from how much of each mode the fit has learned.
    matched = match_ridge(modes, fit.in_modes(fit.fold), fit.ridge.ridge * fit.ridge.coefficients)
    terms = (Influence(modes, features[:, None]).spread(matched.ridge), -density.gradient, density.curvature[..., None])
    noise = max(fit.error, 1e-100) if objective.has_noise else 1.0
    nats = functional_variance(*terms, noise, objective.free_outputs(outputs.shape[1]))

    def mean_loss(outputs: Tensor, rows: Encoded) -> float:
        return weighted_mean(objective.loss(outputs, rows.y), rows.weights)

    training_loss = mean_loss(outputs, seen)
    return TrainingGap(
        training_loss=training_loss,
        functional_variance=float(nats.mean()) * objective.nat * noise,
        leave_one_out=mean_loss(left_out_outputs(outputs, *terms), seen) - training_loss,
        held_out=mean_loss(fit.ridge.left_out, fit.scored) - training_loss,
    )
