"""The trusted rows' update of a training fit, by the posterior over the modes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.kernel.jacobian import Jacobian
from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold, combine
from eigensieve.posterior.kernels import variation
from eigensieve.posterior.noise import relative_noise
from eigensieve.posterior.posterior import Posterior, Shift
from eigensieve.posterior.prior import nuisance_kernels, shifted_or_not
from eigensieve.posterior.shapes import Shape, Shapes, any_change, open_modes
from eigensieve.posterior.stacking import infer_stacked
from eigensieve.tabular.network import SLOPES
from eigensieve.tabular.training_fit import TrainingFit

UNTRAINED_SHAPES = slice(1, 3)  # those that owe nothing to the training rows
_OPEN_BELOW = 10.0  # a mode is open if it is weaker than this many rows


@dataclass(frozen=True)
class Updated:
    fold: Fold
    left_out: Tensor  # each scored row's outputs under the fit that lacks it and its group


@dataclass(frozen=True)
class Departures:
    """The ways in which the trusted rows may depart from the training fit, on those rows and as weights."""

    shift: Shift
    trends: list[Fold]  # the fit itself, and the ways to the nearest linear fit and to any plain network
    shapes: Shapes
    jacobian: Jacobian  # of the probe
    features: Tensor  # along the modes

    def fold(self, fit: Fold, posterior: Posterior) -> Fold:
        count = len(self.shapes.kernels)
        along_shapes = Fold(0 * fit.scale, self.shapes.fold(posterior.duals[:count]), posterior.duals[count].sum(0))
        along_trends = zip(posterior.scales, self.trends, strict=True)
        return combine([(posterior.base_scale, fit), *along_trends, (1.0, along_shapes)])


def departures_at(fit: TrainingFit, trusted: Encoded) -> Departures:
    jacobian, outputs = fit.probe.jacobian(trusted.x), fit.network.outputs(trusted.x)
    features, linear = fit.modes.features(jacobian), _linear(fit)
    shapes = Shapes.of(list(_shapes(fit, jacobian, features, linear, trusted.x)), len(trusted))
    others = [linear, _plain(fit)] if fit.plain else [linear]
    folds = [fit.fold, *(combine([(1.0, other), (-1.0, fit.fold)]) for other in others)]
    trends = torch.stack([fold.at(outputs, jacobian) for fold in folds])
    base = trends[0]

    # Scaling about the rows that carry the information keeps a scale from doubling as an intercept.
    curvature = fit.objective.log_density(base, trusted.y).curvature
    pivots = (trends * curvature).sum(1) / curvature.sum()
    folds = [replace(fold, intercept=fold.intercept - pivot) for fold, pivot in zip(folds, pivots, strict=True)]

    nuisances = nuisance_kernels(shapes.kernels[0], len(trusted), trusted.groups)
    if fit.objective.has_noise:
        nuisances[1].diagonal().copy_(relative_noise(fit.ridge.left_out[:, 0], fit.scored.y[:, 0], base[:, 0]))
    shift = Shift(base, trends - pivots[:, None], torch.cat([shapes.kernels, nuisances]), trusted.groups)
    return Departures(shift, folds, replace(shapes, kernels=shift.kernels[: len(shapes.kernels)]), jacobian, features)


def update(fit: TrainingFit, departures: Departures, targets: Tensor, generator: torch.Generator) -> Updated:
    beliefs = shifted_or_not(departures.shift, targets, fit.objective, fit.error)
    posterior = infer_stacked(departures.shift, beliefs, targets, fit.objective, generator)
    return Updated(departures.fold(fit.fold, posterior), posterior.left_out)


def _shapes(fit: TrainingFit, jacobian: Jacobian, features: Tensor, linear: Fold, x: Tensor) -> Iterator[Shape]:
    yield open_modes(fit.modes, features, _OPEN_BELOW)
    yield any_change(jacobian, fit.kernels["untrained"])
    yield any_change(jacobian, fit.kernels["additive"])
    if fit.objective.has_noise:
        # Each column's slope may change in proportion to itself, so one that misled training can be dropped alone.
        scaled = x * linear.tangent[SLOPES].flatten().square()
        yield Shape(scaled @ x.to(scaled).T, lambda duals: {SLOPES: (duals.T @ scaled).unsqueeze(1)})


def _plain(fit: TrainingFit) -> Fold:
    nothing = combine([(0.0, fit.fold)])
    return replace(nothing, tangent=nothing.tangent | fit.plain)


def _linear(fit: TrainingFit) -> Fold:
    """The linear function nearest to the network on the training rows. It often travels better than the network."""
    rows, weights = slice(fit.training_landmarks), fit.kernels["linear"]
    jacobian, outputs = fit.modes.span.take(rows), fit.landmark_outputs[rows]
    kernel = jacobian.gram(weights=weights)
    kernel.diagonal().add_(variation(kernel[None], len(kernel)).squeeze())
    duals = torch.linalg.solve(kernel, outputs - outputs.mean(0))
    return Fold(0 * fit.fold.scale, jacobian.rmatvec(duals.T.unsqueeze(-1), weights), outputs.mean(0))
