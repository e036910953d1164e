"""The trusted rows' update of a training fit, and the simpler fits that it is compared with."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from eigensieve.modes.conditioning import Process, Sites, condition, leave_groups_out
from eigensieve.modes.likelihoods import at_outputs, mean_squared_error
from eigensieve.modes.posterior import Shift, infer
from eigensieve.modes.prior import from_scratch, nuisance_kernels, shifted_or_not
from eigensieve.training.linearized import Fold
from eigensieve.training.shapes import shapes_at
from eigensieve.training.sieve import Labelled, TrainingFit


@dataclass(frozen=True)
class Update:
    """What the trusted rows changed, and what could have been done instead."""

    alternatives: dict[str, Tensor]  # left-out outputs on the trusted rows: "training", "trusted" and "pooled"
    eigenvalues: Tensor
    gains: Tensor  # per mode: the new fit's coefficient over the training fit's
    scale: float


class TrustedFit(NamedTuple):
    fold: Fold
    left_out: Tensor
    update: Update


def update_from_trusted_rows(fit: TrainingFit, trusted: Labelled, generator: torch.Generator) -> TrustedFit:
    shapes = shapes_at(fit.probe.jacobian(trusted.x), fit.modes, fit.kernels)
    step = shapes.features @ fit.ridge.coefficients
    base = fit.network.outputs(trusted.x) + step

    # Scaling about the rows that carry the information keeps a scale from doubling as an intercept.
    curvature = at_outputs(fit.likelihood, base, trusted.targets).curvature
    trends = torch.stack([base, step])
    pivots = (trends * curvature).sum(1) / curvature.sum()

    nuisances = nuisance_kernels(shapes.kernels[0], len(trusted), trusted.groups)
    shift = Shift(base, trends - pivots[:, None], torch.cat([shapes.kernels, nuisances]), trusted.groups)
    beliefs = shifted_or_not(shift, trusted.targets, fit.likelihood, fit.error)
    posterior = infer(shift, beliefs, trusted.targets, fit.likelihood, generator)

    count = len(shapes.kernels)
    scale = posterior.base_scale + posterior.scales[0]
    tangent = shapes.fold(posterior.duals[:count], (scale + posterior.scales[1]) * fit.ridge.coefficients)
    fold = Fold(scale, tangent, posterior.duals[count].sum(0) - posterior.scales @ pivots)
    alternatives = {
        "training": base,
        "trusted": _trusted_only(fit, shift, trusted, generator),
        "pooled": _pooled(fit, shapes.features, base, trusted),
    }
    return TrustedFit(
        fold, posterior.left_out, Update(alternatives, fit.modes.eigenvalues, _gains(fit, fold), float(scale))
    )


def _trusted_only(fit: TrainingFit, shift: Shift, trusted: Labelled, generator: torch.Generator) -> Tensor:
    """The same inference with nothing that training shaped: no mean, and neither open modes nor trained kernel."""
    alone = Shift(torch.zeros_like(shift.base), shift.trends[:0], shift.kernels[2:], shift.groups)
    beliefs = from_scratch(alone, trusted.targets, fit.likelihood, fit.error)
    return infer(alone, beliefs, trusted.targets, fit.likelihood, generator).left_out


def _pooled(fit: TrainingFit, features: Tensor, base: Tensor, trusted: Labelled) -> Tensor:
    """The ridge fit with each trusted row counted as one more training row.

    Pooled rows would have chosen their own ridge, so this takes the best of a few.
    """
    density = at_outputs(fit.likelihood, base, trusted.targets)
    sites = Sites(base + density.gradient / density.curvature, 1 / density.curvature)

    def left_out(ridge: float) -> Tensor:
        process = Process(base, features / (fit.modes.eigenvalues + ridge) @ features.T)
        return leave_groups_out(condition(process, sites, trusted.targets, fit.likelihood), trusted.groups)[0]

    fits = map(left_out, sorted({fit.ridge.ridge, 0.1, 1.0}))
    return min(fits, key=lambda outputs: mean_squared_error(fit.likelihood, outputs, trusted.targets, None))


def _gains(fit: TrainingFit, fold: Fold) -> Tensor:
    def coefficients(each: Fold) -> Tensor:
        change = fit.modes.landmarks.matvec(each.tangent).squeeze(-1).T
        outputs = each.scale * fit.landmark_outputs + change + each.intercept
        return fit.modes.basis.T @ (outputs if fit.likelihood.is_gaussian else outputs - outputs.mean(1, keepdim=True))

    before, after = coefficients(fit.fold()), coefficients(fold)
    return ((before * after).sum(1) / before.square().sum(1)).nan_to_num(1.0, 1.0, 1.0)
