"""The ways in which deployment may differ from what training learned.

A kernel runs over *slots*. A slot is one output of one row, or a whole row where all outputs share the kernel.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from eigensieve.kernel.block import Weights
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import Inputs
from eigensieve.linearized import LinearizedUpdate
from eigensieve.modes.modes import RowModes
from eigensieve.objective.objective import Objective
from eigensieve.shift import hyperpriors
from eigensieve.shift.hyperpriors import Hyperprior
from eigensieve.stats.tails import Tail


class Linearized(Protocol):
    """A user's network, or a source model's feature maps."""

    def outputs(self, x: Any) -> Tensor:
        """Before any update."""

    def jacobian(self, x: Any) -> Jacobian:
        """Of every output, or one that all outputs share."""


@dataclass(frozen=True)
class Learned:
    """What training left, and every term starts from."""

    model: Linearized
    objective: Objective
    modes: RowModes
    update: LinearizedUpdate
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
        return self.learned.model.outputs(self.x)

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.learned.model.jacobian(self.x)

    @cached_property
    def features(self) -> Tensor:
        return self.learned.modes.features(self.jacobian)

    def under(self, update: LinearizedUpdate) -> Tensor:
        return update.at(self.outputs, self.jacobian)

    def by_slot(self, by_row: Tensor) -> Tensor:
        """A kernel between rows, repeated for each of a row's slots."""
        return torch.kron(by_row.to(self.outputs), torch.eye(self.jacobian.outputs.shape[1]).to(self.outputs))


class Term:
    """A term has one hyperparameter, which the posterior averages over."""

    name: str
    hyperprior: Hyperprior


@dataclass(frozen=True)
class MeanFunction(Term):
    """A known function of the rows. Its hyperparameter is the factor on it."""

    name: str
    hyperprior: Hyperprior
    update: LinearizedUpdate
    centred: bool = True  # whether it is taken about its mean on the trusted rows, so as not to double as an intercept


class Kernel(Term, ABC):
    """A random function of the rows. Its hyperparameter is the logarithm of its variance."""

    @abstractmethod
    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        """Between these rows and other ones, or among these: (slots, other slots)."""

    @abstractmethod
    def as_update(self, points: Points, duals: Tensor) -> LinearizedUpdate:
        """The weights that add `kernel(new rows, points) @ duals` to the outputs, for (slots, columns) duals."""

    def size(self, kernel: Tensor, rows: int) -> Tensor:
        """What its kernel on the trusted rows is divided by, so that one hyperprior suits every network."""
        return kernel.diagonal().mean()


class SmoothKernel(Kernel):
    """A kernel that changes smoothly from row to row."""

    hyperprior = hyperpriors.KERNEL

    def size(self, kernel: Tensor, rows: int) -> Tensor:
        return variation(kernel, rows)


@dataclass(frozen=True)
class OpenModes(SmoothKernel):
    """A change along the modes that training left open, which are those weaker than `below`."""

    below: float
    name: str = "open modes"
    hyperprior: Hyperprior = field(default_factory=lambda: hyperpriors.OPEN_KERNEL)

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return self._opened(points) @ (others or points).features.T

    def as_update(self, points: Points, duals: Tensor) -> LinearizedUpdate:
        return LinearizedUpdate(tangent=points.learned.modes.as_update(self._opened(points).T @ duals))

    def _opened(self, points: Points) -> Tensor:
        return points.features / (1 + points.learned.modes.eigenvalues / self.below)


@dataclass(frozen=True)
class TangentKernel(SmoothKernel):
    """A change of these parameters, whatever training saw: their tangent kernel."""

    name: str
    weights: Weights

    hyperprior = hyperpriors.UNTRAINED_KERNEL

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return points.jacobian.gram(None if others is None else others.jacobian, self.weights)

    def as_update(self, points: Points, duals: Tensor) -> LinearizedUpdate:
        return LinearizedUpdate(
            tangent=points.jacobian.rmatvec(duals.T.unflatten(1, points.jacobian.outputs.shape), self.weights)
        )


class Intercept(Kernel):
    name, hyperprior = "intercept", hyperpriors.INTERCEPT

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return points.by_slot(torch.ones(len(points.outputs), len((others or points).outputs)))

    def as_update(self, points: Points, duals: Tensor) -> LinearizedUpdate:
        return LinearizedUpdate(intercept=duals.reshape(points.outputs.shape).sum(0))


class Noise(Kernel):
    """Each row's own, so it says nothing of any other."""

    name, hyperprior = "noise", hyperpriors.NOISE

    def among(self, points: Points) -> Tensor:
        """Its kernel among these rows: (rows, rows)."""
        return torch.eye(len(points.outputs))

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        if others is None:
            return points.by_slot(self.among(points))
        return points.by_slot(torch.zeros(len(points.outputs), len(others.outputs)))

    def as_update(self, points: Points, duals: Tensor) -> LinearizedUpdate:
        return LinearizedUpdate()


class GroupNoise(Noise):
    """What the rows of one group share. New rows belong to new groups."""

    name, hyperprior = "groups", hyperpriors.GROUP

    def among(self, points: Points) -> Tensor:
        return super().among(points) if points.groups is None else points.groups[:, None] == points.groups


def variation(kernel: Tensor, rows: int) -> Tensor:
    """How much a kernel varies between rows. A tenth of its constant part stays in, so that one row has a size too."""
    constant = kernel.unflatten(1, (rows, -1)).unflatten(0, (rows, -1)).diagonal(dim1=1, dim2=3).mean()
    size = kernel.diagonal().mean() - 0.9 * constant
    return size.where(size > 0, 1.0)
