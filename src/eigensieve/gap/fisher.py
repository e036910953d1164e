"""The modes of `F = sum J^T W J` on the training rows, found among the rows or the parameters, whichever are fewer."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from eigensieve.gap.per_row import hessian_root
from eigensieve.gap.problem import Problem
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import row_slices
from eigensieve.modes.spectrum import decompose
from eigensieve.parallel.shares import shared_gram

_DENSE_OUTPUTS = 128


class Fisher(ABC):
    """With `W^(1/2) J = U diag(eigenvalues)^(1/2) V^T`."""

    eigenvalues: Tensor  # (modes,)
    response: Tensor  # (rows, C, modes): J V, how the outputs move along each mode
    _unresolved: Tensor  # (rows, C, C): the part of J_i J_i^T that lies in no mode

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.gradient = problem.objective.gradient(problem.outputs, problem.targets)
        self.hessian = problem.objective.hessian(problem.outputs)
        self._jacobian = Linearization(problem.net, problem.readout).jacobian(problem.x)

    @abstractmethod
    def solve(self, pull: Tensor, ridge: float) -> Tensor:
        """`(F + ridge I)^+ pull`, for `pull` of shape (..., parameters)."""

    def spread(self, ridge: float) -> Tensor:
        """`J_i (F + ridge I)^+ J_i^T` for each row."""
        along_modes = self.spread_along(1 / (self.eigenvalues + ridge))
        return along_modes + self._unresolved / ridge if self._moves_off_the_modes(ridge) else along_modes

    def spread_along(self, variances: Tensor) -> Tensor:
        """`J_i V diag(variances) V^T J_i^T` for each row."""
        return (self.response * variances) @ self.response.mT

    def push(self, direction: Tensor) -> Tensor:
        return self._jacobian.matvec(self.problem.unflatten(direction))

    def pull(self, cotangent: Tensor) -> Tensor:
        return self.problem.flatten(self._jacobian.rmatvec(cotangent))

    def _moves_off_the_modes(self, ridge: float) -> bool:
        # Dividing by a ridge near the rounding error of F would only magnify that error.
        return len(self.eigenvalues) < len(self.problem.weights) and ridge > 1e-11 * float(self.eigenvalues[:1].sum())


class _AmongRows(Fisher):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        shape, root, kernel = problem.outputs.shape, hessian_root(self.hessian), shared_gram(self._jacobian)
        half = (root.mT @ kernel.unflatten(0, shape)).flatten(0, 1).T
        spectrum = decompose((root.mT @ half.unflatten(0, shape)).flatten(0, 1))
        self.eigenvalues = spectrum.eigenvalues
        self.response = (half @ spectrum.eigenvectors / spectrum.eigenvalues.sqrt()).unflatten(0, shape)
        diagonal = kernel.view(shape + shape).diagonal(0, 0, 2).permute(2, 0, 1)
        # At full rank this is rounding alone, which a small ridge would magnify.
        self._unresolved = (diagonal - self.response @ self.response.mT) * (len(self.eigenvalues) < len(kernel))
        self._basis = (root @ spectrum.eigenvectors.unflatten(0, shape)).flatten(0, 1)

    def solve(self, pull: Tensor, ridge: float) -> Tensor:
        def pulled(along: Tensor) -> Tensor:
            return self.pull((along @ self._basis.T).unflatten(-1, self.gradient.shape))

        along = self.push(pull).flatten(-2) @ self._basis / (self.eigenvalues + ridge)
        return (pull - pulled(along)) / ridge if self._moves_off_the_modes(ridge) else pulled(along / self.eigenvalues)


class _AmongParameters(Fisher):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        chunks = row_slices(problem.rows, max(1, _DENSE_OUTPUTS // problem.outputs.shape[1]))
        dense = torch.cat([self._dense(self._jacobian.take(rows)) for rows in chunks])
        spectrum = decompose(dense.flatten(0, 1).T @ (self.hessian @ dense).flatten(0, 1))
        self.eigenvalues, self._directions = spectrum.eigenvalues, spectrum.eigenvectors
        self.response = dense @ self._directions
        self._unresolved = dense @ dense.mT - self.response @ self.response.mT

    def solve(self, pull: Tensor, ridge: float) -> Tensor:
        along = pull @ self._directions
        step = along / (self.eigenvalues + ridge) @ self._directions.T
        return step + (pull - along @ self._directions.T) / ridge if self._moves_off_the_modes(ridge) else step

    def _dense(self, part: Jacobian) -> Tensor:
        picks = torch.eye(part.outputs.numel()).to(part.outputs).view(part.outputs.shape * 2)
        return self.problem.flatten(part.rmatvec(picks))


def fisher_of(problem: Problem) -> Fisher:
    return _AmongRows(problem) if problem.outputs.numel() < len(problem.weights) else _AmongParameters(problem)
