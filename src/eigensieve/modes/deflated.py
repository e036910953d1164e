"""Solves with `F + ridge I` from products alone. Known modes are solved exactly, and conjugate gradients do the rest.

This is deflation (Saad, Yeung, Erhel and Guyomarc'h, 2000). It needs no mode to be exact, only its features.
"""

import torch
from torch import Tensor

from eigensieve.kernel.jacobian import Jacobian
from eigensieve.modes.leverage import Influence
from eigensieve.objective.whitening import Whitening
from eigensieve.progress import Progress
from eigensieve.weights import flatten, unflatten

_MOST_ITERATIONS, _TINY = 300, 1e-300
_TOLERANCE = 0.005  # of the squared size of a solution's effect on the rows
_STEPS_TO_COME = 5  # as large as the latest, is what is taken to be left


class Deflated:
    """`F = A^T A`, with `A` the whitened Jacobian. Vectors of parameters are (count, parameters)."""

    def __init__(self, jacobian: Jacobian, whitening: Whitening, known: Influence, progress: Progress) -> None:
        self._jacobian, self._whitening, self._progress = jacobian, whitening, progress
        self._modes, self._features = known.modes, known.features.flatten(0, 1)
        self.slack = 1.0  # how many times the usual tolerance will do
        self.unsolved = 0.0  # the largest share that a solve has left

    def push(self, vectors: Tensor) -> Tensor:
        return self._whitening.apply(self._jacobian.matvec(unflatten(vectors, self._jacobian.shapes)))

    def pull(self, changes: Tensor) -> Tensor:
        return flatten(self._jacobian.rmatvec(self._whitening.transpose(changes)), self._jacobian.shapes).to(changes)

    def within(self, vectors: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
        """The solutions within the known modes, and `A` times them."""
        return self._along(self._modes.project(unflatten(vectors, self._jacobian.shapes)), ridge)

    def solve(self, vectors: Tensor, ridge: float, offset: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """The solutions, and `offset` plus `A` times them."""
        solution, effect = self.within(vectors, ridge)
        left = vectors - self.pull(effect) - ridge * solution
        effect = effect + offset
        direction, change = torch.zeros_like(solution), torch.zeros_like(effect)
        size = last = gain = _squares(left)
        for iteration in range(_MOST_ITERATIONS):
            # The error's energy is at most `size / ridge`, and most often far less.
            error = size / ridge if ridge else torch.where(size > 0, torch.inf, 0.0).to(size)
            error = error.minimum(_STEPS_TO_COME * gain) if iteration > 1 else error
            if (unsolved := float((error / (_squares(effect) + _TINY)).max())) <= self.slack * _TOLERANCE:
                break
            self._progress("Solving", iteration, _MOST_ITERATIONS)
            pushed, carried = self.push(left), size / (last + _TINY)
            seen = self._features.T @ self._whitening.transpose(pushed).flatten(1).T
            known, known_change = self._along(seen, ridge)
            direction = left - known + carried[:, None] * direction
            change = pushed - known_change + carried[:, None, None] * change
            length = (left * direction).sum(1) / (_squares(change) + ridge * _squares(direction) + _TINY)
            solution, effect = solution + length[:, None] * direction, effect + length[:, None, None] * change
            left = left - length[:, None] * (self.pull(change) + ridge * direction)
            gain, last, size = length * size, size, _squares(left)
        self.unsolved = max(self.unsolved, min(unsolved, 1.0))
        return solution, effect

    def _along(self, vectors: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
        """From (modes, count) coefficients of the right-hand sides."""
        coefficients = vectors / (self._modes.eigenvalues[:, None] + ridge)
        change = (self._features @ coefficients).T.unflatten(1, self._jacobian.outputs.shape)
        return flatten(self._modes.as_update(coefficients), self._jacobian.shapes), self._whitening.apply(change)


def _squares(vectors: Tensor) -> Tensor:
    return vectors.flatten(1).square().sum(1)
