"""The update from the trusted rows at fixed hyperparameters: a Gaussian process, batched over the hyperparameters.

A label that is not Gaussian is replaced by a Gaussian pseudo-observation. Everything after that,
leave-one-out included, is closed form.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from eigensieve.modes.leverage import left_out_residuals


@dataclass(frozen=True)
class Process:
    """A Gaussian prior on the outputs at the trusted rows."""

    mean: Tensor  # (..., rows, outputs)
    covariance: Tensor  # (..., slots, slots)


@dataclass(frozen=True)
class PseudoObservations:
    values: Tensor  # (..., rows, outputs)
    variances: Tensor  # (..., rows, k, k), for `k` slots a row


class Conditioned:
    """The posterior mean is `mean + covariance @ duals`. Of the outputs that share a slot, `free` count as evidence."""

    def __init__(self, process: Process, observations: PseudoObservations, free: int = 1) -> None:
        self.observations, self.free = observations, free
        system = process.covariance.clone()
        self._slots = torch.arange(system.shape[-1], device=system.device).view(process.mean.shape[-2], -1)
        system[..., self._slots[:, :, None], self._slots[:, None, :]] += observations.variances
        self._factor = torch.linalg.cholesky(system)
        self._residuals = by_slot(observations.values - process.mean, self._slots.numel())
        self.duals = torch.cholesky_solve(self._residuals, self._factor)  # (..., slots, columns)

    @cached_property
    def precision(self) -> Tensor:
        """The inverse of the covariance plus the observations' variances."""
        return torch.cholesky_inverse(self._factor)

    @property
    def log_evidence(self) -> Tensor:
        """Of the observations, up to a constant."""
        return -(self._residuals * self.duals).sum((-2, -1)) / 2 - self.free * diagonal(self._factor).log().sum(
            (-2, -1)
        )

    @property
    def left_out_variance(self) -> Tensor:
        """Of each slot's outputs given the other slots' observations: (..., slots, 1)."""
        variance = 1 / diagonal(self.precision) - diagonal(self.observations.variances).flatten(-3, -2)
        return variance.clamp(min=torch.finfo(variance.dtype).tiny)

    def left_out(self, groups: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each row's outputs given only the other groups, and its group's log density given them."""
        errors = self.duals.new_empty(*self.duals.shape[:-2], *self.observations.values.shape[-2:])
        log_density = torch.empty_like(errors[..., 0])
        each_alone = torch.arange(len(self._slots), device=errors.device)[:, None]
        for rows in [each_alone] if groups is None else _equal_groups(groups):
            slots = self._slots[rows].flatten(1)
            blocks, duals = self.precision[..., slots[:, :, None], slots[:, None, :]], self.duals[..., slots, :]
            missed = left_out_residuals(blocks, duals)
            errors[..., rows, :] = missed.reshape(*missed.shape[:-2], rows.shape[1], -1)
            log_determinant = blocks[..., 0, 0].log() if slots.shape[1] == 1 else blocks.logdet()
            log_density[..., rows] = (self.free * log_determinant - (missed * duals).sum((-2, -1)))[..., None] / 2
        return self.observations.values - errors, log_density


def by_slot(values: Tensor, slots: int) -> Tensor:
    """(..., rows, outputs) as (..., slots, columns)."""
    return values.flatten(-2).unflatten(-1, (slots, -1))


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1).unsqueeze(-1)


def group_totals(values: Tensor, groups: Tensor | None) -> Tensor:
    """Each row's entry, along the last dimension, becomes its group's total."""
    if groups is None:
        return values
    codes = groups.unique(return_inverse=True)[1]
    return torch.zeros_like(values).index_add_(-1, codes, values)[..., codes]


def _equal_groups(groups: Tensor) -> list[Tensor]:
    """For each size, the (groups, size) rows of the groups that have it, which are solved as a batch."""
    _, codes, counts = groups.unique(return_inverse=True, return_counts=True)
    order = groups.argsort(stable=True)
    return [order[counts[codes[order]] == size].view(-1, int(size)) for size in counts.unique()]
