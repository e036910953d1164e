"""Langevin functional variance: the variance of each row's log likelihood along chains on the real network."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.gap.moments import Moments
from eigensieve.gap.problem import Problem, one_nat
from eigensieve.gap.result import Finding, waic
from eigensieve.gap.schedule import ChainPlan, Langevin
from eigensieve.kernel.rows import Rows
from eigensieve.modes.lanczos import lanczos_modes
from eigensieve.modes.modes import Modes
from eigensieve.objective.whitening import Whitening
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
    plan = ChainPlan.of(settings, problem.rows, (nodes + problem.ridge) / nat, leverages / parameters)

    loss_gradient, _ = problem.loss_gradient(problem.weights)
    slope = _settled(problem, loss_gradient + problem.ridge * problem.weights)
    notes = problem.decay_notes(loss_gradient)
    known = {
        "step_size": plan.step_size,
        "steps": plan.sweeps * plan.batches,
        "decrement": problem.decrement(_inverse_form(slope, problem.ridge)),
        "mean_leverage": parameters / problem.outputs.numel(),
        "step_bias": plan.step_bias(),
        "unreached": plan.unreached(),
    }
    sampled = _sample(problem, plan, nat, generator, progress)
    if sampled is None:
        note = f"A chain diverged at step_size={plan.step_size:.2g}. Pass a tenth of that."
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
        step_curvature=plan.step_size * top,
        r_hat=moments.r_hat(),
        effective_draws=moments.effective_draws(),
        heating=float(2 * (moments.mean() - problem.losses / nat).sum() / total),
    )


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
    return nodes, torch.cat([probe.pull.square() for probe in probes]) / (nodes + problem.ridge) / _PROBES


def modes_at(problem: Problem, weights: Tensor, start: Tensor, settles: Callable[[Modes], float]) -> Modes:
    product = partial(problem.fisher_times, weights)
    return lanczos_modes(product, start, problem.shapes, settles, keep_null=problem.ridge > 0)


def _settled(problem: Problem, start: Tensor) -> Modes:
    return modes_at(problem, problem.weights, start, lambda modes: _inverse_form(modes, problem.ridge))


def _inverse_form(modes: Modes, ridge: float) -> float:
    """`start^T (F + ridge I)^-1 start`."""
    return float(modes.pull @ modes.step(ridge))


def _sample(
    problem: Problem, plan: ChainPlan, nat: float, generator: torch.Generator, progress: Progress
) -> tuple[Moments, float] | None:
    """The moments of the losses in nats, and the top curvature at any chain's start or end. None if one diverges."""
    moments = Moments(plan.chains, plan.draws, problem.losses)
    top, total = float(plan.curvatures.max()), plan.chains * plan.sweeps
    for chain in range(plan.chains):
        draws = sweeps(problem, plan.step_size, nat, plan.batches, generator)
        for sweep, (weights, losses) in enumerate(islice(draws, plan.sweeps)):
            last = sweep == plan.sweeps - 1
            if last or sweep % _SWEEPS_A_LOOK == 0:
                progress("Sampling", chain * plan.sweeps + sweep + 1, total)
                if not float(losses.mean()) - problem.training_loss < _DIVERGED * nat:
                    return None
            if sweep >= plan.discarded:
                moments.add(chain, sweep - plan.discarded, losses / nat)
            if last:
                here = modes_at(problem, weights, normal_like(weights, generator), lambda modes: modes.top)
                top = max(top, (here.top + problem.ridge) / nat)
    return moments, top


def sweeps(
    problem: Problem, step_size: float, nat: float, batches: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Without end, the weights and every row's loss after each pass through the rows in `batches` steps.

    A step is `weights -= step_size / 2 * gradient(objective / nat) - sqrt(step_size) * noise`.
    """

    def stepped(weights: Tensor, loss_gradient: Tensor) -> Tensor:
        drift = loss_gradient.add_(weights, alpha=problem.ridge)
        noise = normal_like(weights, generator)
        return weights.add(drift, alpha=-step_size / 2 / nat).add_(noise, alpha=step_size**0.5)

    weights = problem.weights
    if batches == 1:
        gradient, _ = problem.loss_gradient(weights)
        while True:
            weights = stepped(weights, gradient)
            gradient, outputs = problem.loss_gradient(weights)
            yield weights, problem.objective.loss(outputs, problem.targets)
    while True:
        order = torch.randperm(problem.rows, generator=generator, device=generator.device).cpu()
        for rows in order.tensor_split(batches):
            weights = stepped(weights, batches * problem.loss_gradient(weights, [rows])[0])
        yield weights, problem.objective.loss(problem.outputs_at(weights), problem.targets)


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    # Drawn in float32, which is several times faster and as random.
    return torch.randn(like.shape, generator=generator, dtype=torch.float32, device=generator.device).to(like)
