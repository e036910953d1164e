"""The two kinds of Langevin chain. Each gives, without end, a draw after each sweep through the rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from eigensieve.gap.problem import Problem, normal_like
from eigensieve.modes.leverage import quadratic_form

_COLD = 1e-4  # the quick chain's temperature, at which the network stays nearly linear


class Draw(NamedTuple):
    weights: Tensor
    losses: Tensor
    leverages: Tensor | None = None  # whose mean over the draws is each row's leverage


def sweeps(problem: Problem, step_size: float, nat: float, batches: int, generator: torch.Generator) -> Iterator[Draw]:
    """The poster's chain, in which a sweep through the rows takes `batches` steps.

    A step is `weights -= step_size / 2 * gradient(objective / nat) - sqrt(step_size) * noise`.
    """

    def stepped(weights: Tensor, loss_gradient: Tensor) -> Tensor:
        drift = loss_gradient.add_(weights, alpha=problem.ridge)
        noise = normal_like(weights, generator)
        return weights.add(drift, alpha=-step_size / 2 / nat).add_(noise, alpha=step_size**0.5)

    def drawn(weights: Tensor, outputs: Tensor) -> Draw:
        return Draw(weights, problem.objective.loss(problem.with_copies(outputs), problem.targets))

    weights = problem.weights
    if batches == 1:
        gradient, _ = problem.loss_gradient(weights)
        while True:
            weights = stepped(weights, gradient)
            gradient, outputs = problem.loss_gradient(weights)
            yield drawn(weights, outputs)
    while True:
        order = torch.randperm(problem.rows, generator=generator, device=generator.device).cpu()
        for rows in order.tensor_split(batches):
            weights = stepped(weights, batches * problem.loss_gradient(weights, [rows])[0])
        yield drawn(weights, problem.outputs_at(weights))


def quick_sweeps(
    problem: Problem, step_size: float, friction: float, nat: float, generator: torch.Generator
) -> Iterator[Draw]:
    """A cold chain with momentum. Its moves of the outputs are scaled back up, and scored as "fv" scores them.

    With momentum, the steps needed grow as the root of the curvatures' range, and not as that range. The splitting is
    Leimkuhler and Matthews's BAOAB, which has no bias on a Gaussian. A step lasts the root of `step_size`.
    """
    objective, time, spread = problem.objective, math.sqrt(step_size), math.sqrt(_COLD)
    kept, weights = math.exp(-friction * time), problem.weights
    velocity = spread * normal_like(weights, generator)
    slope, hessian = objective.gradient(problem.outputs, problem.targets), objective.hessian(problem.outputs)
    # The network's own predictions stand for the labels. Otherwise what training left undone would be scaled up too.
    own = objective.predict(problem.outputs)
    while True:
        fresh = kept * velocity + spread * math.sqrt(1 - kept**2) * normal_like(weights, generator)
        weights = weights + time / 2 * (velocity + fresh)
        gradient, outputs = problem.pull_back(weights, lambda outputs, rows: objective.gradient(outputs, own[rows]))
        velocity = fresh - time / nat * (gradient + problem.ridge * (weights - problem.weights))
        move = (problem.with_copies(outputs) - problem.outputs) / spread
        curved = quadratic_form(hessian, move)
        yield Draw(weights, problem.losses + (slope * move).sum(1) + curved / 2, curved / nat)
