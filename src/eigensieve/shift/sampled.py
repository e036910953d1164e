"""Hyperparameters that are drawn around their most probable value, and weighted by their evidence."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.shift.conditioning import Conditioned, PseudoObservations, by_slot, group_totals
from eigensieve.shift.hyperpriors import NO_SHIFT_PROBABILITY, Case
from eigensieve.shift.prior import Draws, Shift
from eigensieve.shift.propagation import (
    first_observations,
    observation_excess,
    refined_observations,
    settled_observations,
)
from eigensieve.shift.terms import MeanFunction

_SCORING_STEPS = 30
_MOST_DRAWS = 128
_WIDENING = 1.6
_DRAWS_TIMES_CUBED_SLOTS = _MOST_DRAWS * 320**3  # more rows cost more per draw, and need fewer draws
_MOST_SCORING_SLOTS = 1000  # enough to find a handful of hyperparameters; every row then counts under them


@dataclass(frozen=True)
class Sampled:
    """Importance sampling from the Laplace approximation to the hyperparameters' posterior."""

    name: Case
    probability: float = 1.0

    def draw(self, shift: Shift, generator: torch.Generator) -> Draws:
        hyperprior = self._hyperprior(shift)
        peak, information, observations = _peak(shift, hyperprior, generator)
        count = min(_MOST_DRAWS, _DRAWS_TIMES_CUBED_SLOTS // shift.kernels.shape[1] ** 3)
        noise, log_proposal = (each.to(peak) for each in _proposal(count, len(peak), generator))
        factor = torch.linalg.cholesky(information)
        z = peak + torch.linalg.solve_triangular(factor, noise, upper=False, left=False)
        log_ratio = -z.square().sum(1) / 2 - log_proposal - factor.diagonal().log().sum()

        hyperparameters = hyperprior.hyperparameters(z)
        process = shift.process(hyperparameters)
        # The peak's observations are nearly right for every draw. More rounds move a probability by about 0.003.
        state = Conditioned(process, settled_observations(process, observations, shift, rounds=1), shift.free)
        excess, (left_out, log_density) = observation_excess(state, shift), state.left_out(shift.groups)
        return Draws(
            hyperparameters=hyperparameters,
            log_weights=state.log_evidence + excess.sum(1) + log_ratio + math.log(self.probability / len(z)),
            temperatures=shift.objective.temperature(state.left_out_variance).mean((1, 2)),
            duals=state.duals,
            observation_variances=state.observations.variances.expand(len(z), -1, -1, -1),
            left_out=left_out,
            left_out_variance=state.left_out_variance,
            left_out_log_density=log_density + group_totals(excess, shift.groups),
        )

    def _hyperprior(self, shift: Shift) -> "_Joint":
        rows = []
        for term in shift.terms:
            centre, deviation, unit, common = term.hyperprior[self.name]
            if isinstance(term, MeanFunction):
                rows.append([math.exp(shift.units[unit]) * each for each in (centre, deviation, common)])
            else:
                rows.append([shift.units[unit] + centre, deviation, common])
        centres, own, shared = shift.base.new_tensor(rows).T
        return _Joint(centres, torch.linalg.cholesky(own.square().diag() + shared.outer(shared)))


def shifted_or_not(no_shift: float = NO_SHIFT_PROBABILITY) -> tuple[Sampled, Sampled]:
    return Sampled("shifted", 1 - no_shift), Sampled("unshifted", no_shift)


SHIFTED_OR_NOT = shifted_or_not()


@dataclass(frozen=True)
class _Joint:
    """The hyperparameters are `centre + spread @ z` for a standard normal `z`."""

    centre: Tensor
    spread: Tensor

    def hyperparameters(self, z: Tensor) -> Tensor:
        return self.centre + z @ self.spread.T


def _proposal(count: int, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Evenly spread normal draws in opposite pairs, with their log density; the centre alone if `count` is too few.

    Half are widened, because the posterior without an influential row lies beyond the posterior with it.
    """
    if count < 4 * size:
        return torch.zeros(1, size), torch.zeros(1)
    sobol = torch.quasirandom.SobolEngine(size, scramble=True, seed=int(torch.randint(2**31, (), generator=generator)))
    narrow, wide = torch.special.ndtri(sobol.draw(count // 4 * 2, dtype=torch.float64).clamp(1e-6, 1 - 1e-6)).chunk(2)
    draws = torch.cat([narrow, -narrow, _WIDENING * wide, -_WIDENING * wide])
    exponent = -draws.square().sum(1) / 2
    return draws, torch.logaddexp(exponent, exponent / _WIDENING**2 - size * math.log(_WIDENING)) - math.log(2)


def _peak(shift: Shift, hyperprior: _Joint, generator: torch.Generator) -> tuple[Tensor, Tensor, PseudoObservations]:
    """`_most_probable`, with the search, which is cubic in the rows, kept to a sample of them."""
    most = max(_MOST_SCORING_SLOTS // shift.slots_a_row, 1)
    if len(shift.base) <= most:
        return _most_probable(shift, hyperprior)
    order = torch.randperm(len(shift.base), generator=generator).to(shift.base.device)
    if shift.groups is not None:  # whole groups, or their kernel could not be told from noise
        order = order[shift.groups.unique(return_inverse=True)[1]].argsort()
    peak, information, _ = _most_probable(shift.take(order[:most]), hyperprior)
    process = shift.process(hyperprior.hyperparameters(peak))
    return peak, information, settled_observations(process, first_observations(process, shift), shift)


def _most_probable(shift: Shift, hyperprior: _Joint) -> tuple[Tensor, Tensor, PseudoObservations]:
    """The peak of `z`'s posterior by Fisher scoring, with the information and the observations there."""
    z, spread = torch.zeros_like(hyperprior.centre), hyperprior.spread
    observations = first_observations(shift.process(hyperprior.centre), shift)
    for _ in range(_SCORING_STEPS):
        hyperparameters = hyperprior.hyperparameters(z)
        state = Conditioned(shift.process(hyperparameters), observations, shift.free)
        score, information = evidence_derivatives(shift, hyperparameters, state)
        information = spread.T @ information @ spread + torch.eye(len(z)).to(z)
        step = torch.linalg.solve(information, spread.T @ score - z)
        z = z + 0.7 * step / (spread @ step).abs().max().clamp(min=1)
        observations = refined_observations(state, shift)
        if step @ information @ step < 1e-3:
            break
    return z, information, observations


def evidence_derivatives(shift: Shift, hyperparameters: Tensor, state: Conditioned) -> tuple[Tensor, Tensor]:
    """The log evidence's gradient in the hyperparameters, and its average information, which needs no cubic work."""
    means, variances = by_slot(shift.means, len(state.duals)), shift.split(hyperparameters)[1]
    moves = variances[:, None, None] * (shift.kernels @ state.duals)
    traces = variances * torch.tensordot(shift.kernels, state.precision, dims=2)
    on_variances = (torch.tensordot(moves, state.duals, dims=2) - state.free * traces) / 2

    def overlaps(directions: Tensor) -> Tensor:
        return directions.flatten(1) @ (state.precision @ directions).flatten(1).T

    score = torch.cat([torch.tensordot(means, state.duals, dims=2), on_variances])
    return score, torch.block_diag(overlaps(means), overlaps(moves) / 2)
