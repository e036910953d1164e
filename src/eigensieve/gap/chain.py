"""One Langevin chain on the real network."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from eigensieve.gap.curvature import pull_back
from eigensieve.gap.problem import Problem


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
        gradient, _ = gradient_and_losses(problem, weights)
        while True:
            weights = stepped(weights, gradient)
            gradient, losses = gradient_and_losses(problem, weights)
            yield weights, losses
    while True:
        order = torch.randperm(problem.rows, generator=generator, device=generator.device).cpu()
        for rows in order.tensor_split(batches):
            slope = partial(problem.loss.gradient, targets=problem.targets[rows])
            weights = stepped(weights, batches * pull_back(problem, weights, rows, slope))
        yield weights, problem.loss.per_row(problem.outputs_at(weights), problem.targets)


def gradient_and_losses(problem: Problem, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The summed loss's gradient and each row's loss, from one pass."""
    total, losses = torch.zeros_like(weights), []
    for rows in problem.chunks():

        def slope(outputs: Tensor, targets: Tensor = problem.targets[rows]) -> Tensor:
            losses.append(problem.loss.per_row(outputs, targets))
            return problem.loss.gradient(outputs, targets)

        total += pull_back(problem, weights, rows, slope)
    return total, torch.cat(losses)


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    # Drawn in float32, which is several times faster and as random.
    return torch.randn(like.shape, generator=generator, dtype=torch.float32, device=generator.device).to(like)
