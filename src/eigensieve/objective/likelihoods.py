"""How labels depend on a network's outputs: Gaussian for numbers, softmax for classes.

Targets are (rows, outputs) matrices, one-hot for classes. A row's curvature is one number, the mean over its
outputs, so that all outputs can share one kernel. That is exact for regression and for two classes.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# A saturated row would otherwise stand for an observation of infinite variance.
_LEAST_CURVATURE = 1e-6


@dataclass(frozen=True)
class LogDensity:
    """The log density of each row's label, and its derivatives in the mean of the outputs."""

    value: Tensor  # (..., rows)
    gradient: Tensor  # (..., rows, outputs)
    curvature: Tensor  # (..., rows, 1), positive


class Likelihood(Protocol):
    @property
    def is_gaussian(self) -> bool: ...

    def free_outputs(self, outputs: int) -> int:
        """How many of the outputs can move the predictions independently."""

    def log_density(self, mean: Tensor, variance: Tensor, targets: Tensor) -> LogDensity:
        """The labels' density when each output is uncertain, with this mean and a (..., rows, 1) variance."""

    def temperature(self, variance: Tensor) -> Tensor:
        """What to divide uncertain outputs by, so that `predict` allows for their variance."""

    def predict(self, outputs: Tensor) -> Tensor:
        """The expected targets."""


class Gaussian:
    """The labels are the outputs themselves; their noise is part of the outputs' variance."""

    is_gaussian = True

    def free_outputs(self, outputs: int) -> int:
        return outputs

    def log_density(self, mean: Tensor, variance: Tensor, targets: Tensor) -> LogDensity:
        residuals = targets - mean
        value = -(residuals.square() / variance + variance.log()).sum(-1) / 2
        return LogDensity(value, residuals / variance, 1 / variance)

    def temperature(self, variance: Tensor) -> Tensor:
        return torch.ones_like(variance)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs


class Softmax:
    """Uncertain logits are integrated out by the probit approximation, which only cools them."""

    is_gaussian = False

    def free_outputs(self, outputs: int) -> int:
        return max(outputs - 1, 1)

    def log_density(self, mean: Tensor, variance: Tensor, targets: Tensor) -> LogDensity:
        temperature = self.temperature(variance)
        log_p = (mean / temperature).log_softmax(-1)
        p = log_p.exp()
        curvature = (p * (1 - p)).sum(-1, keepdim=True) / self.free_outputs(mean.shape[-1])
        return LogDensity(
            value=(log_p * targets).sum(-1),
            gradient=(targets - p) / temperature,
            curvature=curvature.clamp(min=_LEAST_CURVATURE) / temperature.square(),
        )

    def temperature(self, variance: Tensor) -> Tensor:
        return (1 + math.pi / 4 * variance).sqrt()

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)


def at_outputs(likelihood: Likelihood, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> LogDensity:
    """The log density at known outputs, taking Gaussian noise to have unit variance. A row counts `weights` times."""
    variance = torch.full_like(outputs[..., :1], 1.0 if likelihood.is_gaussian else 0.0)
    density = likelihood.log_density(outputs, variance, targets)
    if weights is None:
        return density
    return LogDensity(
        density.value * weights, density.gradient * weights[:, None], density.curvature * weights[:, None]
    )


def mean_squared_error(likelihood: Likelihood, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> float:
    errors = squared_errors(likelihood, outputs, targets)
    return float(errors.mean() if weights is None else errors @ weights / weights.sum())


def squared_errors(likelihood: Likelihood, outputs: Tensor, targets: Tensor) -> Tensor:
    """Each row's squared error, which for classes is the Brier score summed over classes."""
    return (likelihood.predict(outputs) - targets).square().sum(-1)
