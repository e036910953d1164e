"""Damped least squares by Cholesky's method, for steps that need no modes. It is several times quicker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.contraction import Total
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import row_slices
from eigensieve.modes.exact import check_trace
from eigensieve.objective.whitening import Whitening
from eigensieve.weights import flatten

Fit = Callable[[Tensor], Tensor]
"""From a whitened (rows, outputs) residual to `(A^T A + ridge I)^-1 A^T residual`, a vector of parameters."""

_DENSE_ENTRIES = 2**23


@dataclass(frozen=True)
class Ridge:
    matrix: Tensor  # `A A^T` or `A^T A`, which have the same eigenvalues but for zeros
    jacobian: Jacobian
    whitening: Whitening
    is_of_rows: bool

    @classmethod
    def among_rows(cls, jacobian: Jacobian, kernel: Tensor, whitening: Whitening) -> Self:
        return cls(check_trace(whitening.on_both_sides(kernel)), jacobian, whitening, is_of_rows=True)

    @classmethod
    def among_parameters(cls, jacobian: Jacobian, whitening: Whitening) -> Self:
        size = sum(shape.numel() for shape in jacobian.shapes.values())
        total = Total.square(size, jacobian.outputs)
        for rows in row_slices(len(jacobian), max(_DENSE_ENTRIES // size // jacobian.outputs.shape[1], 1)):
            columns = whitening.take(rows).apply(jacobian.take(rows).dense().movedim(-1, 0)).flatten(1)
            total.add_dense(columns, columns, 1.0)
        return cls(check_trace(total.finished()), jacobian, whitening, is_of_rows=False)

    @property
    def mean_eigenvalue(self) -> float:
        """Of the kernel."""
        return float(self.matrix.trace()) / self.jacobian.outputs.numel()

    def fit(self, damping: float) -> Fit | None:
        """None if the damping is too small to outweigh rounding."""
        damped = self.matrix.mT.clone()  # by columns, as LAPACK wants it; its upper factor is the quicker one
        damped.diagonal().add_(damping * self.mean_eigenvalue)
        status = damped.new_empty((), dtype=torch.int32)
        factor, failed = torch.linalg.cholesky_ex(damped, upper=True, out=(damped, status))

        def solved(vector: Tensor) -> Tensor:
            half = torch.linalg.solve_triangular(factor.mT, vector.reshape(-1, 1), upper=False)
            return torch.linalg.solve_triangular(factor, half, upper=True).view(vector.shape)

        def pulled(residual: Tensor) -> Tensor:
            return flatten(self.jacobian.rmatvec(self.whitening.transpose(residual)), self.jacobian.shapes)

        if failed:
            return None
        return (lambda each: pulled(solved(each))) if self.is_of_rows else (lambda each: solved(pulled(each)))
