"""The update from the trusted rows at fixed settings: a Gaussian process, batched over the settings.

A label that is not Gaussian is stood in for by a Gaussian observation, its *site*, which expectation propagation
refines. Everything after that, leave-one-out included, is closed form.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.modes.likelihoods import Likelihood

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
    left_out_mean: Tensor
    left_out_variance: Tensor
    left_out_log_density: Tensor  # (..., rows)
    log_evidence: Tensor  # (...,)


def first_sites(process: Process, targets: Tensor, likelihood: Likelihood) -> Sites:
    if likelihood.is_gaussian:
        return Sites(targets, torch.zeros_like(targets[:, :1]))
    variance = process.covariance.diagonal(dim1=-2, dim2=-1).unsqueeze(-1)
    return _matching_sites(process.mean, variance, targets, likelihood)


def refined_sites(state: Conditioned, targets: Tensor, likelihood: Likelihood) -> Sites:
    """One damped round of expectation propagation on all rows at once."""
    if likelihood.is_gaussian:
        return state.sites
    old, new = state.sites, _matching_sites(state.left_out_mean, state.left_out_variance, targets, likelihood)
    on_old, on_new = (1 - _SITE_DAMPING) / old.variances, _SITE_DAMPING / new.variances
    return Sites((on_old * old.values + on_new * new.values) / (on_old + on_new), 1 / (on_old + on_new))


def condition(process: Process, sites: Sites, targets: Tensor, likelihood: Likelihood) -> Conditioned:
    factor = torch.linalg.cholesky(process.covariance + torch.diag_embed(sites.variances.squeeze(-1)))
    precision = torch.cholesky_inverse(factor)
    residuals = sites.values - process.mean
    duals = precision @ residuals
    diagonal = precision.diagonal(dim1=-2, dim2=-1).unsqueeze(-1)
    mean = sites.values - duals / diagonal
    variance = (1 / diagonal - sites.variances).clamp(min=torch.finfo(diagonal.dtype).tiny)
    log_density = likelihood.log_density(mean, variance, targets).value

    # The sites' joint density, with each site's own leave-one-out density exchanged for that of its label.
    free = likelihood.free_outputs(targets.shape[-1])
    joint = -(residuals * duals).sum(-1) / 2 - free * factor.diagonal(dim1=-2, dim2=-1).log()
    own = (free * diagonal.log().squeeze(-1) - (duals.square() / diagonal).sum(-1)) / 2
    return Conditioned(sites, precision, duals, mean, variance, log_density, (joint - own + log_density).sum(-1))


def _matching_sites(mean: Tensor, variance: Tensor, targets: Tensor, likelihood: Likelihood) -> Sites:
    """The Gaussian observations that move an uncertain output just as its label does."""
    density = likelihood.log_density(mean, variance, targets)
    return Sites(mean + density.gradient / density.curvature, 1 / density.curvature - variance)
