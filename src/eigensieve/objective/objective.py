"""How labels are scored against outputs: the loss, its derivatives, and the labels' distribution.

Targets are (rows, outputs) matrices, one-hot for classes. A loss is per row and summed over outputs, and both
cross-entropies take logits.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from eigensieve.errors import InputError
from eigensieve.kernel.rows import check_finite
from eigensieve.objective.whitening import Whitening

LEAST_CURVATURE = 1e-6  # a saturated row would otherwise stand for an observation of infinite variance


@dataclass(frozen=True)
class LogDensity:
    """The log density of each row's label, and its derivatives in the outputs.

    The curvature is one number, the mean over the outputs, so that all outputs can share one kernel. That is exact for
    numbers and for two classes.
    """

    value: Tensor  # (..., rows)
    gradient: Tensor  # (..., rows, outputs)
    curvature: Tensor  # (..., rows, 1), positive


class Objective(ABC):
    nat: ClassVar[float] = 1.0  # the loss that makes one unit of negative log density, at a noise variance of 1
    has_noise: ClassVar[bool] = False  # whether a label is the output itself plus Gaussian noise
    _cooling: ClassVar[float] = 0.0  # the probit approximation's factor on the variance of a logit

    @abstractmethod
    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        """The labels, checked, in the (rows, outputs) shape and the dtype of `outputs`."""

    @abstractmethod
    def predict(self, outputs: Tensor) -> Tensor:
        """The expected targets."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of shape (..., rows)."""

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of each row's loss in its outputs: (rows, outputs)."""
        return self.nat * (self.predict(outputs) - targets)

    def hessian(self, outputs: Tensor) -> Tensor:
        """Of each row's loss in its outputs: (rows, outputs, outputs)."""
        return torch.diag_embed(self.nat * self._label_variances(outputs))

    def whitening(self, outputs: Tensor, targets: Tensor) -> Whitening:
        """What turns the negative log density into least squares near these outputs."""
        return Whitening.of(self.hessian(outputs), self.gradient(outputs, targets))

    def free_outputs(self, outputs: int) -> int:
        """How many of the outputs can move the predictions independently."""
        return outputs

    def centred(self, outputs: Tensor) -> Tensor:
        """Without any part that cannot move the predictions."""
        return outputs

    def by_class(self, predicted: NDArray[np.float64]) -> NDArray[np.float64]:
        """Probabilities as (..., rows, classes), each row summing to 1."""
        return predicted

    def log_density(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> LogDensity:
        """At known outputs, and a noise variance of 1. A row counts `weights` times."""
        counts = torch.ones_like(outputs[..., :1]) if weights is None else weights[:, None]
        curvature = self._label_variances(outputs).sum(-1, keepdim=True) / self.free_outputs(outputs.shape[-1])
        return LogDensity(
            value=-counts[..., 0] * self.loss(outputs, targets) / self.nat,
            gradient=-counts * self.gradient(outputs, targets) / self.nat,
            curvature=counts * curvature.clamp(min=LEAST_CURVATURE),
        )

    def predictive(self, mean: Tensor, variance: Tensor, targets: Tensor) -> LogDensity:
        """The log density when each output is uncertain, with this mean and a (..., rows, 1) variance."""
        temperature = self.temperature(variance)
        cooled = self.log_density(mean / temperature, targets)
        return LogDensity(cooled.value, cooled.gradient / temperature, cooled.curvature / temperature.square())

    def temperature(self, variance: Tensor) -> Tensor:
        """What to divide uncertain outputs by, so that `predict` allows for their variance."""
        return (1 + self._cooling * variance).sqrt()

    def squared_errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of each row. For classes that is the Brier score summed over classes."""
        return (self.predict(outputs) - targets).square().sum(-1)

    def mean_squared_error(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
        return weighted_mean(self.squared_errors(outputs, targets), weights)

    @abstractmethod
    def _label_variances(self, outputs: Tensor) -> Tensor:
        """The variance of each target, which is also the negative log density's curvature in its output."""


class SquaredError(Objective):
    nat, has_noise = 2.0, True

    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        return _shaped_like(y, outputs)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.squared_errors(outputs, targets)

    def whitening(self, outputs: Tensor, targets: Tensor) -> Whitening:
        return Whitening()

    def predictive(self, mean: Tensor, variance: Tensor, targets: Tensor) -> LogDensity:
        """The noise is part of `variance`."""
        residuals = targets - mean
        value = -(residuals.square() / variance + variance.log()).sum(-1) / 2
        return LogDensity(value, residuals / variance, 1 / variance)

    def _label_variances(self, outputs: Tensor) -> Tensor:
        return torch.ones_like(outputs)


class CrossEntropy(Objective):
    _cooling = math.pi / 4  # twice a sigmoid's, as the difference of two logits counts

    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        rows, classes = outputs.shape
        if classes == 1:
            raise InputError('"cross_entropy" needs a logit per class, but there is one. Use "binary_cross_entropy".')
        if y.numel() != rows:
            probabilities = _shaped_like(y, outputs)
            if (probabilities < 0).any() or ((probabilities.sum(1) - 1).abs() > 1e-4).any():
                raise InputError("The labels' rows are not probabilities that sum to 1. Pass class indices instead.")
            return probabilities
        indices = _shaped_like(y, outputs[:, :1])[:, 0]
        if (wrong := (indices % 1 != 0) | (indices < 0) | (indices >= classes)).any():
            raise InputError(
                f"A label is {indices[wrong][0]:g}, but the module has {classes} logits. "
                f"Number the classes from 0 to {classes - 1}."
            )
        return functional.one_hot(indices.long(), classes).to(outputs)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(outputs.log_softmax(-1) * targets).sum(-1)

    def hessian(self, outputs: Tensor) -> Tensor:
        p = outputs.softmax(-1)
        # Summing the off-diagonal products stays exact where p - p^2 would cancel.
        products = p[..., :, None] * p[..., None, :] * (1 - torch.eye(p.shape[-1]).to(p))
        return torch.diag_embed(products.sum(-1)) - products

    def free_outputs(self, outputs: int) -> int:
        return max(outputs - 1, 1)

    def centred(self, outputs: Tensor) -> Tensor:
        return outputs - outputs.mean(-1, keepdim=True)

    def _label_variances(self, outputs: Tensor) -> Tensor:
        p = outputs.softmax(-1)
        return p * (1 - p)


class BinaryCrossEntropy(Objective):
    _cooling = math.pi / 8

    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        targets = _shaped_like(y, outputs)
        if (wrong := (targets < 0) | (targets > 1)).any():
            raise InputError(f'A label is {targets[wrong][0]:g}. For "binary_cross_entropy", use labels from 0 to 1.')
        return targets

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(targets * functional.logsigmoid(outputs) + (1 - targets) * functional.logsigmoid(-outputs)).sum(-1)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (1 - targets) * outputs.sigmoid() - targets * (-outputs).sigmoid()

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def by_class(self, predicted: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.stack([predicted.T, 1 - predicted.T], axis=-1)

    def _label_variances(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid() * (-outputs).sigmoid()


class Weighted(Objective):
    """A cross-entropy on given rows, with a weight for each row, or for each output where they are scored apart."""

    def __init__(self, plain: Objective, weights: Tensor) -> None:
        self._plain, self._weights = plain, weights

    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        return self._plain.targets(y, outputs)

    def predict(self, outputs: Tensor) -> Tensor:
        return self._plain.predict(outputs)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        parts = (each.unflatten(-1, (self._weights.shape[1], -1)) for each in (outputs, targets))
        return (self._weights * self._plain.loss(*parts)).sum(-1)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._weights * self._plain.gradient(outputs, targets)

    def hessian(self, outputs: Tensor) -> Tensor:
        return self._weights[..., None] * self._plain.hessian(outputs)

    def _label_variances(self, outputs: Tensor) -> Tensor:
        return self._weights * self._plain._label_variances(outputs)


def weighted_mean(values: Tensor, weights: Tensor | None) -> float:
    return float(values.mean() if weights is None else values @ weights / weights.sum())


def _shaped_like(y: Tensor, outputs: Tensor) -> Tensor:
    if y.numel() != outputs.numel() or y.shape[:1] != outputs.shape[:1]:
        raise InputError(
            f"The labels have shape {tuple(y.shape)}, but the module gives {outputs.shape[1]} outputs on each of "
            f"{len(outputs)} rows. Give one label per output, or check the loss."
        )
    check_finite(y, "The labels")
    return y.detach().reshape(outputs.shape).to(outputs)
