"""The update from the trusted rows at fixed settings: a Gaussian process, batched over the settings.

A label that is not Gaussian is stood in for by a Gaussian observation, its *site*, which expectation propagation
refines. Everything after that, leave-one-out included, is closed form.

The covariance runs over *slots*. Either a slot is a row, and the outputs are independent columns that share the
covariance, or a slot is one output of one row, and there is a single column.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.modes.likelihoods import Likelihood

_SITE_DAMPING = 0.7


@dataclass(frozen=True)
class Process:
    """A Gaussian prior on the outputs at the trusted rows."""

    mean: Tensor  # (..., rows, outputs)
    covariance: Tensor  # (..., slots, slots)


@dataclass(frozen=True)
class Sites:
    values: Tensor  # (..., rows, outputs)
    variances: Tensor  # (..., rows, 1)


@dataclass(frozen=True)
class Conditioned:
    sites: Sites
    precision: Tensor  # the inverse of the covariance plus the sites' variances
    duals: Tensor  # (..., slots, columns): the posterior mean is mean + covariance @ duals
    copies: int  # how many independent columns the labels inform
    left_out_mean: Tensor  # (..., rows, outputs)
    left_out_covariance: Tensor  # (..., rows, slots per row, slots per row)
    left_out_log_density: Tensor  # (..., rows)
    site_excess: Tensor  # (..., rows): the log density of each label, less that of its site
    log_evidence: Tensor  # (...,)

    @property
    def left_out_variance(self) -> Tensor:
        return _typical_variance(self.left_out_covariance)


def first_sites(process: Process, targets: Tensor, likelihood: Likelihood) -> Sites:
    if likelihood.is_gaussian:
        return Sites(targets, torch.zeros_like(targets[:, :1]))
    covariance = _blocks(process.covariance, _slots_by_row(process.covariance, len(targets)))
    return _matching_sites(process.mean, covariance, targets, likelihood)


def refined_sites(state: Conditioned, targets: Tensor, likelihood: Likelihood) -> Sites:
    """One damped round of expectation propagation on all rows at once."""
    if likelihood.is_gaussian:
        return state.sites
    old, new = state.sites, _matching_sites(state.left_out_mean, state.left_out_covariance, targets, likelihood)
    on_old, on_new = (1 - _SITE_DAMPING) / old.variances, _SITE_DAMPING / new.variances
    return Sites((on_old * old.values + on_new * new.values) / (on_old + on_new), 1 / (on_old + on_new))


def condition(process: Process, sites: Sites, targets: Tensor, likelihood: Likelihood) -> Conditioned:
    slots = _slots_by_row(process.covariance, len(targets))
    per_slot = sites.variances.expand(*sites.variances.shape[:-1], slots.shape[1])
    factor = torch.linalg.cholesky(process.covariance + torch.diag_embed(per_slot.flatten(-2)))
    precision = torch.cholesky_inverse(factor)
    residuals = (sites.values - process.mean).reshape(*precision.shape[:-1], -1)
    duals, copies = precision @ residuals, likelihood.free_outputs(residuals.shape[-1])

    errors, spread, site_density = _leave_out(precision, duals, slots, copies)
    mean, covariance = sites.values - errors.flatten(-2), spread - torch.diag_embed(per_slot)
    log_density = likelihood.log_density(mean, _typical_variance(covariance), targets).value
    excess = log_density - site_density
    joint = -(residuals * duals).sum((-2, -1)) / 2 - copies * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return Conditioned(sites, precision, duals, copies, mean, covariance, log_density, excess, joint + excess.sum(-1))


def leave_groups_out(state: Conditioned, groups: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each row's outputs given only the other groups, and the log density of its group's labels given them."""
    if groups is None:
        return state.left_out_mean, state.left_out_log_density
    mean, log_density = torch.empty_like(state.left_out_mean), torch.empty_like(state.left_out_log_density)
    slots, order = _slots_by_row(state.precision, len(groups)), groups.argsort(stable=True)
    _, codes, counts = groups.unique(return_inverse=True, return_counts=True)
    for size in counts.unique():  # groups of one size are solved as a batch
        rows = order[counts[codes[order]] == size].view(-1, int(size))
        errors, _, site_density = _leave_out(state.precision, state.duals, slots[rows].flatten(1), state.copies)
        mean[..., rows, :] = state.sites.values[..., rows, :] - errors.reshape(*errors.shape[:-2], int(size), -1)
        log_density[..., rows] = (site_density + state.site_excess[..., rows].sum(-1)).unsqueeze(-1)
    return mean, log_density


def _leave_out(precision: Tensor, duals: Tensor, sets: Tensor, copies: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each set of slots: its sites' errors when the rest predict them, the errors' covariance and log density."""
    blocks, pulls = _blocks(precision, sets), duals[..., sets, :]
    single = sets.shape[1] == 1  # spares a factorisation per number
    covariance = 1 / blocks if single else torch.linalg.inv(blocks)
    log_determinant = blocks[..., 0, 0].log() if single else blocks.logdet()
    errors = _times(covariance, pulls)
    return errors, covariance, (copies * log_determinant - (errors * pulls).sum((-2, -1))) / 2


def _matching_sites(mean: Tensor, covariance: Tensor, targets: Tensor, likelihood: Likelihood) -> Sites:
    """The Gaussian observations that move uncertain outputs just as their labels do."""
    variance = _typical_variance(covariance)
    density = likelihood.log_density(mean, variance, targets)
    site_variance = 1 / density.curvature - variance
    moved = _times(covariance, density.gradient.unflatten(-1, (covariance.shape[-1], -1))).flatten(-2)
    return Sites(mean + moved + site_variance * density.gradient, site_variance)


def _typical_variance(covariance: Tensor) -> Tensor:
    """One number per row. Only a softmax ties several slots to one label, and it ignores what they have in common."""
    size, variance = covariance.shape[-1], covariance.diagonal(dim1=-2, dim2=-1).mean(-1)
    if size > 1:
        variance = (variance - covariance.mean((-2, -1))) * size / (size - 1)
    return variance.clamp(min=torch.finfo(variance.dtype).tiny).unsqueeze(-1)


def _slots_by_row(matrix: Tensor, rows: int) -> Tensor:
    return torch.arange(matrix.shape[-1], device=matrix.device).view(rows, -1)


def _blocks(matrix: Tensor, sets: Tensor) -> Tensor:
    return matrix[..., sets[:, :, None], sets[:, None, :]]


def _times(blocks: Tensor, columns: Tensor) -> Tensor:
    return blocks * columns if blocks.shape[-1] == 1 else blocks @ columns
