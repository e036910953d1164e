"""The ways in which a table's deployment may differ from its training fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.linearized import Fold
from eigensieve.posterior import beliefs
from eigensieve.posterior.prior import Prior
from eigensieve.posterior.sampled import SHIFTED_OR_NOT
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
    variation,
)
from eigensieve.tabular.network import SLOPES
from eigensieve.tabular.training_fit import TrainingFit


def table_prior(fit: TrainingFit, grouped: bool) -> Prior:
    return Prior(fit, [*table_terms(fit), *([GroupNoise()] if grouped else [])], SHIFTED_OR_NOT)


def table_terms(fit: TrainingFit) -> Iterator[Term]:
    linear = _nearest_linear(fit)
    yield Trend("scale", beliefs.SCALE, fit.fold)
    yield Trend("linear fit", beliefs.LINEAR, linear - fit.fold)
    if plain := fit.net.plain_tangent():
        yield Trend("plain network", beliefs.PLAIN, Fold(tangent=plain) - fit.fold)
    yield OpenModes(beliefs.OPEN_BELOW)
    yield AnyChange("untrained kernel", fit.kernels["untrained"])
    yield AnyChange("additive kernel", fit.kernels["additive"])
    if fit.objective.has_noise:
        yield Slopes(linear.tangent[SLOPES].flatten())
    yield Intercept()
    yield NoiseByLevel(fit.fold, fit.ridge.left_out, fit.scored.y) if fit.objective.has_noise else Noise()


@dataclass(frozen=True)
class Slopes(Shape):
    """Each column's slope may change in proportion to itself, so one that misled training can be dropped alone."""

    slopes: Tensor
    name = "slopes"

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return self._moves(points) @ self._moves(others or points).T

    def fold(self, points: Points, duals: Tensor) -> Fold:
        return Fold(tangent={SLOPES: (duals.T @ self._moves(points) * self.slopes).unsqueeze(1)})

    def _moves(self, points: Points) -> Tensor:
        return torch.as_tensor(points.x) * self.slopes


class NoiseByLevel(Noise):
    """Noise that changes with the label's level, as that of counts and prices does."""

    def __init__(self, fit: Fold, predicted: Tensor, labels: Tensor) -> None:
        """The slope comes from left-out predictions of training labels."""
        slopes = beliefs.STEEPEST_NOISE_SLOPE * torch.linspace(-1, 1, 31).to(predicted)
        squares, self._levels = (labels - predicted).square() + 1e-100, predicted
        log_likelihoods = -len(labels) / 2 * (squares.log() - slopes * (predicted - predicted.mean())).logsumexp(0)
        self._fit, self._slope = fit, beliefs.NOISE_SLOPE_CARRIED * log_likelihoods.softmax(0) @ slopes

    def among(self, points: Points) -> Tensor:
        levels = points.under(self._fit)[:, 0].clamp(self._levels.min(), self._levels.max()) - self._levels.mean()
        return (self._slope * levels).clamp(-50, 50).exp().diag()


def _nearest_linear(fit: TrainingFit) -> Fold:
    """The linear function nearest to the network on the training rows."""
    rows, weights = slice(fit.training_landmarks), fit.kernels["linear"]
    jacobian, outputs = fit.modes.span.take(rows), fit.landmark_outputs[rows]
    kernel = jacobian.gram(weights=weights)
    kernel.diagonal().add_(variation(kernel, len(kernel)))
    duals = torch.linalg.solve(kernel, outputs - outputs.mean(0))
    return Fold(0.0, jacobian.rmatvec(duals.T.unsqueeze(-1), weights), outputs.mean(0))
