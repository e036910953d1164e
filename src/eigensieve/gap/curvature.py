"""The spectrum of `F = sum J^T W J`, from passes through the network alone: no Jacobian and no matrix is held."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.gap.problem import Problem
from eigensieve.kernel.rows import Rows
from eigensieve.modes.spectrum import decompose

_MOST_ITERATIONS, _ITERATIONS_A_LOOK = 80, 4
_SETTLED = 0.01
_NUDGE = 1e-8  # relative to the weights: the square root of float64's precision


@dataclass(frozen=True)
class Quadrature:
    """For one vector `v` and any smooth `f`, `v^T f(F) v` is about `sum(masses * f(nodes))`."""

    nodes: Tensor  # descending
    masses: Tensor

    def inverse_form(self, ridge: float) -> float:
        return float((self.masses / (self.nodes + ridge)).sum())

    @property
    def top(self) -> float:
        return float(self.nodes[:1].sum())


def fisher_times(problem: Problem, weights: Tensor, direction: Tensor) -> Tensor:
    """`F v` for a unit vector. `J v` is a finite difference, which unlike forward mode works for every layer."""
    nudge = _NUDGE * (1 + float(weights.norm()))
    nudged = problem.outputs_at(weights + nudge * direction)

    def weighted_change(outputs: Tensor, rows: Rows) -> Tensor:
        return (problem.objective.hessian(outputs) * (nudged[rows] - outputs)[:, None, :]).sum(-1) / nudge

    return problem.pull_back(weights, weighted_change)[0]


def lanczos(problem: Problem, weights: Tensor, start: Tensor, settles: Callable[[Quadrature], float]) -> Quadrature:
    """The quadrature of `F` at `weights` for the vector `start`, refined until `settles` of it stops changing."""
    length = float(start.norm())
    if length == 0:
        return Quadrature(start[:0], start[:0])
    diagonal: list[float] = []
    beside = [0.0]
    previous, vector, last = torch.zeros_like(start), start / length, 0.0
    while True:
        product = fisher_times(problem, weights, vector)
        diagonal.append(float(product @ vector))
        product -= diagonal[-1] * vector + beside[-1] * previous
        beside.append(float(product.norm()))
        exhausted = len(diagonal) == _MOST_ITERATIONS or not beside[-1] > 1e-7 * max(diagonal)
        if exhausted or len(diagonal) % _ITERATIONS_A_LOOK == 0:
            quadrature = _quadrature(start.new_tensor(diagonal), start.new_tensor(beside[1:-1]), length, problem.ridge)
            if exhausted or abs(settles(quadrature) - last) <= _SETTLED * last:
                return quadrature
            last = settles(quadrature)
        previous, vector = vector, product / beside[-1]


def _quadrature(diagonal: Tensor, beside: Tensor, length: float, ridge: float) -> Quadrature:
    spectrum = decompose(diagonal.diag() + beside.diag(1) + beside.diag(-1), keep_null=ridge > 0)
    return Quadrature(spectrum.eigenvalues, (length * spectrum.eigenvectors[0]).square())
