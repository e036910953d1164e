"""The terms together, and what they come to on the trusted rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from eigensieve.kernel.rows import Inputs
from eigensieve.labelled import Labelled
from eigensieve.linearized import LinearizedUpdate
from eigensieve.objective.objective import Objective
from eigensieve.shift.conditioning import Process
from eigensieve.shift.hyperpriors import Units, units_of
from eigensieve.shift.terms import Kernel, Learned, MeanFunction, Points, Term

_LEAST_RELATIVE_NOISE = 1e-10  # keeps the covariance factorable when labels are exact or rows repeat


@dataclass(frozen=True)
class Shift:
    """The terms as matrices on the trusted rows.

    Under a vector of hyperparameters, one per term, the outputs have the mean `base + factors @ means` and the
    covariance `variances @ kernels`.
    """

    terms: Sequence[Term]  # the mean functions, then the kernels
    base: Tensor  # (rows, outputs)
    means: Tensor  # (mean functions, rows, outputs)
    kernels: Tensor  # (kernels, slots, slots)
    targets: Tensor
    objective: Objective
    units: Units
    groups: Tensor | None = None  # (rows,): rows with one code are left out together
    inliers: Tensor | None = None  # (rows,): the probability that each label is one; the less, the more noise

    @property
    def slots_a_row(self) -> int:
        return self.kernels.shape[1] // len(self.base)

    @property
    def free(self) -> int:
        """How many of the outputs that share a slot can move the predictions independently."""
        return self.objective.free_outputs(self.base.shape[1] // self.slots_a_row)

    def take(self, rows: Tensor) -> Self:
        slots = torch.arange(self.kernels.shape[1], device=rows.device).view(len(self.base), -1)[rows].flatten()
        base, means, kernels = self.base[rows], self.means[:, rows], self.kernels[:, slots[:, None], slots]
        own = replace(self, base=base, means=means, kernels=kernels, targets=self.targets[rows], groups=None)
        return own if self.inliers is None else replace(own, inliers=self.inliers[rows])

    def split(self, hyperparameters: Tensor) -> tuple[Tensor, Tensor]:
        """The mean functions' factors and the kernels' variances."""
        factors, log_variances = hyperparameters.split([len(self.means), len(self.kernels)], dim=-1)
        return factors, log_variances.exp()

    def process(self, hyperparameters: Tensor) -> Process:
        factors, variances = self.split(hyperparameters)
        covariance = torch.tensordot(variances, self.kernels, dims=1)
        covariance.diagonal(dim1=-2, dim2=-1).mul_(1 + _LEAST_RELATIVE_NOISE)
        return Process(self.base + torch.tensordot(factors, self.means, dims=1), covariance)


@dataclass(frozen=True)
class Draws:
    """Fits to the trusted rows under several vectors of hyperparameters, along the first dimension."""

    hyperparameters: Tensor
    log_weights: Tensor
    temperatures: Tensor  # what each fit's outputs are divided by, to allow for their variance
    duals: Tensor
    observation_variances: Tensor
    left_out: Tensor  # (draws, rows, outputs)
    left_out_variance: Tensor  # (draws, slots, 1)
    left_out_log_density: Tensor  # (draws, rows): how much of the log weight each row's group gave


class Component(Protocol):
    """One component of a mixture over all the hyperparameters, with a way to fit under it."""

    @property
    def name(self) -> str: ...

    def draw(self, shift: Shift, generator: torch.Generator) -> Draws: ...


@dataclass(frozen=True)
class ShiftPrior:
    learned: Learned
    terms: Sequence[Term]
    components: Sequence[Component]


class Scaled:
    """A prior's terms, with each mean function centred and each kernel sized on the trusted rows."""

    def __init__(self, prior: ShiftPrior, rows: Labelled[Inputs]) -> None:
        learned, targets = prior.learned, rows.y
        self.trusted = trusted = Points(learned, rows.x, rows.groups)
        inliers = torch.ones_like(targets[:, 0]) if rows.weights is None else rows.weights
        mean_terms = [term for term in prior.terms if isinstance(term, MeanFunction)]
        self.kernel_terms = [term for term in prior.terms if isinstance(term, Kernel)]
        base = trusted.under(learned.update)
        # Centred on the rows that carry the information.
        curvature = learned.objective.log_density(base, targets, inliers).curvature
        self._means = [
            term.update - LinearizedUpdate(intercept=(curvature * trusted.under(term.update)).sum(0) / curvature.sum())
            if term.centred
            else term.update
            for term in mean_terms
        ]
        kernels = self._stacked_kernels(trusted, None)
        self._sizes = torch.stack(
            [term.size(each, len(base)) for term, each in zip(self.kernel_terms, kernels, strict=True)]
        )
        means, kernels = self.means(trusted), kernels.div_(self._sizes[:, None, None])
        units = units_of(base, targets, inliers, learned.objective, learned.error)
        self.shift = Shift(
            [*mean_terms, *self.kernel_terms],
            base,
            means,
            kernels,
            targets,
            learned.objective,
            units,
            rows.groups,
            rows.weights,
        )

    def means(self, points: Points) -> Tensor:
        means = [points.under(update) for update in self._means]
        return torch.stack(means) if means else points.outputs.new_zeros(0, *points.outputs.shape)

    def kernels(self, points: Points, others: Points) -> Tensor:
        return self._stacked_kernels(points, others).div_(self._sizes[:, None, None])

    def diagonals(self, points: Points) -> Tensor:
        """Of each kernel: (kernels, slots)."""
        diagonals = [term.kernel(points).diagonal().clone() for term in self.kernel_terms]
        return torch.stack(diagonals) / self._sizes[:, None]

    def as_update(self, factors: Tensor, duals: Tensor) -> LinearizedUpdate:
        """The departure from training, for a factor per mean function and (kernels, slots, columns) duals."""
        mean_terms = (update * factor for update, factor in zip(self._means, factors, strict=True))
        kernel_terms = zip(self.kernel_terms, duals / self._sizes[:, None, None], strict=True)
        return sum(
            (term.as_update(self.trusted, each) for term, each in kernel_terms), sum(mean_terms, LinearizedUpdate())
        )

    def _stacked_kernels(self, points: Points, others: Points | None) -> Tensor:
        slots = [each.jacobian.outputs.numel() for each in (points, others or points)]
        kernels = points.outputs.new_empty(len(self.kernel_terms), *slots)  # filled in turn, as they may be large
        for kernel, term in zip(kernels, self.kernel_terms, strict=True):
            kernel.copy_(term.kernel(points, others))
        return kernels
