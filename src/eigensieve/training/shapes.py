"""The shapes that a shift may take, as kernels on the trusted rows, and their fold into weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.modes.kernels import variation
from eigensieve.modes.landmarks import Modes


@dataclass(frozen=True)
class Shapes:
    """First the modes that training left open, at each ridge, then the tangent kernel under each set of weights."""

    jacobian: Jacobian
    modes: Modes
    weights: Sequence[Weights]
    openness: Tensor  # (ridges, modes): near 1 for the modes weaker than the ridge
    features: Tensor
    kernels: Tensor  # (shapes, slots, slots), each divided by its size
    sizes: Tensor

    def fold(self, duals: Tensor) -> Tangent:
        """The weight changes, one per column, that add `kernels @ duals`."""
        on_open, on_kernels = (duals / self.sizes).tensor_split([len(self.openness)])
        tangent = self.modes.fold((self.openness[..., None] * (self.features.T @ on_open)).sum(0))
        for weights, each in zip(self.weights, on_kernels, strict=True):
            cotangent = each.T.unflatten(1, self.jacobian.outputs.shape)
            for name, direction in self.jacobian.rmatvec(cotangent, weights).items():
                tangent[name] += direction
        return tangent


def shapes_at(jacobian: Jacobian, modes: Modes, weights: Sequence[Weights], ridges: Sequence[float] = (1.0,)) -> Shapes:
    """By default a mode counts as open once it is weaker than one row of a kernel with unit diagonal."""
    features, openness = modes.features(jacobian), torch.stack([each / (modes.eigenvalues + each) for each in ridges])
    kernels = torch.stack(
        [*(features * each @ features.T for each in openness), *(jacobian.gram(weights=w) for w in weights)]
    )
    sizes = variation(kernels, len(jacobian))
    return Shapes(jacobian, modes, weights, openness, features, kernels / sizes, sizes)
