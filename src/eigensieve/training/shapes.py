"""The shapes that a shift may take, as kernels on the trusted rows, and their fold into weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.kernel import Jacobian, Tangent, Weights
from eigensieve.modes.kernels import variation
from eigensieve.modes.landmarks import Modes

# A mode counts as left open by training once it is weaker than one row of a kernel with unit diagonal.
_OPEN_BELOW = 1.0


@dataclass(frozen=True)
class Shapes:
    """First the modes that training left open, then the tangent kernel under each set of weights."""

    jacobian: Jacobian
    modes: Modes
    weights: Sequence[Weights]
    features: Tensor
    kernels: Tensor  # (shapes, slots, slots), each divided by its size
    sizes: Tensor

    def fold(self, duals: Tensor, coefficients: Tensor | float = 0.0) -> Tangent:
        """The weight changes, one per column, that add `kernels @ duals` and `coefficients` on the modes."""
        on_open, *on_kernels = duals / self.sizes
        tangent = self.modes.fold(coefficients + _openness(self.modes)[:, None] * (self.features.T @ on_open))
        for weights, each in zip(self.weights, on_kernels, strict=True):
            cotangent = each.T.unflatten(1, self.jacobian.outputs.shape)
            for name, direction in self.jacobian.rmatvec(cotangent, weights).items():
                tangent[name] += direction
        return tangent


def shapes_at(jacobian: Jacobian, modes: Modes, weights: Sequence[Weights]) -> Shapes:
    features = modes.features(jacobian)
    kernels = torch.stack([(features * _openness(modes)) @ features.T, *(jacobian.gram(weights=w) for w in weights)])
    sizes = variation(kernels, len(jacobian))
    return Shapes(jacobian, modes, weights, features, kernels / sizes, sizes)


def _openness(modes: Modes) -> Tensor:
    return _OPEN_BELOW / (modes.eigenvalues + _OPEN_BELOW)
