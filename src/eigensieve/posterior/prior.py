"""The terms together, and what they come to on the trusted rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from eigensieve.kernel.rows import Inputs
from eigensieve.labelled import Labelled
from eigensieve.linearized import Fold
from eigensieve.objective.objective import Objective
from eigensieve.posterior.beliefs import Units, units_of
from eigensieve.posterior.conditioning import Process
from eigensieve.posterior.terms import Effect, Learned, Points, Term, Trend

_LEAST_RELATIVE_NOISE = 1e-10  # keeps the covariance factorable when labels are exact or rows repeat


@dataclass(frozen=True)
class Shift:
    """The terms as matrices on the trusted rows.

    Under a vector of settings, one per term, the outputs have the mean `base + factors @ means` and the covariance
    `variances @ kernels`.
    """

    terms: Sequence[Term]  # the trends, then the effects
    base: Tensor  # (rows, outputs)
    means: Tensor  # (trends, rows, outputs)
    kernels: Tensor  # (effects, slots, slots)
    targets: Tensor
    objective: Objective
    units: Units
    groups: Tensor | None = None  # (rows,): rows with one code are left out together
    chances: Tensor | None = None  # (rows,): that each label is usual; a doubted one gets more noise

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
        return own if self.chances is None else replace(own, chances=self.chances[rows])

    def split(self, settings: Tensor) -> tuple[Tensor, Tensor]:
        """The trends' factors and the effects' variances."""
        factors, log_variances = settings.split([len(self.means), len(self.kernels)], dim=-1)
        return factors, log_variances.exp()

    def process(self, settings: Tensor) -> Process:
        factors, variances = self.split(settings)
        covariance = torch.tensordot(variances, self.kernels, dims=1)
        covariance.diagonal(dim1=-2, dim2=-1).mul_(1 + _LEAST_RELATIVE_NOISE)
        return Process(self.base + torch.tensordot(factors, self.means, dims=1), covariance)


@dataclass(frozen=True)
class Draws:
    """Fits to the trusted rows under several vectors of settings, along the first dimension."""

    settings: Tensor
    log_weights: Tensor
    temperatures: Tensor  # what each fit's outputs are divided by, to allow for their variance
    duals: Tensor
    site_variances: Tensor
    left_out: Tensor  # (draws, rows, outputs)
    left_out_variance: Tensor  # (draws, slots, 1)
    left_out_log_density: Tensor  # (draws, rows): how much of the log weight each row's group gave


class Hypothesis(Protocol):
    """A belief about all the settings together, with a way to fit under it."""

    @property
    def name(self) -> str: ...

    def draw(self, shift: Shift, generator: torch.Generator) -> Draws: ...


@dataclass(frozen=True)
class Prior:
    learned: Learned
    terms: Sequence[Term]
    hypotheses: Sequence[Hypothesis]


class Scaled:
    """A prior's terms, with each trend centred and each effect sized on the trusted rows."""

    def __init__(self, prior: Prior, rows: Labelled[Inputs]) -> None:
        learned, targets = prior.learned, rows.y
        self.trusted = trusted = Points(learned, rows.x, rows.groups)
        chances = torch.ones_like(targets[:, 0]) if rows.weights is None else rows.weights
        trends = [term for term in prior.terms if isinstance(term, Trend)]
        self.effects = [term for term in prior.terms if isinstance(term, Effect)]
        base = trusted.under(learned.fold)
        # Centred on the rows that carry the information.
        curvature = learned.objective.log_density(base, targets, chances).curvature
        self._trends = [
            term.fold - Fold(intercept=(curvature * trusted.under(term.fold)).sum(0) / curvature.sum())
            if term.centred
            else term.fold
            for term in trends
        ]
        kernels = self._stacked_kernels(trusted, None)
        self._sizes = torch.stack(
            [term.size(each, len(base)) for term, each in zip(self.effects, kernels, strict=True)]
        )
        means, kernels = self.means(trusted), kernels.div_(self._sizes[:, None, None])
        units = units_of(base, targets, chances, learned.objective, learned.error)
        self.shift = Shift(
            [*trends, *self.effects], base, means, kernels, targets, learned.objective, units, rows.groups, rows.weights
        )

    def means(self, points: Points) -> Tensor:
        means = [points.under(fold) for fold in self._trends]
        return torch.stack(means) if means else points.outputs.new_zeros(0, *points.outputs.shape)

    def kernels(self, points: Points, others: Points) -> Tensor:
        return self._stacked_kernels(points, others).div_(self._sizes[:, None, None])

    def diagonals(self, points: Points) -> Tensor:
        """Of each effect's kernel: (effects, slots)."""
        diagonals = [term.kernel(points).diagonal().clone() for term in self.effects]
        return torch.stack(diagonals) / self._sizes[:, None]

    def fold(self, factors: Tensor, duals: Tensor) -> Fold:
        """The departure from training, for a factor per trend and (effects, slots, columns) duals."""
        trends = (fold * factor for fold, factor in zip(self._trends, factors, strict=True))
        effects = zip(self.effects, duals / self._sizes[:, None, None], strict=True)
        return sum((term.fold(self.trusted, each) for term, each in effects), sum(trends, Fold()))

    def _stacked_kernels(self, points: Points, others: Points | None) -> Tensor:
        slots = [each.jacobian.outputs.numel() for each in (points, others or points)]
        kernels = points.outputs.new_empty(len(self.effects), *slots)  # filled in turn, as they may be large
        for kernel, term in zip(kernels, self.effects, strict=True):
            kernel.copy_(term.kernel(points, others))
        return kernels
