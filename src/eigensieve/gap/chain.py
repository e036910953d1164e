"""One Langevin chain on the real network."""

from collections.abc import Iterator

import torch
from torch import Tensor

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
        gradient, _ = problem.loss_gradient(weights)
        while True:
            weights = stepped(weights, gradient)
            gradient, outputs = problem.loss_gradient(weights)
            yield weights, problem.loss.per_row(outputs, problem.targets)
    while True:
        order = torch.randperm(problem.rows, generator=generator, device=generator.device).cpu()
        for rows in order.tensor_split(batches):
            weights = stepped(weights, batches * problem.loss_gradient(weights, [rows])[0])
        yield weights, problem.loss.per_row(problem.outputs_at(weights), problem.targets)


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    # Drawn in float32, which is several times faster and as random.
    return torch.randn(like.shape, generator=generator, dtype=torch.float32, device=generator.device).to(like)
