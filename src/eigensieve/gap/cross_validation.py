"""K-fold cross-validation, through the user's own training or on twins of the network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.gap.problem import Problem
from eigensieve.gap.result import Finding
from eigensieve.gap.twin import trained_twin
from eigensieve.kernel.defaults import callers_defaults
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import take_rows
from eigensieve.progress import Progress

Retrain = Callable[[Any, Tensor], nn.Module]
"""Given some of the rows as `(x, y)`, returns a new module trained on them."""

# A twin's error, as a share of the gap, where the network is as far from the twins as they are from each other.
_TWIN_ERROR = 0.25
_LEAST_TWIN_ERROR = 0.15  # however alike they are, a twin has had fewer rows


def by_retraining(
    problem: Problem, retrain: Retrain, folds: int, generator: torch.Generator, progress: Progress
) -> Finding:
    def train(kept: Tensor) -> nn.Module:
        with torch.enable_grad(), callers_defaults():
            return _checked(retrain(take_rows(problem.x, kept), problem.y[kept]), problem)

    refits = _Refits.of(problem, train, folds, generator, partial(progress, "Cross-validating"))
    per_row = refits.held_out - problem.losses
    # The gap falls about as one over the rows, and a refit lacks a fold of them.
    return refits.finding("cv", per_row, abs(float(per_row.mean())) / folds)


def by_twins(problem: Problem, folds: int, generator: torch.Generator, progress: Progress) -> Finding:
    # Any other stated decay, such as AdamW's, would keep a twin from ever fitting as closely.
    decay = problem.weight_decay if problem.is_balanced else 0.0
    train = partial(trained_twin, problem, weight_decay=decay, generator=generator)
    try:
        refits = _Refits.of(problem, train, folds, generator, partial(progress, "Training twins"))
    except RuntimeError as error:
        note = f"A copy of the network could not be trained: {error}"
        return Finding("twin", torch.full_like(problem.losses, torch.nan), None, notes=(note,))
    per_row, distance = refits.held_out - refits.trained_on, refits.distance()
    gap = abs(float(per_row.mean()))
    standard_error = problem.repeats.standard_error(refits.held_out) + problem.rounding
    finding = refits.finding("twin", per_row, max(_TWIN_ERROR * distance, _LEAST_TWIN_ERROR) * gap)
    # Twins of a barely trained network differ by their random start, which matters little while the gap is so small.
    return finding.checked(disagreement=distance * gap / (gap + standard_error))


@dataclass(frozen=True)
class _Refits:
    problem: Problem
    outputs: Tensor  # (folds, rows, outputs)
    kept: Tensor  # (folds, rows): which rows each was trained on

    @classmethod
    def of(
        cls,
        problem: Problem,
        train: Callable[[Tensor], nn.Module],
        folds: int,
        generator: torch.Generator,
        progress: Callable[[int, int], None],
    ) -> Self:
        order = torch.randperm(problem.repeats.distinct, generator=generator, device=generator.device).cpu()
        kept = torch.stack([~torch.isin(problem.repeats.codes.cpu(), codes) for codes in order.tensor_split(folds)])
        outputs = []
        for fold, rows in enumerate(kept):
            progress(fold, folds)
            refit = Linearization(train(rows), problem.readout)
            outputs.append(torch.cat([refit.outputs(take_rows(problem.x, some)) for some in problem.chunks()]))
        progress(folds, folds)
        return cls(problem, torch.stack(outputs).to(problem.targets), kept.to(problem.targets.device))

    @cached_property
    def held_out(self) -> Tensor:
        """Each row's loss under the refit that lacked it."""
        return self._losses.where(~self.kept, 0).sum(0)

    @cached_property
    def trained_on(self) -> Tensor:
        """Each row's mean loss under the others."""
        return self._losses.where(self.kept, 0).sum(0) / (len(self.kept) - 1)

    def distance(self) -> float:
        """How far the network's predictions are from the refits' mean, in squares, over how far theirs are.

        It is about 1 for a network that is one more refit, and more for one that knew something before these rows.
        """
        problem, folds = self.problem, len(self.kept)
        # With two folds, a row has only one refit that was trained on it.
        used = (self.kept | (folds == 2))[..., None]
        theirs, count = problem.objective.predict(self.outputs), used.sum(0)
        mean = theirs.where(used, 0).sum(0) / count
        among = ((theirs - mean).square().where(used, 0).sum(0) / (count - 1)).mean()
        return float((problem.objective.predict(problem.outputs) - mean).square().mean() / (among + problem.rounding))

    def finding(self, method: str, per_row: Tensor, method_error: float) -> Finding:
        problem, held_out, trained_on = self.problem, self.held_out, self.trained_on
        # The training loss falls short of the noise by about as much as the test loss exceeds it.
        parameters = problem.labels * float(per_row.sum() / (held_out + problem.losses + problem.rounding).sum())
        # Measured on the refits alone, so that a network unlike them cannot widen its own allowance.
        allowance = (held_out - trained_on).mean().abs() + 2 * problem.repeats.standard_error(held_out)
        mismatch = float((trained_on - problem.losses).mean().abs() / (allowance + problem.rounding))
        found = Finding(method, per_row, problem.noise_variance(parameters), method_error=method_error)
        return found.checked(refit_mismatch=mismatch)

    @cached_property
    def _losses(self) -> Tensor:
        return self.problem.objective.loss(self.outputs, self.problem.targets)


def _checked(refit: object, problem: Problem) -> nn.Module:
    if not isinstance(refit, nn.Module):
        raise InputError(f"retrain returned a {type(refit).__name__}. Make it return the module that it trained.")
    if {id(part) for part in problem.net.parameters() if part.requires_grad} & set(map(id, refit.parameters())):
        raise InputError(
            "retrain returned the network itself, which has already seen the held-out rows. Make it build a new module."
        )
    return refit
