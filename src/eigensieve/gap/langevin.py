"""Langevin functional variance: the variance of each row's log likelihood along chains on the real network."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.gap.chains import quick_sweeps, sweeps
from eigensieve.gap.cost import seconds_a_pass, state_cost
from eigensieve.gap.moments import Moments
from eigensieve.gap.problem import Problem, normal_like, one_nat
from eigensieve.gap.result import Finding, Trace, waic
from eigensieve.gap.schedule import ChainPlan, Langevin
from eigensieve.kernel.rows import Rows
from eigensieve.modes.lanczos import lanczos_modes
from eigensieve.modes.modes import Modes
from eigensieve.objective.whitening import Whitening
from eigensieve.progress import Progress

_PROBES, _MOST_LEVERAGE = 3, 0.9
_SWEEPS_A_LOOK, _MOST_LOOKS = 25, 200
# Nats a row. A posterior draw costs at most half a nat for each output, so no sound chain comes near this.
_DIVERGED = 1e6


def langevin_variance(problem: Problem, settings: Langevin, generator: torch.Generator, progress: Progress) -> Finding:
    progress("Measuring the curvature", 0, 1)
    nodes, leverages = _hat_spectrum(problem, generator)
    parameters = float(leverages.sum())
    noise = problem.noise_variance(parameters)
    nat = one_nat(noise)
    plan = ChainPlan.of(settings, problem.rows, (nodes + problem.ridge) / nat, leverages / parameters)

    state_cost("run its chains", plan.chains * plan.sweeps * seconds_a_pass(problem))

    loss_gradient, _ = problem.loss_gradient(problem.weights)
    slope = _settled(problem, loss_gradient + problem.ridge * problem.weights)
    notes = problem.decay_notes()
    known = {
        "step_size": plan.step_size,
        "steps": plan.sweeps * plan.batches,
        "decrement": problem.decrement(_inverse_form(slope, problem.ridge)),
        "mean_leverage": parameters / problem.labels,
        "step_bias": plan.step_bias(),
        "unreached": plan.unreached(),
    }
    moments, top, trace = _sample(problem, plan, nat, generator, progress)
    if moments is None:
        note = f"A chain diverged at step_size={plan.step_size:.2g}. Pass a tenth of that."
        unknown = torch.full_like(problem.losses, math.nan)
        return Finding("lfv", unknown, noise, diagnostics=known, notes=(*notes, note), trace=trace)

    variances = moments.variance()
    total = variances.sum()
    bias = float(total) * max(known["step_bias"], known["unreached"] / max(1 - known["unreached"], 1e-9))
    checks = _plausibility(problem, moments, nat, parameters)
    # Functional variance falls short of leave-one-out by about the mean leverage.
    short = abs(1 / checks["share_of_loo"] - 1) if checks.get("share_of_loo") else known["mean_leverage"]
    return Finding(
        "lfv",
        variances * nat,
        noise,
        waic=waic(moments.predictive_loss(), variances, noise, problem),
        sampling_error=math.hypot(moments.error_of_total(), bias) * nat / problem.rows,
        method_error=float(total) * math.hypot(short, checks["heating"] - 1) * nat / problem.rows,
        diagnostics=known,
        notes=notes,
        trace=trace,
    ).checked(
        **checks,
        step_curvature=plan.step_size * top,
        r_hat=moments.r_hat(),
        effective_draws=moments.effective_draws(),
    )


def _plausibility(problem: Problem, moments: Moments, nat: float, parameters: float) -> dict[str, float]:
    """Whether the chains raised the loss as a Gaussian posterior would, and the leverages' effect if known."""
    variances, leverages = moments.variance(), moments.leverages
    if leverages is None:
        return {"heating": float(2 * (moments.mean() - problem.losses / nat).sum() / variances.sum())}
    each = (leverages / problem.objective.free_outputs(problem.outputs.shape[1])).clamp(max=_MOST_LEVERAGE)
    left_out = (variances - leverages * each / 2).clamp(min=0) * (1 - each / 2) / (1 - each) ** 2
    return {
        "heating": problem.repeats.total(leverages) / parameters,
        "share_of_loo": float(variances.sum() / left_out.sum()),
    }


def _hat_spectrum(problem: Problem, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Eigenvalues of `F`, and how many effective parameters lie near each, by Hutchinson's random probes."""
    hessian = problem.objective.hessian(problem.outputs)

    def random_cotangent(outputs: Tensor, rows: Rows) -> Tensor:
        return Whitening.of(hessian[rows]).transpose(normal_like(outputs, generator).sign())

    probes = [_settled(problem, problem.pull_back(problem.weights, random_cotangent)[0]) for _ in range(_PROBES)]
    nodes = torch.cat([probe.eigenvalues for probe in probes])
    if not len(nodes):
        raise InputError(
            "The loss has no curvature at these weights, so there is no posterior to sample. Check that the trainable "
            "parameters reach the outputs, and that the logits are not saturated."
        )
    return nodes, torch.cat([probe.negative_gradient.square() for probe in probes]) / (nodes + problem.ridge) / _PROBES


def modes_at(problem: Problem, weights: Tensor, start: Tensor, settles: Callable[[Modes], float]) -> Modes:
    product = partial(problem.fisher_times, weights)
    return lanczos_modes(product, start, problem.shapes, settles, keep_null=problem.ridge > 0)


def _settled(problem: Problem, start: Tensor) -> Modes:
    return modes_at(problem, problem.weights, start, lambda modes: _inverse_form(modes, problem.ridge))


def _inverse_form(modes: Modes, ridge: float) -> float:
    """`start^T (F + ridge I)^-1 start`."""
    return float(modes.negative_gradient @ modes.step(ridge))


def _sample(
    problem: Problem, plan: ChainPlan, nat: float, generator: torch.Generator, progress: Progress
) -> tuple[Moments | None, float, Trace]:
    """The moments of the losses in nats, or None if a chain diverges, and the top curvature at any start or end."""
    moments = Moments(plan.chains, plan.draws, problem.losses)
    top, total = float(plan.curvatures.max()), plan.chains * plan.sweeps
    looks = range(
        plan.sweeps - 1, -1, -max(math.ceil(plan.sweeps / _MOST_LOOKS), min(_SWEEPS_A_LOOK, plan.sweeps // 4))
    )[::-1]
    trace = Trace(
        (torch.tensor(looks) + 1) * plan.batches, *torch.full((2, plan.chains, len(looks)), math.nan).double()
    )
    for chain in range(plan.chains):
        if plan.friction is None:
            draws = sweeps(problem, plan.step_size, nat, plan.batches, generator)
        else:
            draws = quick_sweeps(problem, plan.step_size, plan.friction, nat, generator)
        for sweep, (weights, losses, leverages) in enumerate(islice(draws, plan.sweeps)):
            if sweep >= plan.discarded:
                moments.add(chain, sweep - plan.discarded, losses / nat, leverages)
            if sweep in looks:
                progress("Sampling", chain * plan.sweeps + sweep + 1, total)
                trace.loss[chain, looks.index(sweep)] = loss = float(losses.mean())
                trace.estimate[chain, looks.index(sweep)] = nat * moments.so_far(chain)
                if not loss - problem.training_loss < _DIVERGED * nat:
                    return None, top, trace
            if sweep == plan.sweeps - 1:
                here = modes_at(problem, weights, normal_like(weights, generator), lambda modes: modes.top)
                top = max(top, (here.top + problem.ridge) / nat)
    return moments, top, trace
