"""One step: its direction under a damping, and the search for a damping under which it does what was predicted."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.rows import is_finite
from eigensieve.optim.batch import Batch
from eigensieve.optim.damping import next_damping, rising, shortfall
from eigensieve.optim.ridge import Fit
from eigensieve.optim.sources import Source
from eigensieve.weights import flatten, unflatten

_LEAST_FOR_CHOLESKY = 1e5  # epsilons; a fixed damping below it is as good as none, and takes the pseudo-inverse
_MOST_BENDS = 4
_WORTH_A_BEND = 0.25  # of the predicted progress
_SHARP_TURN = 0.3  # of the step; further bends settle a gentler one, and stopping short would only slow the descent
_SHARES = [tenths / 10 for tenths in range(10, 2, -1)]


@dataclass(frozen=True)
class Trial:
    step: Tensor  # as a vector of parameters; zero if no step helps
    weights: Tangent  # after it
    gains: Tensor | None
    damping: float
    next_damping: float


class _Tried(NamedTuple):
    step: Tensor
    weights: Tangent
    outputs: Tensor
    objective: float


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
        before, trial = self.loss + self._penalty(nothing), Trial(nothing, self.weights, None, first, first)
        for damping in rising(first):
            if (fit := self._fit(damping)) is None:
                continue
            trial = self._trial(damping, fit)
            change, tried = self.batch.push(trial.step), self._tried(trial.step, trial.weights)
            missed = partial(shortfall, *self._predicted(trial.step, change), before)
            bent = self._bent(tried, change, fit)
            for _ in range(_MOST_BENDS if bends else 0):
                if not _WORTH_A_BEND < missed(tried.objective, forgiving=False) < math.inf:
                    break
                if not (better := next(bent)).objective < tried.objective:
                    break
                tried = better
            if (following := next_damping(damping, missed(tried.objective))) is not None:
                return replace(trial, step=tried.step, weights=tried.weights, next_damping=following)
        return replace(trial, step=nothing, weights=self.weights, next_damping=first)

    @cached_property
    def loss(self) -> float:
        """Before the step."""
        return self.batch.scoring.loss(self.outputs)

    def _bent(self, tried: _Tried, change: Tensor, fit: Fit) -> Iterator[_Tried]:
        """Geodesic acceleration: what a step did beyond its linear part is fitted, and taken off it."""

        def beyond(tried: _Tried, change: Tensor) -> Tensor:
            return self.batch.whitening.apply(tried.outputs - self.outputs) - change

        turn = fit(first := beyond(tried, change))
        is_sharp = turn.norm() > _SHARP_TURN * tried.step.norm()
        share = self._best_share(tried.step, change, turn, first) if is_sharp else 1.0
        straight, turn = share * tried.step, share**2 * turn
        step, move = straight - turn, -turn
        while True:
            yield (tried := self._tried(step, self._moved(step)))
            last_turn, turn = turn, fit(beyond(tried, self.batch.push(step)))
            last_move, move = move, straight - turn - step
            # Anderson's rule: the mix of the last two turns that would have left the least to move.
            mix = float(move @ (move - last_move) / (move - last_move).square().sum())
            step = straight - turn.lerp(last_turn, mix if math.isfinite(mix) else 0)

    def _best_share(self, step: Tensor, change: Tensor, turn: Tensor, beyond: Tensor) -> float:
        """How far to go along the curve `share * step - share^2 * turn`, which rescues a step that was too bold.

        The residual is known to second order. The third is taken to be to the second as the turn is to the step.
        """
        shares, left = step.new_tensor(_SHARES)[:, None], beyond - self.batch.push(turn)
        residuals = self._residual.flatten() + shares * change.flatten() + shares**2 * left.flatten()
        unknown = shares[:, 0] ** 3 * beyond.norm() * turn.norm() / step.norm()
        losses = self._half_nat * (residuals.square().sum(1) + unknown.square())
        if self.weight_decay:
            losses += losses.new_tensor([self._penalty(share * step - share**2 * turn) for share in _SHARES])
        return _SHARES[int(losses.argmin())]

    def _moved(self, step: Tensor) -> Tangent:
        """The weights after it, rounded as the module will hold them."""
        exact, widest = self._flat + step, self._flat.dtype
        parts = unflatten(exact.to(widest).to(exact.dtype), self.batch.jacobian.shapes)
        return parts | {name: parts[name].to(each.dtype) for name, each in self.weights.items() if each.dtype != widest}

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
        weights = self._moved(step := self.lr * step)
        if not math.isfinite(self.loss) or not is_finite(flatten(weights, batch.jacobian.shapes)):
            raise InputError(
                f"The step would not be finite (the loss is {self.loss:.3g}), so no weight was changed. Training has "
                'diverged or the labels are huge: lower lr, raise damping or set it to "auto", or scale y.'
            )
        return Trial(step, weights, gains, damping, damping)

    def _carried(self, last: Tensor, fit: Fit) -> Tensor:
        """The part of the last step that these rows cannot fit themselves, as far as it helps them.

        They had no say in that step, so they can judge it. A fixed share would pile up the batches' noise.
        """
        change = self.batch.push(last)
        unseen = last - fit(change)
        left = self.batch.push(unseen)
        descent, size = -float((left * self._residual).sum()), float((left * change).sum())
        return unseen * (min(max(descent / size, 0), self.momentum) if size > 0 else 0)

    def _predicted(self, step: Tensor, change: Tensor) -> tuple[float, float]:
        """The change in the objective, and the part of it that is quadratic in the step. `change` is `A step`."""
        length = self._half_nat * float(change.square().sum())
        slope = 2 * self._half_nat * float((change * self._residual).sum())
        if self.weight_decay:
            length += self.weight_decay / 2 * float(step @ step)
            slope += self.weight_decay * float(step @ self._start)
        return length + slope, length

    def _tried(self, step: Tensor, weights: Tangent) -> _Tried:
        outputs = self.source.outputs_at(weights)
        return _Tried(step, weights, outputs, self.batch.scoring.loss(outputs) + self._penalty(step))

    def _penalty(self, step: Tensor) -> float:
        return self.weight_decay and self.weight_decay / 2 * float((self._start + step).square().sum())

    @cached_property
    def _flat(self) -> Tensor:
        return flatten(self.weights, self.batch.jacobian.shapes)

    @cached_property
    def _start(self) -> Tensor:
        return self._flat.to(self.outputs)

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
