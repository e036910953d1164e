"""K-fold cross-validation, through the user's own training."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.gap.problem import Problem
from eigensieve.gap.result import Finding
from eigensieve.kernel.defaults import callers_defaults
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import take_rows
from eigensieve.progress import Progress

Retrain = Callable[[Any, Tensor], nn.Module]
"""Given some of the rows as `(x, y)`, returns a new module trained on them."""


def cross_validation(
    problem: Problem, retrain: Retrain, folds: int, generator: torch.Generator, progress: Progress
) -> Iterator[Finding | None]:
    """None after each fold, so that the first can be timed, and then the finding."""
    held_out, trained_on = torch.zeros_like(problem.losses), torch.zeros_like(problem.losses)
    repeats = problem.repeats
    order = torch.randperm(repeats.distinct, generator=generator, device=generator.device).cpu()
    for fold, codes in enumerate(order.tensor_split(folds)):
        progress("Cross-validating", fold, folds)
        kept = ~torch.isin(repeats.codes.cpu(), codes)
        with torch.enable_grad(), callers_defaults():
            refit = retrain(take_rows(problem.x, kept), problem.y[kept])
        losses = _losses(refit, problem)
        held_out[~kept] = losses[~kept]
        trained_on[kept] += losses[kept] / (folds - 1)
        yield None
    progress("Cross-validating", folds, folds)

    per_row = held_out - problem.losses
    # The training loss falls short of the noise by about as much as the test loss exceeds it.
    parameters = problem.labels * float(per_row.sum() / (held_out + problem.losses + problem.rounding).sum())
    # Measured on the refits alone, so that a network unlike them cannot widen its own allowance.
    allowance = (held_out - trained_on).mean().abs() + 2 * repeats.standard_error(held_out) + problem.rounding
    mismatch = float((trained_on - problem.losses).mean().abs() / allowance)
    yield Finding("cv", per_row, problem.noise_variance(parameters)).checked(refit_mismatch=mismatch)


def _losses(refit: object, problem: Problem) -> Tensor:
    if not isinstance(refit, nn.Module):
        raise InputError(f"retrain returned a {type(refit).__name__}. Make it return the module that it trained.")
    if {id(part) for part in problem.net.parameters() if part.requires_grad} & set(map(id, refit.parameters())):
        raise InputError(
            "retrain returned the network itself, which has already seen the held-out rows. Make it build a new module."
        )
    linearization = Linearization(refit, problem.readout)
    outputs = torch.cat([linearization.outputs(take_rows(problem.x, rows)) for rows in problem.chunks()])
    return problem.objective.loss(outputs.to(problem.targets), problem.targets)
