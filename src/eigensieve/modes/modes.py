"""The modes of a Fisher matrix `F = sum J^T W J`, however they were found."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.weights import Sizes, flatten, unflatten


@dataclass(frozen=True)
class Modes(ABC):
    """Orthonormal directions `V` in parameter space, with `V^T F V = diag(eigenvalues)`.

    Coefficients are (modes,) or (modes, columns), and a tangent has a leading dimension for any columns. There are
    several columns where a model's outputs share the kernel of one: each output then has its own.
    """

    eigenvalues: Tensor  # (modes,), descending
    negative_gradient: Tensor  # of the loss, as coefficients

    @abstractmethod
    def as_update(self, coefficients: Tensor) -> Tangent:
        """`V c`: the change of weights."""

    @abstractmethod
    def project(self, tangent: Tangent) -> Tensor:
        """`V^T v`: the coefficients of a change of weights."""

    def features(self, jacobian: Jacobian) -> Tensor:
        """`J V`: how far a unit step along each mode moves each output, of shape (rows * outputs, modes)."""
        return jacobian.matvec(self.as_update(torch.eye(len(self.eigenvalues)).to(self.eigenvalues))).flatten(1).T

    def step(self, ridge: float) -> Tensor:
        """The coefficients of the Gauss-Newton step under this ridge."""
        return (self.negative_gradient.t() / (self.eigenvalues + ridge)).t()

    @property
    def top(self) -> float:
        """The largest eigenvalue, or 0."""
        return float(self.eigenvalues[:1].sum())


@dataclass(frozen=True)
class RowModes(Modes):
    """Held as combinations of some rows' gradients, so that nothing has the size of the parameters."""

    span: Jacobian
    weights: Weights | None  # of the parameters in the kernel
    basis: Tensor  # (rows * outputs, modes)
    rough: bool = field(default=False, kw_only=True)  # whether features may be multiplied out in single precision

    def as_update(self, coefficients: Tensor) -> Tangent:
        return self.span.rmatvec((self.basis @ coefficients).t().unflatten(-1, self.span.outputs.shape), self.weights)

    def project(self, tangent: Tangent) -> Tensor:
        return (self.span.matvec(tangent).flatten(-2) @ self.basis).t()

    def features(self, jacobian: Jacobian) -> Tensor:
        if not self.rough:
            return jacobian.gram(self.span, self.weights) @ self.basis
        kernel = jacobian.rounded().gram(self.span.rounded(), self.weights)
        return (kernel @ self.basis.to(kernel)).to(self.basis)


@dataclass(frozen=True)
class ParameterModes(Modes):
    """Held as vectors of parameters, which are only made when they are asked for."""

    shapes: Sizes
    directions: Callable[[], Tensor]  # (parameters, modes)

    def as_update(self, coefficients: Tensor) -> Tangent:
        return unflatten((self.directions() @ coefficients).t(), self.shapes)

    def project(self, tangent: Tangent) -> Tensor:
        return (flatten(tangent, self.shapes) @ self.directions()).t()


def decompose(matrix: Tensor, *, keep_null: bool = False) -> tuple[Tensor, Tensor]:
    """The descending eigenvalues of a positive semi-definite matrix, and its eigenvectors.

    Those that rounding alone could have made are left out or, with `keep_null`, given an eigenvalue of zero.
    """
    eigenvalues, eigenvectors = (part.flip(-1) for part in torch.linalg.eigh(matrix))
    resolved = _are_resolved(eigenvalues)
    if keep_null:
        return eigenvalues * resolved, eigenvectors
    return eigenvalues[resolved], eigenvectors[:, resolved]


def resolved_eigenvalues(matrix: Tensor) -> Tensor:
    """Those of `decompose`, at a third of the cost."""
    eigenvalues = torch.linalg.eigvalsh(matrix).flip(-1)
    return eigenvalues[_are_resolved(eigenvalues)]


def _are_resolved(eigenvalues: Tensor) -> Tensor:
    return eigenvalues > eigenvalues[:1].clamp(min=0) * len(eigenvalues) * torch.finfo(eigenvalues.dtype).eps
