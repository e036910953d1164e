"""Langevin functional variance: the variance of each row's log likelihood along chains on the real network."""

import math
from itertools import islice

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.gap.chain import normal_like, sweeps
from eigensieve.gap.curvature import Quadrature, lanczos
from eigensieve.gap.moments import Moments
from eigensieve.gap.optimum import decay_notes, decrement
from eigensieve.gap.per_row import hessian_root
from eigensieve.gap.problem import Problem, one_nat
from eigensieve.gap.result import Finding, waic
from eigensieve.gap.schedule import Langevin, Schedule
from eigensieve.kernel.rows import Rows
from eigensieve.progress import Progress

_PROBES = 3
_SWEEPS_A_LOOK = 50
# Nats a row. A posterior draw costs at most half a nat for each output, so no sound chain comes near this.
_DIVERGED = 1e6


def langevin_variance(problem: Problem, settings: Langevin, generator: torch.Generator, progress: Progress) -> Finding:
    nodes, leverages = _hat_spectrum(problem, generator)
    parameters = float(leverages.sum())
    noise = problem.noise_variance(parameters)
    nat = one_nat(noise)
    schedule = Schedule.plan(settings, problem.rows, (nodes + problem.ridge) / nat, leverages / parameters)

    loss_gradient, _ = problem.loss_gradient(problem.weights)
    slope = _settled(problem, loss_gradient + problem.ridge * problem.weights)
    notes = decay_notes(problem, loss_gradient)
    known = {
        "step_size": schedule.step_size,
        "steps": schedule.sweeps * schedule.batches,
        "decrement": decrement(problem, slope.inverse_form(problem.ridge)),
        "mean_leverage": parameters / problem.outputs.numel(),
        "step_bias": schedule.step_bias(),
        "unreached": schedule.unreached(),
    }
    sampled = _sample(problem, schedule, nat, generator, progress)
    if sampled is None:
        note = f"A chain diverged at step_size={schedule.step_size:.2g}. Pass a tenth of that."
        return Finding("lfv", torch.full_like(problem.losses, math.nan), noise, diagnostics=known, notes=(*notes, note))

    moments, top = sampled
    variances = moments.variance()
    total = variances.sum()
    bias = float(total) * max(known["step_bias"], known["unreached"] / max(1 - known["unreached"], 1e-9))
    return Finding(
        "lfv",
        variances * nat,
        noise,
        waic=waic(moments.predictive_loss(), variances, noise, problem.outputs.numel()),
        sampling_error=math.hypot(moments.error_of_total(), bias) * nat / problem.rows,
        diagnostics=known,
        notes=notes,
    ).checked(
        step_curvature=schedule.step_size * top,
        r_hat=moments.r_hat(),
        effective_draws=moments.effective_draws(),
        heating=float(2 * (moments.mean() - problem.losses / nat).sum() / total),
    )


def _hat_spectrum(problem: Problem, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Eigenvalues of `F`, and how many effective parameters lie near each, by Hutchinson's random probes."""
    root = hessian_root(problem.loss.hessian(problem.outputs))

    def random_cotangent(outputs: Tensor, rows: Rows) -> Tensor:
        return (root[rows] * normal_like(outputs, generator).sign()[:, None, :]).sum(-1)

    probes = [_settled(problem, problem.pull_back(problem.weights, random_cotangent)[0]) for _ in range(_PROBES)]
    nodes = torch.cat([probe.nodes for probe in probes])
    if not len(nodes):
        raise InputError(
            "The loss has no curvature at these weights, so there is no posterior to sample. Check that the trainable "
            "parameters reach the outputs, and that the logits are not saturated."
        )
    return nodes, torch.cat([probe.masses for probe in probes]) / (nodes + problem.ridge) / _PROBES


def _settled(problem: Problem, start: Tensor) -> Quadrature:
    return lanczos(problem, problem.weights, start, lambda quadrature: quadrature.inverse_form(problem.ridge))


def _sample(
    problem: Problem, schedule: Schedule, nat: float, generator: torch.Generator, progress: Progress
) -> tuple[Moments, float] | None:
    """The moments of the losses in nats, and the top curvature at any chain's start or end. None if one diverges."""
    moments = Moments(schedule.chains, schedule.draws, problem.losses)
    top, total = float(schedule.curvatures.max()), schedule.chains * schedule.sweeps
    for chain in range(schedule.chains):
        draws = sweeps(problem, schedule.step_size, nat, schedule.batches, generator)
        for sweep, (weights, losses) in enumerate(islice(draws, schedule.sweeps)):
            last = sweep == schedule.sweeps - 1
            if last or sweep % _SWEEPS_A_LOOK == 0:
                progress("Sampling", chain * schedule.sweeps + sweep + 1, total)
                if not float(losses.mean()) - problem.training_loss < _DIVERGED * nat:
                    return None
            if sweep >= schedule.discarded:
                moments.add(chain, sweep - schedule.discarded, losses / nat)
            if last:
                here = lanczos(problem, weights, normal_like(weights, generator), lambda quadrature: quadrature.top)
                top = max(top, (here.top + problem.ridge) / nat)
    return moments, top
