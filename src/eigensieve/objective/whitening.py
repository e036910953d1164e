"""Turns any of the losses into least squares: with `W = R^T R` its Hessian, rows `R J` and residuals `R^-T g`."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from eigensieve.objective.losses import Loss, SquaredError

# A confidently wrong row has a gradient but no curvature. Lending it some keeps it in the step, and its residual
# below this bound. It touches only rows whose label has a probability under about 1e-6.
_LARGEST_RESIDUAL = 1e3


class Whitening(Protocol):
    """Each method maps (..., rows, outputs) to the same shape."""

    def apply(self, change: Tensor) -> Tensor:
        """`R v`."""

    def transpose(self, whitened: Tensor) -> Tensor:
        """`R^T a`."""

    def undo(self, whitened: Tensor) -> Tensor:
        """`R^+ a`."""

    def residual(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`R^+T g`, with the gradient `g` taken at these outputs."""

    @property
    def loss_per_square(self) -> float:
        """Near these outputs, the loss is this times the squared residual, plus a constant."""


class _Plain:
    """Squared error is least squares already. Leaving out its factor 2 keeps the tangent kernel's eigenvalues."""

    loss_per_square = 1.0

    def apply(self, change: Tensor) -> Tensor:
        return change

    def transpose(self, whitened: Tensor) -> Tensor:
        return whitened

    def undo(self, whitened: Tensor) -> Tensor:
        return whitened

    def residual(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs - targets


@dataclass(frozen=True)
class _Curved:
    loss: Loss
    root: Tensor  # (rows, outputs, outputs)
    inverse: Tensor
    loss_per_square = 0.5

    def apply(self, change: Tensor) -> Tensor:
        return _per_row(self.root, change)

    def transpose(self, whitened: Tensor) -> Tensor:
        return _per_row(self.root.mT, whitened)

    def undo(self, whitened: Tensor) -> Tensor:
        return _per_row(self.inverse, whitened)

    def residual(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _per_row(self.inverse.mT, self.loss.gradient(outputs, targets))


def whitening_at(loss: Loss, outputs: Tensor, targets: Tensor) -> Whitening:
    if isinstance(loss, SquaredError):
        return _Plain()
    curvatures, axes = torch.linalg.eigh(loss.hessian(outputs))
    slopes = _per_row(axes.mT, loss.gradient(outputs, targets))
    roots = curvatures.clamp(min=0).sqrt().maximum(slopes.abs() / _LARGEST_RESIDUAL)
    # Softmax is flat along one axis, where rounding leaves a trace of curvature.
    flat = roots.square() <= roots.square().amax(1, keepdim=True) * outputs.shape[1] * torch.finfo(roots.dtype).eps
    scaled, unscaled = (axes * each.masked_fill(flat, 0)[:, None, :] for each in (roots, 1 / roots))
    return _Curved(loss, scaled.mT, unscaled)


def _per_row(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.einsum("ncd,...nd->...nc", matrices, vectors)
