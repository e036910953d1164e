"""Turns a loss into least squares: with `W = R^T R` its Hessian, the rows are `R J` and the residuals `R^-T g`."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# A confidently wrong row has a gradient but no curvature. Lending it some keeps it in the step, and its residual
# below this bound. It touches only rows whose label has a probability under about 1e-6.
_LARGEST_RESIDUAL = 1e3
_MATRICES_AT_ONCE = 2**14  # CUDA's solver is reported to fail on twice as many


@dataclass(frozen=True)
class Whitening:
    """Each method maps (..., rows, outputs) to the same shape. Without matrices, it is the identity."""

    root: Tensor | None = None  # (rows, outputs, outputs)
    inverse: Tensor | None = None

    @classmethod
    def of(cls, hessian: Tensor, gradient: Tensor | None = None) -> Self:
        """With a gradient, rows that have too little curvature for it are lent some."""
        curvatures, axes = each_decomposed(hessian)
        roots = curvatures.clamp(min=0).sqrt()
        if gradient is not None:
            roots = roots.maximum(_times(axes, gradient, "dc").abs() / _LARGEST_RESIDUAL)
        # Softmax is flat along one axis, where rounding leaves a trace of curvature.
        flat = roots.square() <= roots.square().amax(1, keepdim=True) * roots.shape[1] * torch.finfo(roots.dtype).eps
        scaled, unscaled = (axes * each.masked_fill(flat, 0)[:, None, :] for each in (roots, 1 / roots))
        return cls(scaled.mT, unscaled)

    def apply(self, change: Tensor) -> Tensor:
        """`R v`."""
        return _times(self.root, change, "cd")

    def on_both_sides(self, kernel: Tensor) -> Tensor:
        """`R K R^T`."""
        if self.root is None:
            return kernel
        half = self.apply(kernel.unflatten(1, self.root.shape[:2])).flatten(1)
        return self.apply(half.T.unflatten(1, self.root.shape[:2])).flatten(1)

    def take(self, rows: slice) -> "Whitening":
        return self if self.root is None or self.inverse is None else Whitening(self.root[rows], self.inverse[rows])

    def transpose(self, whitened: Tensor) -> Tensor:
        """`R^T a`."""
        return _times(self.root, whitened, "dc")

    def undo(self, whitened: Tensor) -> Tensor:
        """`R^+ a`."""
        return _times(self.inverse, whitened, "cd")

    def undo_on_both_sides(self, blocks: Tensor) -> Tensor:
        """`R^+ H R^+T`, for each row's (outputs, outputs) block."""
        return blocks if self.inverse is None else self.inverse @ blocks @ self.inverse.mT

    def residual(self, gradient: Tensor) -> Tensor:
        """`R^+T g`."""
        return _times(self.inverse, gradient, "dc")


def each_decomposed(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of each row's symmetric matrix."""
    values, vectors = zip(*map(torch.linalg.eigh, matrices.split(_MATRICES_AT_ONCE)), strict=True)
    return torch.cat(values), torch.cat(vectors)


def _times(matrices: Tensor | None, vectors: Tensor, order: str) -> Tensor:
    return vectors if matrices is None else torch.einsum(f"n{order},...nd->...nc", matrices, vectors)
