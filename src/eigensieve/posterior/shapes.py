"""The shapes that a shift may take, as kernels on the trusted rows, and their fold into weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.modes.modes import Modes
from eigensieve.posterior.kernels import variation

PullBack = Callable[[Tensor], Tangent]
"""From (slots, columns) duals to the weight changes, one per column, that add `kernel @ duals` to the outputs."""


@dataclass(frozen=True)
class Shape:
    kernel: Tensor  # (slots, slots), where a slot is one output of one trusted row
    pull_back: PullBack


def open_modes(modes: Modes, features: Tensor, ridge: float) -> Shape:
    """The modes that training left open, which are those weaker than `ridge`."""
    opened = features * (ridge / (modes.eigenvalues + ridge))
    return Shape(opened @ features.T, lambda duals: modes.fold(opened.T @ duals))


def any_change(jacobian: Jacobian, weights: Weights) -> Shape:
    """The tangent kernel, whatever training saw."""
    slots = jacobian.outputs.shape
    return Shape(jacobian.gram(weights=weights), lambda duals: jacobian.rmatvec(duals.T.unflatten(1, slots), weights))


@dataclass(frozen=True)
class Shapes:
    """Several shapes on a common scale, so that one prior suits them all."""

    kernels: Tensor  # (shapes, slots, slots), each divided by its size
    sizes: Tensor
    pull_backs: Sequence[PullBack]

    @classmethod
    def of(cls, shapes: Sequence[Shape], rows: int) -> "Shapes":
        kernels = torch.stack([shape.kernel for shape in shapes])
        sizes = variation(kernels, rows)
        return cls(kernels.div_(sizes), sizes, [shape.pull_back for shape in shapes])

    def fold(self, duals: Tensor) -> Tangent:
        """The weight changes that add the sum of `kernels @ duals`. The first shape must name every parameter."""
        total, *others = (pull(each) for pull, each in zip(self.pull_backs, duals / self.sizes, strict=True))
        for tangent in others:
            for name, direction in tangent.items():
                total[name] += direction
        return total
