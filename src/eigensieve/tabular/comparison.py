"""What the trusted rows changed, and how simpler fits would have done on them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.linearized import Fold
from eigensieve.posterior.conditioning import Process, Sites, condition, leave_groups_out
from eigensieve.posterior.posterior import Shift
from eigensieve.posterior.prior import from_scratch
from eigensieve.posterior.stacking import infer_stacked
from eigensieve.tabular.training_fit import TrainingFit
from eigensieve.tabular.update import UNTRAINED_SHAPES, Departures


@dataclass(frozen=True)
class Comparison:
    alternatives: dict[str, Tensor]  # left-out outputs on the trusted rows: "training", "trusted" and "pooled"
    eigenvalues: Tensor
    gains: Tensor  # per mode: the new fit's coefficient over the training fit's
    scale: float  # the slope of the new fit on the training fit, over the trusted rows


def compare(
    fit: TrainingFit, departures: Departures, updated: Fold, trusted: Tensor, generator: torch.Generator
) -> Comparison:
    """`trusted` are the trusted rows' targets."""
    shift, features = departures.shift, departures.features
    alternatives = {
        "training": shift.base,
        "trusted": _trusted_only(fit, departures, trusted, generator),
        "pooled": _pooled(fit, features, shift, trusted),
    }
    step = features @ fit.ridge.coefficients
    outputs = (shift.base, updated.at(shift.base - step, departures.jacobian))
    scale = _ratio(*((each - each.mean(0)).flatten() for each in map(fit.objective.centred, outputs)))
    gains = _ratio(fit.in_modes(fit.fold), fit.in_modes(updated))
    on_cpu = {name: each.cpu() for name, each in alternatives.items()}
    return Comparison(on_cpu, fit.modes.eigenvalues.cpu(), gains.cpu(), float(scale))


def _trusted_only(fit: TrainingFit, departures: Departures, targets: Tensor, generator: torch.Generator) -> Tensor:
    """The same inference with nothing that training shaped: no mean, no trends, no open modes and no slopes."""
    shift = departures.shift
    kernels = torch.cat([shift.kernels[UNTRAINED_SHAPES], shift.kernels[len(departures.shapes.kernels) :]])
    alone = Shift(torch.zeros_like(shift.base), shift.trends[:0], kernels, shift.groups)
    beliefs = from_scratch(alone, targets, fit.objective, fit.error)
    return infer_stacked(alone, beliefs, targets, fit.objective, generator).left_out


def _pooled(fit: TrainingFit, features: Tensor, shift: Shift, targets: Tensor) -> Tensor:
    """The ridge fit with each trusted row counted as one more training row.

    Pooled rows would have chosen their own ridge, so this takes the best of a few.
    """
    density = fit.objective.log_density(shift.base, targets)
    sites = Sites(shift.base + density.gradient / density.curvature, 1 / density.curvature)

    def left_out(ridge: float) -> Tensor:
        process = Process(shift.base, features / (fit.modes.eigenvalues + ridge) @ features.T)
        return leave_groups_out(condition(process, sites, targets, fit.objective), shift.groups)[0]

    fits = map(left_out, sorted({fit.ridge.ridge, 0.1, 1.0}))
    return min(fits, key=lambda outputs: fit.objective.mean_squared_error(outputs, targets, None))


def _ratio(before: Tensor, after: Tensor) -> Tensor:
    return ((before * after).sum(-1) / before.square().sum(-1)).nan_to_num(1.0, 1.0, 1.0)
