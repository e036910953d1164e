"""The posterior after the trusted rows, averaged over the settings of the prior.

A few dozen rows cannot pin the settings down, so none is picked. They are drawn around their most probable value
and weighted by evidence. Dividing a weight by one row's own density gives the weight it would have had without
that row, so leave-one-out also allows for the settings having been learned from the trusted rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from eigensieve.objective.objective import Objective
from eigensieve.posterior.conditioning import (
    Conditioned,
    Process,
    Sites,
    condition,
    first_sites,
    leave_groups_out,
    refined_sites,
    settled_sites,
)

_SCORING_STEPS = 30
_SITE_ROUNDS = 3
_MOST_DRAWS = 128
_WIDENING = 1.6
_DRAWS_TIMES_CUBED_ROWS = _MOST_DRAWS * 320**3  # more rows cost more per draw, and need fewer draws
_MOST_SCORING_ROWS = 1000  # enough to find a handful of settings; every row then counts under them
_LEAST_RELATIVE_NOISE = 1e-10  # keeps the covariance factorable when labels are exact or rows repeat


@dataclass(frozen=True)
class Shift:
    """The ways in which the outputs at the trusted rows may depart from the training fit.

    Under settings `(scales, log variances)` they have the mean `base + scales @ trends` and the covariance
    `variances @ kernels`.
    """

    base: Tensor  # (rows, outputs)
    trends: Tensor  # (trends, rows, outputs)
    kernels: Tensor  # (kernels, rows, rows)
    groups: Tensor | None = None  # (rows,): rows with one code are left out together

    def take(self, rows: Tensor) -> "Shift":
        return Shift(self.base[rows], self.trends[:, rows], self.kernels[:, rows[:, None], rows])

    def split(self, settings: Tensor) -> tuple[Tensor, Tensor]:
        return settings[..., : len(self.trends)], settings[..., len(self.trends) :].exp()

    def process(self, settings: Tensor) -> Process:
        scales, variances = self.split(settings)
        covariance = torch.tensordot(variances, self.kernels, dims=1)
        covariance.diagonal(dim1=-2, dim2=-1).mul_(1 + _LEAST_RELATIVE_NOISE)
        return Process(self.base + torch.tensordot(scales, self.trends, dims=1), covariance)


@dataclass(frozen=True)
class Hypothesis:
    """A Gaussian belief about the settings: they are `centre + spread @ z` for a standard normal `z`."""

    probability: float
    centre: Tensor
    spread: Tensor

    def settings(self, z: Tensor) -> Tensor:
        return self.centre + z @ self.spread.T


@dataclass(frozen=True)
class Posterior:
    """The outputs on any rows are `base_scale * base + scales @ trends + sum of kernel(rows, trusted) @ duals`."""

    base_scale: Tensor  # ()
    scales: Tensor  # (trends,)
    duals: Tensor  # (kernels, rows, outputs)
    left_out: Tensor  # (rows, outputs): each trusted row's outputs under the posterior that lacks its group
    hypotheses: Tensor  # (hypotheses,): their probabilities


@dataclass(frozen=True)
class _Draws:
    settings: Tensor
    log_weights: Tensor
    temperatures: Tensor
    duals: Tensor
    left_out_mean: Tensor
    left_out_log_density: Tensor


def infer(
    shift: Shift, hypotheses: Sequence[Hypothesis], targets: Tensor, objective: Objective, generator: torch.Generator
) -> Posterior:
    each = [_draw(shift, hypothesis, targets, objective, generator) for hypothesis in hypotheses]
    draws = _Draws(*(torch.cat([getattr(part, field.name) for part in each]) for field in fields(_Draws)))
    scales, variances = shift.split(draws.settings)
    shares = draws.log_weights.softmax(0)
    weights = shares / draws.temperatures
    without_row = (draws.log_weights[:, None] - draws.left_out_log_density).softmax(0) / draws.temperatures[:, None]
    return Posterior(
        base_scale=weights.sum(),
        scales=weights @ scales,
        duals=torch.tensordot((weights[:, None] * variances).T, draws.duals, dims=1),
        left_out=(without_row[..., None] * draws.left_out_mean).sum(0),
        hypotheses=torch.stack([part.sum() for part in shares.split([len(part.settings) for part in each])]),
    )


def _draw(
    shift: Shift, hypothesis: Hypothesis, targets: Tensor, objective: Objective, generator: torch.Generator
) -> _Draws:
    """Importance sampling from the Laplace approximation to the settings' posterior."""
    peak, information, sites = _peak(shift, hypothesis, targets, objective, generator)
    count = min(_MOST_DRAWS, _DRAWS_TIMES_CUBED_ROWS // shift.kernels.shape[1] ** 3)
    noise, log_proposal = (each.to(peak) for each in _proposal(count, len(peak), generator))
    factor = torch.linalg.cholesky(information)
    z = peak + torch.linalg.solve_triangular(factor, noise, upper=False, left=False)
    log_ratio = -z.square().sum(1) / 2 - log_proposal - factor.diagonal().log().sum()

    settings = hypothesis.settings(z)
    process = shift.process(settings)
    state = condition(process, settled_sites(process, sites, targets, objective, _SITE_ROUNDS), targets, objective)
    left_out_mean, left_out_log_density = leave_groups_out(state, shift.groups)
    return _Draws(
        settings=settings,
        log_weights=state.log_evidence + log_ratio + z.new_tensor(hypothesis.probability / len(z)).log(),
        temperatures=objective.temperature(state.left_out_variance).mean((1, 2)),
        duals=state.duals,
        left_out_mean=left_out_mean,
        left_out_log_density=left_out_log_density,
    )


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


def _peak(
    shift: Shift, hypothesis: Hypothesis, targets: Tensor, objective: Objective, generator: torch.Generator
) -> tuple[Tensor, Tensor, Sites]:
    """`_most_probable`, with the search, which is cubic in the rows, kept to a sample of them."""
    if len(targets) <= _MOST_SCORING_ROWS:
        return _most_probable(shift, hypothesis, targets, objective)
    order = torch.randperm(len(targets), generator=generator).to(targets.device)
    if shift.groups is not None:  # whole groups, or their effect could not be told from noise
        order = order[shift.groups.unique(return_inverse=True)[1]].argsort()
    rows = order[:_MOST_SCORING_ROWS]
    peak, information, _ = _most_probable(shift.take(rows), hypothesis, targets[rows], objective)
    process = shift.process(hypothesis.settings(peak))
    sites = first_sites(process, targets, objective)
    return peak, information, settled_sites(process, sites, targets, objective, _SITE_ROUNDS)


def _most_probable(
    shift: Shift, hypothesis: Hypothesis, targets: Tensor, objective: Objective
) -> tuple[Tensor, Tensor, Sites]:
    """The peak of `z`'s posterior by Fisher scoring, with the information and the sites there."""
    spread = hypothesis.spread
    z = spread.new_zeros(spread.shape[1])
    sites = first_sites(shift.process(hypothesis.centre), targets, objective)
    for _ in range(_SCORING_STEPS):
        settings = hypothesis.settings(z)
        state = condition(shift.process(settings), sites, targets, objective)
        score, information = evidence_derivatives(shift, settings, state)
        information = spread.T @ information @ spread + torch.eye(len(z)).to(z)
        step = torch.linalg.solve(information, spread.T @ score - z)
        z = z + 0.7 * step / (spread @ step).abs().max().clamp(min=1)
        sites = refined_sites(state, targets, objective)
        if step @ information @ step < 1e-3:
            break
    return z, information, sites


def evidence_derivatives(shift: Shift, settings: Tensor, state: Conditioned) -> tuple[Tensor, Tensor]:
    """The log evidence's gradient in the settings, and its average information, which needs no cubic work."""
    _, variances = shift.split(settings)
    moves = variances[:, None, None] * (shift.kernels @ state.duals)
    traces = variances * torch.tensordot(shift.kernels, state.precision, dims=2)
    on_variances = (torch.tensordot(moves, state.duals, dims=2) - state.free_outputs * traces) / 2

    def overlaps(directions: Tensor) -> Tensor:
        return directions.flatten(1) @ (state.precision @ directions).flatten(1).T

    score = torch.cat([torch.tensordot(shift.trends, state.duals, dims=2), on_variances])
    return score, torch.block_diag(overlaps(shift.trends), overlaps(moves) / 2)
