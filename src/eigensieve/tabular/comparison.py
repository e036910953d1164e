"""A fit beside others: on rows that it did not see, without the trusted rows, and against simpler fits."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.gap.matched_ridge import match_ridge
from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.modes.leverage import Influence, functional_variance, left_out_outputs
from eigensieve.objective.objective import weighted_mean
from eigensieve.posterior.conditioning import Conditioned, Process, Sites
from eigensieve.posterior.posterior import infer_left_out
from eigensieve.posterior.prior import Prior
from eigensieve.posterior.sampled import Sampled
from eigensieve.posterior.terms import Points
from eigensieve.report.record import TrainingGap
from eigensieve.tabular.fitting import Fitted
from eigensieve.tabular.terms import table_prior
from eigensieve.tabular.training_fit import TrainingFit

_GAP_ROWS = 1000


@dataclass(frozen=True)
class Comparison:
    alternatives: dict[str, Tensor]  # left-out predictions of the trusted rows: "training", "trusted" and "pooled"
    eigenvalues: Tensor
    gains: Tensor  # per mode: the new fit's coefficient over the training fit's
    scale: float  # the slope of the new fit on the training fit, over the trusted rows


def compare(fitted: Fitted) -> Comparison | None:
    """On the leading scale. None without trusted rows."""
    if (trusted := fitted.trusted) is None:
        return None
    updated, lead = fitted.updated, fitted.updated.lead
    fit, fold = fitted.trained.fits[lead], updated.folds[lead]
    mended = updated.posteriors[lead].trusted if updated.posteriors else replace(trusted, y=trusted.y[:, fit.columns])
    trusted = replace(trusted, y=mended.y, weights=mended.weights)
    points = Points(fit, trusted.x, trusted.groups)
    prior = table_prior(replace(fit, fold=Fold()), trusted)
    outputs = (points.under(fit.fold), points.under(fold))
    alone = Prior(prior.learned, [term for term in prior.terms if "alone" in term.beliefs], [Sampled("alone")])
    alternatives = {
        "training": outputs[0],
        "trusted": infer_left_out(alone, trusted, torch.Generator().manual_seed(0)),
        "pooled": _pooled(fit, points, trusted),
    }
    scale = _ratio(*((each - each.mean(0)).flatten() for each in map(fit.objective.centred, outputs)))
    gains = _ratio(fit.coefficients, fit.in_modes(fold))
    on_cpu = {name: fitted.decoded(each).cpu() for name, each in alternatives.items()}
    return Comparison(on_cpu, fit.modes.eigenvalues.cpu(), gains.cpu(), float(scale))


def _pooled(fit: TrainingFit, points: Points, trusted: Encoded) -> Tensor:
    """The ridge fit with each trusted row counted as one more training row.

    Pooled rows would have chosen their own ridge, so this takes the best of a few.
    """
    base, features = points.under(fit.fold), points.features
    density = fit.objective.log_density(base, trusted.y, trusted.weights)
    sites = Sites(base + density.gradient / density.curvature, 1 / density.curvature[..., None])

    def left_out(ridge: float) -> Tensor:
        process = Process(base, features / (fit.modes.eigenvalues + ridge) @ features.T)
        return Conditioned(process, sites).left_out(points.groups)[0]

    fits = map(left_out, sorted({fit.ridge, 0.1, 1.0}))
    return min(fits, key=lambda outputs: fit.objective.mean_squared_error(outputs, trusted.y, trusted.weights))


def _ratio(before: Tensor, after: Tensor) -> Tensor:
    return ((before * after).sum(-1) / before.square().sum(-1)).nan_to_num(1.0, 1.0, 1.0)


def training_gap(fit: TrainingFit, seen: Encoded) -> TrainingGap:
    """`seen` is a sample of the rows that the warm-up trained on."""
    seen = replace(seen, y=seen.y[:, fit.columns]).take(slice(None, None, len(seen) // _GAP_ROWS + 1))
    objective, modes, points = fit.objective, fit.modes, Points(fit, seen.x)
    outputs, features = points.under(fit.fold), points.features
    density = objective.log_density(outputs, seen.y, seen.weights)
    # The warm-up stops early, so its strength is read from how much of each mode the fit has learned.
    step = fit.coefficients - fit.in_modes(Fold(1.0))
    matched = match_ridge(modes, fit.coefficients, modes.pull - modes.eigenvalues[:, None] * step)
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
        held_out=mean_loss(fit.left_out, fit.scored) - training_loss,
    )
