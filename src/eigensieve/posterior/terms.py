"""The ways in which deployment may differ from what training learned.

A kernel runs over *slots*. A slot is one output of one row, or a whole row where all outputs share the kernel.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from eigensieve.kernel.block import Weights
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs
from eigensieve.linearized import Fold
from eigensieve.modes.modes import RowModes
from eigensieve.objective.objective import Objective
from eigensieve.posterior import beliefs
from eigensieve.posterior.beliefs import Beliefs
from eigensieve.posterior.tails import Tail


@dataclass(frozen=True)
class Learned:
    """What training left, and every term starts from."""

    network: Linearization  # gives the outputs
    probe: Linearization  # gives the kernel: the same, or one readout that all outputs share
    objective: Objective
    modes: RowModes
    fold: Fold
    error: float  # the squared error per output that is usual on training rows
    tails: Sequence[Tail]  # of each numeric output on them


@dataclass(frozen=True)
class Points:
    """Any rows, as the terms see them."""

    learned: Learned
    x: Inputs
    groups: Tensor | None = None

    @cached_property
    def outputs(self) -> Tensor:
        """The network's own."""
        return self.learned.network.outputs(self.x)

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.learned.probe.jacobian(self.x)

    @cached_property
    def features(self) -> Tensor:
        return self.learned.modes.features(self.jacobian)

    def under(self, fold: Fold) -> Tensor:
        return fold.at(self.outputs, self.jacobian)

    def by_slot(self, by_row: Tensor) -> Tensor:
        """A kernel between rows, repeated for each of a row's slots."""
        return torch.kron(by_row.to(self.outputs), torch.eye(self.jacobian.outputs.shape[1]).to(self.outputs))


class Term:
    """A term has one setting, which the posterior averages over."""

    name: str
    beliefs: Beliefs


@dataclass(frozen=True)
class Trend(Term):
    """A known function of the rows. Its setting is the factor on it."""

    name: str
    beliefs: Beliefs
    fold: Fold
    centred: bool = True  # whether it is taken about its mean on the trusted rows, so as not to double as an intercept


class Effect(Term, ABC):
    """A random function of the rows. Its setting is the logarithm of its variance."""

    @abstractmethod
    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        """Between these rows and other ones, or among these: (slots, other slots)."""

    @abstractmethod
    def fold(self, points: Points, duals: Tensor) -> Fold:
        """The weights that add `kernel(new rows, points) @ duals` to the outputs, for (slots, columns) duals."""

    def size(self, kernel: Tensor, rows: int) -> Tensor:
        """What its kernel on the trusted rows is divided by, so that one belief suits every network."""
        return kernel.diagonal().mean()


class Shape(Effect):
    """An effect that changes smoothly from row to row."""

    beliefs = beliefs.SHAPE

    def size(self, kernel: Tensor, rows: int) -> Tensor:
        return variation(kernel, rows)


@dataclass(frozen=True)
class OpenModes(Shape):
    """A change along the modes that training left open, which are those weaker than `below`."""

    below: float
    name: str = "open modes"
    beliefs: Beliefs = field(default_factory=lambda: beliefs.OPEN_SHAPE)

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return self._opened(points) @ (others or points).features.T

    def fold(self, points: Points, duals: Tensor) -> Fold:
        return Fold(tangent=points.learned.modes.fold(self._opened(points).T @ duals))

    def _opened(self, points: Points) -> Tensor:
        return points.features / (1 + points.learned.modes.eigenvalues / self.below)


@dataclass(frozen=True)
class AnyChange(Shape):
    """A change of these parameters, whatever training saw: their tangent kernel."""

    name: str
    weights: Weights

    beliefs = beliefs.UNTRAINED_SHAPE

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return points.jacobian.gram(None if others is None else others.jacobian, self.weights)

    def fold(self, points: Points, duals: Tensor) -> Fold:
        return Fold(tangent=points.jacobian.rmatvec(duals.T.unflatten(1, points.jacobian.outputs.shape), self.weights))


class Intercept(Effect):
    name, beliefs = "intercept", beliefs.INTERCEPT

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return points.by_slot(torch.ones(len(points.outputs), len((others or points).outputs)))

    def fold(self, points: Points, duals: Tensor) -> Fold:
        return Fold(intercept=duals.reshape(points.outputs.shape).sum(0))


class Noise(Effect):
    """Each row's own, so it says nothing of any other."""

    name, beliefs = "noise", beliefs.NOISE

    def among(self, points: Points) -> Tensor:
        """Its kernel among these rows: (rows, rows)."""
        return torch.eye(len(points.outputs))

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        if others is None:
            return points.by_slot(self.among(points))
        return points.by_slot(torch.zeros(len(points.outputs), len(others.outputs)))

    def fold(self, points: Points, duals: Tensor) -> Fold:
        return Fold()


class GroupNoise(Noise):
    """What the rows of one group share. New rows belong to new groups."""

    name, beliefs = "groups", beliefs.GROUP

    def among(self, points: Points) -> Tensor:
        return super().among(points) if points.groups is None else points.groups[:, None] == points.groups


def variation(kernel: Tensor, rows: int) -> Tensor:
    """How much a kernel varies between rows. A tenth of its constant part stays in, so that one row has a size too."""
    constant = kernel.unflatten(1, (rows, -1)).unflatten(0, (rows, -1)).diagonal(dim1=1, dim2=3).mean()
    size = kernel.diagonal().mean() - 0.9 * constant
    return size.where(size > 0, 1.0)
