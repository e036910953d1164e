"""Sites by expectation propagation, for outputs that share a kernel. A Gaussian label is its own site."""

import math

import torch
from torch import Tensor

from eigensieve.posterior.conditioning import Conditioned, Process, Sites, diagonal
from eigensieve.posterior.prior import Shift

_SITE_DAMPING = 0.7
_ROUNDS = 3


def first_sites(process: Process, shift: Shift) -> Sites:
    if shift.objective.has_noise:
        added = torch.zeros_like(shift.targets[:, 0])
        if shift.chances is not None:
            added = math.exp(shift.units["noise"]) * (1 / shift.chances - 1)
        return Sites(shift.targets, added[:, None].expand(-1, shift.slots_a_row).diag_embed())
    return _matching_sites(process.mean, diagonal(process.covariance), shift)


def refined_sites(state: Conditioned, shift: Shift) -> Sites:
    """One damped round on all rows at once."""
    if shift.objective.has_noise:
        return state.sites
    old, new = state.sites, _matching_sites(state.left_out()[0], state.left_out_variance, shift)
    on_old, on_new = (1 - _SITE_DAMPING) / old.variances[..., 0], _SITE_DAMPING / new.variances[..., 0]
    return Sites((on_old * old.values + on_new * new.values) / (on_old + on_new), 1 / (on_old + on_new)[..., None])


def settled_sites(process: Process, sites: Sites, shift: Shift, rounds: int = _ROUNDS) -> Sites:
    for _ in range(0 if shift.objective.has_noise else rounds):
        sites = refined_sites(Conditioned(process, sites), shift)
    return sites


def site_excess(state: Conditioned, shift: Shift) -> Tensor:
    """The log density of each label given the other rows, less that of its site."""
    mean, of_sites = state.left_out()
    if shift.objective.has_noise:
        return torch.zeros_like(of_sites)
    return shift.objective.predictive(mean, state.left_out_variance, shift.targets).value - of_sites


def _matching_sites(mean: Tensor, variance: Tensor, shift: Shift) -> Sites:
    """The Gaussian observations that move uncertain outputs just as their labels do."""
    density = shift.objective.predictive(mean, variance, shift.targets)
    return Sites(mean + density.gradient / density.curvature, (1 / density.curvature - variance)[..., None])
