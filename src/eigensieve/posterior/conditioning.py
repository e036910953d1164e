"""The update from the trusted rows at fixed settings: a Gaussian process, batched over the settings.

A label that is not Gaussian is stood in for by a Gaussian observation, its *site*, which expectation propagation
refines. Everything after that, leave-one-out included, is closed form.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.objective.objective import Objective

_SITE_DAMPING = 0.7


@dataclass(frozen=True)
class Process:
    """A Gaussian prior on the outputs at the trusted rows. All outputs share the covariance."""

    mean: Tensor  # (..., rows, outputs)
    covariance: Tensor  # (..., rows, rows)


@dataclass(frozen=True)
class Sites:
    values: Tensor  # (..., rows, outputs)
    variances: Tensor  # (..., rows, 1)


@dataclass(frozen=True)
class Conditioned:
    sites: Sites
    precision: Tensor  # the inverse of the covariance plus the sites' variances
    duals: Tensor  # (..., rows, outputs): the posterior mean is mean + covariance @ duals
    free_outputs: int
    left_out_mean: Tensor  # (..., rows, outputs)
    left_out_variance: Tensor  # (..., rows, 1)
    left_out_log_density: Tensor  # (..., rows)
    site_excess: Tensor  # (..., rows): the log density of each label, less that of its site
    log_evidence: Tensor  # (...,)


def first_sites(process: Process, targets: Tensor, objective: Objective) -> Sites:
    if objective.has_noise:
        return Sites(targets, torch.zeros_like(targets[:, :1]))
    return _matching_sites(process.mean, _diagonal(process.covariance), targets, objective)


def refined_sites(state: Conditioned, targets: Tensor, objective: Objective) -> Sites:
    """One damped round of expectation propagation on all rows at once."""
    if objective.has_noise:
        return state.sites
    old, new = state.sites, _matching_sites(state.left_out_mean, state.left_out_variance, targets, objective)
    on_old, on_new = (1 - _SITE_DAMPING) / old.variances, _SITE_DAMPING / new.variances
    return Sites((on_old * old.values + on_new * new.values) / (on_old + on_new), 1 / (on_old + on_new))


def settled_sites(process: Process, sites: Sites, targets: Tensor, objective: Objective, rounds: int) -> Sites:
    """After that many rounds of expectation propagation. A Gaussian label is its own site, and needs none."""
    for _ in range(0 if objective.has_noise else rounds):
        sites = refined_sites(condition(process, sites, targets, objective), targets, objective)
    return sites


def condition(process: Process, sites: Sites, targets: Tensor, objective: Objective) -> Conditioned:
    factor = torch.linalg.cholesky(process.covariance + torch.diag_embed(sites.variances.squeeze(-1)))
    precision, residuals = torch.cholesky_inverse(factor), sites.values - process.mean
    duals, diagonal, free = precision @ residuals, _diagonal(precision), objective.free_outputs(targets.shape[-1])

    mean = sites.values - duals / diagonal
    variance = (1 / diagonal - sites.variances).clamp(min=torch.finfo(diagonal.dtype).tiny)
    log_density = objective.predictive(mean, variance, targets).value
    excess = log_density - (free * diagonal.log().squeeze(-1) - (duals.square() / diagonal).sum(-1)) / 2
    of_sites = -(residuals * duals).sum((-2, -1)) / 2 - free * _diagonal(factor).log().sum((-2, -1))
    return Conditioned(sites, precision, duals, free, mean, variance, log_density, excess, of_sites + excess.sum(-1))


def leave_groups_out(state: Conditioned, groups: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each row's outputs given only the other groups, and the log density of its group's labels given them."""
    if groups is None:
        return state.left_out_mean, state.left_out_log_density
    mean, log_density = torch.empty_like(state.left_out_mean), torch.empty_like(state.left_out_log_density)
    _, codes, counts = groups.unique(return_inverse=True, return_counts=True)
    order = groups.argsort(stable=True)
    for size in counts.unique():  # groups of one size are solved as a batch
        rows = order[counts[codes[order]] == size].view(-1, int(size))
        blocks, duals = diagonal_blocks(state.precision, rows), state.duals[..., rows, :]
        errors = torch.linalg.inv(blocks) @ duals
        of_sites = (state.free_outputs * blocks.logdet() - (errors * duals).sum((-2, -1))) / 2
        mean[..., rows, :] = state.sites.values[..., rows, :] - errors
        log_density[..., rows] = (of_sites + state.site_excess[..., rows].sum(-1)).unsqueeze(-1)
    return mean, log_density


def diagonal_blocks(matrix: Tensor, sets: Tensor) -> Tensor:
    """The (..., sets, size, size) blocks for a (sets, size) tensor of indices."""
    return matrix[..., sets[:, :, None], sets[:, None, :]]


def _matching_sites(mean: Tensor, variance: Tensor, targets: Tensor, objective: Objective) -> Sites:
    """The Gaussian observations that move uncertain outputs just as their labels do."""
    density = objective.predictive(mean, variance, targets)
    return Sites(mean + density.gradient / density.curvature, 1 / density.curvature - variance)


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1).unsqueeze(-1)
