"""One step: its direction under a damping, and the search for a damping under which it does what was predicted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.block import Tangent
from eigensieve.optim.batch import Batch
from eigensieve.optim.damping import next_damping, rising, shortfall
from eigensieve.optim.ridge import Fit
from eigensieve.optim.sources import Source
from eigensieve.weights import flatten, unflatten

_LEAST_FOR_CHOLESKY = 1e5  # epsilons; a fixed damping below it is as good as none, and takes the pseudo-inverse
_MOST_BENDS = 4
_WORTH_A_BEND = 0.25  # of the predicted progress


@dataclass(frozen=True)
class Trial:
    step: Tensor  # as a vector of parameters; zero if no step helps
    gains: Tensor | None
    damping: float
    next_damping: float


@dataclass(frozen=True)
class Search:
    source: Source
    batch: Batch
    weights: Tangent  # the present ones, in the module's own types
    outputs: Tensor  # at them
    lr: float
    weight_decay: float
    gains_at: Callable[[float], Tensor] | None  # from a filter
    last: Tensor | None = None  # the step before, if that was on other rows
    momentum: float = 0.0  # the most of it that is carried on

    def fixed(self, damping: float) -> Trial:
        is_enough = damping + self._decay >= _LEAST_FOR_CHOLESKY * torch.finfo(self.outputs.dtype).eps
        fit = (is_enough and self._fit(damping)) or partial(self.batch.fit_by_modes, damping=damping + self._decay)
        return self._trial(damping, fit)

    def automatic(self, first: float, *, bends: bool) -> Trial:
        """The damping rises from `first` until the step does what was predicted."""
        nothing = torch.zeros_like(self._start)
        before, trial = self._objective(nothing, self.outputs), Trial(nothing, None, first, first)
        for damping in rising(first):
            if (fit := self._fit(damping)) is None:
                continue
            trial = self._trial(damping, fit)
            change = self.batch.push(step := trial.step)
            missed, (outputs, after) = partial(shortfall, *self._predicted(step, change), before), self._tried(step)
            for bend in range(_MOST_BENDS if bends else 0):
                if not _WORTH_A_BEND < missed(after, forgiving=False) < math.inf:
                    break
                # Geodesic acceleration: what the step did beyond its linear part is fitted, and taken off it.
                linear = self.batch.push(step) if bend else change
                bent = trial.step - fit(self.batch.whitening.apply(outputs - self.outputs) - linear)
                if not (found := self._tried(bent))[1] < after:
                    break
                step, (outputs, after) = bent, found
            if (following := next_damping(damping, missed(after))) is not None:
                return replace(trial, step=step, next_damping=following)
        return replace(trial, step=nothing, next_damping=first)

    def moved(self, step: Tensor) -> Tangent:
        """The weights after it, in the module's own types."""
        parts = unflatten(step, self.batch.jacobian.shapes)
        return {name: (each + parts[name]).to(each) for name, each in self.weights.items()}

    def _fit(self, damping: float) -> Fit | None:
        if self.gains_at is not None or self.batch.has_modes:
            return partial(self.batch.fit_by_modes, damping=damping + self._decay)
        return self.batch.ridge.fit(damping + self._decay)

    def _trial(self, damping: float, fit: Fit) -> Trial:
        """The least of `|r + A step|^2 + damping |step|^2 + decay |weights + step|^2`, times `lr`."""
        batch, decay, gains = self.batch, self._decay, None if self.gains_at is None else self.gains_at(damping)
        step = -(fit(self._residual) if gains is None else batch.fit_by_modes(self._residual, damping + decay, gains))
        if decay:
            step -= decay / (damping + decay) * (self._start - fit(batch.push(self._start)))
        if self.last is not None:
            step += self._carried(self.last, fit)
        weights, loss = self.moved(self.lr * step), batch.scoring.loss(self.outputs)
        if not math.isfinite(loss) or not torch.cat([each.flatten() for each in weights.values()]).isfinite().all():
            raise InputError(
                f"The step would not be finite (the loss is {loss:.3g}), so no weight was changed. Training has "
                'diverged or the labels are huge: lower lr, raise damping or set it to "auto", or scale y.'
            )
        return Trial(self.lr * step, gains, damping, damping)

    def _carried(self, last: Tensor, fit: Fit) -> Tensor:
        """The part of the last step that these rows cannot fit themselves, as far as it helps them.

        They had no say in that step, so they can judge it. A fixed share would pile up the batches' noise.
        """
        change = self.batch.push(last)
        unseen = last - fit(change)
        left = self.batch.push(unseen)
        pull, size = -float((left * self._residual).sum()), float((left * change).sum())
        return unseen * (min(max(pull / size, 0), self.momentum) if size > 0 else 0)

    def _predicted(self, step: Tensor, change: Tensor) -> tuple[float, float]:
        """The change in the objective, and the part of it that is quadratic in the step. `change` is `A step`."""
        length = self._half_nat * float(change.square().sum()) + self.weight_decay / 2 * float(step @ step)
        slope = 2 * self._half_nat * float((change * self._residual).sum()) + self.weight_decay * float(
            step @ self._start
        )
        return length + slope, length

    def _tried(self, step: Tensor) -> tuple[Tensor, float]:
        outputs = self.source.outputs_at(self.moved(step))
        return outputs, self._objective(step, outputs)

    def _objective(self, step: Tensor, outputs: Tensor) -> float:
        penalty = self.weight_decay and self.weight_decay / 2 * float((self._start + step).square().sum())
        return self.batch.scoring.loss(outputs) + penalty

    @cached_property
    def _start(self) -> Tensor:
        return flatten(self.weights, self.batch.jacobian.shapes).to(self.outputs)

    @cached_property
    def _residual(self) -> Tensor:
        return self.batch.whitened(self.outputs)

    @property
    def _half_nat(self) -> float:
        """The loss that one squared unit of whitened residual makes."""
        return self.batch.scoring.share * self.batch.objective.nat / 2

    @cached_property
    def _decay(self) -> float:
        """The weight decay, as a damping."""
        if not self.weight_decay:
            return 0.0
        mean = (self.batch.ridge if self.gains_at is None else self.batch.modes).mean_eigenvalue
        return self.weight_decay / 2 / self._half_nat / (mean or 1.0)
