"""The ways in which a table's deployment may differ from its training fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.posterior import beliefs
from eigensieve.posterior.prior import Prior
from eigensieve.posterior.sampled import SHIFTED_OR_NOT
from eigensieve.posterior.tails import level_slope
from eigensieve.posterior.terms import (
    AnyChange,
    GroupNoise,
    Intercept,
    Noise,
    OpenModes,
    Points,
    Shape,
    Term,
    Trend,
)
from eigensieve.tabular.network import SLOPES, TILT, straightened
from eigensieve.tabular.steepness import steepness
from eigensieve.tabular.training_fit import TrainingFit


def table_prior(fit: TrainingFit, trusted: Encoded) -> Prior:
    return Prior(fit, [*table_terms(fit, trusted), *([] if trusted.groups is None else [GroupNoise()])], SHIFTED_OR_NOT)


def table_terms(fit: TrainingFit, trusted: Encoded) -> Iterator[Term]:
    yield Trend("scale", beliefs.SCALE, fit.fold)
    yield Trend("linear fit", beliefs.LINEAR, fit.linear - fit.fold)
    if plain := fit.net.plain_tangent(fit.columns):
        yield Trend("plain network", beliefs.PLAIN, Fold(tangent=plain) - fit.fold)
    if fit.towards_trees is not None:
        yield Trend("trees", beliefs.TREES, fit.towards_trees)
    yield OpenModes(beliefs.OPEN_BELOW)
    yield AnyChange("untrained kernel", fit.kernels["untrained"])
    yield AnyChange("additive kernel", fit.kernels["additive"])
    if fit.objective.has_noise:
        yield Slopes(fit.linear.tangent[SLOPES].flatten())
        yield Tilt(steepness(straightened(trusted.x.double()), (trusted.y - fit.at(trusted.x))[:, 0], trusted.groups))
    yield Intercept()
    yield NoiseByLevel(fit.fold, fit.left_out, fit.scored) if fit.objective.has_noise else Noise()


@dataclass(frozen=True)
class Slopes(Shape):
    """Each column's slope may change in proportion to itself, so one that misled training can be dropped alone."""

    slopes: Tensor
    name, parameter = "slopes", SLOPES

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return self._moves(points) @ self._moves(others or points).T

    def fold(self, points: Points, duals: Tensor) -> Fold:
        return Fold(tangent={self.parameter: (duals.T @ self._moves(points) * self.slopes).unsqueeze(1)})

    def _moves(self, points: Points) -> Tensor:
        return torch.as_tensor(points.x) * self.slopes


class Tilt(Slopes):
    """A straight slope along any column, even one where training found none."""

    name, parameter, beliefs = "tilt", TILT, beliefs.UNTRAINED_SHAPE

    def _moves(self, points: Points) -> Tensor:
        return straightened(torch.as_tensor(points.x).double()) * self.slopes


class NoiseByLevel(Noise):
    """Noise that changes with the label's level, as that of counts and prices does."""

    def __init__(self, fit: Fold, predicted: Tensor, rows: Encoded) -> None:
        """The slope comes from left-out predictions of training labels."""
        weights = torch.ones_like(predicted[:, 0]) if rows.weights is None else rows.weights
        slope = level_slope((rows.y - predicted)[:, 0], predicted[:, 0], weights, beliefs.NOISE_SLOPE)
        self._fit, self._levels, self._slope = fit, predicted, beliefs.NOISE_SLOPE_CARRIED * slope

    def among(self, points: Points) -> Tensor:
        levels = points.under(self._fit)[:, 0].clamp(self._levels.min(), self._levels.max()) - self._levels.mean()
        return (self._slope * levels).clamp(-50, 50).exp().diag()
