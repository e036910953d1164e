"""Pseudo-observations by expectation propagation, for outputs that share a kernel. A Gaussian label is its own."""

import math

import torch
from torch import Tensor

from eigensieve.shift.conditioning import Conditioned, Process, PseudoObservations, diagonal
from eigensieve.shift.prior import Shift

_DAMPING = 0.7
_ROUNDS = 3


def first_observations(process: Process, shift: Shift) -> PseudoObservations:
    if shift.objective.has_noise:
        added = torch.zeros_like(shift.targets[:, 0])
        if shift.inliers is not None:
            added = math.exp(shift.units["noise"]) * (1 / shift.inliers - 1)
        return PseudoObservations(shift.targets, added[:, None].expand(-1, shift.slots_a_row).diag_embed())
    return _matching_observations(process.mean, diagonal(process.covariance), shift)


def refined_observations(state: Conditioned, shift: Shift) -> PseudoObservations:
    """One damped round on all rows at once."""
    if shift.objective.has_noise:
        return state.observations
    old, new = state.observations, _matching_observations(state.left_out()[0], state.left_out_variance, shift)
    on_old, on_new = (1 - _DAMPING) / old.variances[..., 0], _DAMPING / new.variances[..., 0]
    return PseudoObservations(
        (on_old * old.values + on_new * new.values) / (on_old + on_new), 1 / (on_old + on_new)[..., None]
    )


def settled_observations(
    process: Process, observations: PseudoObservations, shift: Shift, rounds: int = _ROUNDS
) -> PseudoObservations:
    for _ in range(0 if shift.objective.has_noise else rounds):
        observations = refined_observations(Conditioned(process, observations), shift)
    return observations


def observation_excess(state: Conditioned, shift: Shift) -> Tensor:
    """The log density of each label given the other rows, less that of its pseudo-observation."""
    mean, of_observations = state.left_out()
    if shift.objective.has_noise:
        return torch.zeros_like(of_observations)
    return shift.objective.predictive(mean, state.left_out_variance, shift.targets).value - of_observations


def _matching_observations(mean: Tensor, variance: Tensor, shift: Shift) -> PseudoObservations:
    """The Gaussian observations that move uncertain outputs just as their labels do."""
    density = shift.objective.predictive(mean, variance, shift.targets)
    return PseudoObservations(
        mean + density.gradient / density.curvature, (1 / density.curvature - variance)[..., None]
    )
