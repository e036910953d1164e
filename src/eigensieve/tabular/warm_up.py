"""Training the ensemble with AdamW, all members in one batched pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from eigensieve.labelled import Encoded
from eigensieve.objective.objective import Objective, weighted_mean
from eigensieve.parallel.group import rank
from eigensieve.parallel.shares import agreed, summed
from eigensieve.progress import Progress
from eigensieve.tabular.stacked import Stacked

_STEPS, _BATCH_ROWS = 600, 128  # up to _SMALL_TABLE rows; beyond, both grow with the root of the rows
_SMALL_TABLE = 10_000
_MOST_STEPS, _MOST_BATCH_ROWS = 3000, 1024
_LEARNING_RATE, _SCALES_FASTER = 5e-3, 15
_BETAS, _EPSILON = (0.9, 0.95), 1e-8
_WEIGHT_DECAY = 0.05
_AVERAGING = 0.97
_CHECKS, _LEAST_STEPS_PER_CHECK = 30, 20
_PATIENCE = 6  # checks
_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Budget:
    steps: int
    batch_rows: int  # for each member, over all processes

    @classmethod
    def for_rows(cls, rows: int, steps: int | None) -> Self:
        growth = math.sqrt(max(rows / _SMALL_TABLE, 1))
        batch_rows = min(round(_BATCH_ROWS * growth), _MOST_BATCH_ROWS, rows)
        return cls(steps or min(round(_STEPS * growth), _MOST_STEPS), batch_rows)

    def brief(self) -> "Budget":
        return Budget(min(self.steps, _STEPS), min(self.batch_rows, _BATCH_ROWS))


class _Batches:
    """This process's part of each batch. Rows are drawn by weight, so that a heavy one cannot jolt a step."""

    def __init__(self, train: Encoded, members: int, batch_rows: int, generator: torch.Generator) -> None:
        self._cumulative = (train.y.new_ones(len(train)) if train.weights is None else train.weights).cumsum(0)
        own = self._cumulative[-1:].sum()
        share = float(own / summed(own))
        self._shape = (members, math.ceil(share * batch_rows))
        self.row_weight = share / max(self._shape[1], 1)
        seed = int(torch.randint(2**62, (), generator=generator)) + rank()
        self._generator = torch.Generator(own.device).manual_seed(seed)

    def of(self, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Small batches are gathered many at a time, and with their rows last in memory, as the layers want them."""
        count = max(_CELLS_AT_ONCE // (math.prod(self._shape) * max(x.shape[1], y.shape[1])), 1)
        while True:
            draws = self._cumulative.new_empty(count, *self._shape).uniform_(generator=self._generator)
            rows = torch.searchsorted(self._cumulative, (1 - draws) * self._cumulative[-1])
            yield from zip(functional.embedding(rows, x).mT.contiguous().mT, functional.embedding(rows, y), strict=True)


@dataclass(frozen=True)
class _Checkpoint:
    error: float
    step: int
    weights: Tensor


@torch.no_grad()
def warm_up(
    members: nn.ModuleList,
    train: Encoded,
    held_out: Encoded,
    objective: Objective,
    budget: Budget,
    generator: torch.Generator,
    progress: Progress,
    stage: str = "Warming up the network",
    reach: float = math.inf,
) -> None:
    """Train on `train`, and leave in `members` the running average of weights that did best on `held_out`.

    A residual beyond `reach` pulls no harder than one at it.
    """
    stack, steps = Stacked(members), budget.steps
    live, average, optimizer = stack.start, stack.start.clone(), _AdamW(stack)
    gradient = torch.empty_like(live)
    weights, gradients = stack.named(live), stack.named(gradient)
    batches = _Batches(train, len(members), budget.batch_rows, generator)
    steps_per_check = max(steps // _CHECKS, _LEAST_STEPS_PER_CHECK)

    best, drawn = _Checkpoint(math.inf, 0, average), batches.of(train.x, train.y.to(live))
    for step in range(1, steps + 1):
        if batches.row_weight:
            x, y = next(drawn)
            outputs, backward = stack.run(weights, x)
            pull = objective.gradient(outputs, y).div_(objective.nat)
            backward(pull.clamp_(-reach, reach).mul_(batches.row_weight), gradients)
        else:
            gradient.zero_()
        optimizer.step(live, summed(gradient), step, min(step / 20, 1, 2.01 - 2 * (step - 1) / steps))
        average.lerp_(live, max(1 - _AVERAGING, 8 / (step + 7)))
        if step % steps_per_check and step < steps:
            continue

        progress(stage, step, steps)
        outputs = stack.run(stack.named(average), held_out.x)[0].mean(0)
        misses = (objective.predict(outputs) - held_out.y).clamp(-reach, reach)
        error = agreed(weighted_mean(misses.square().sum(1), held_out.weights))
        if error < best.error:
            best = _Checkpoint(error, step, average.clone())
        elif step > best.step + _PATIENCE * steps_per_check and error > 1.03 * best.error:
            break

    kept = stack.named(agreed(best.weights))
    for index, member in enumerate(members):
        member.load_state_dict({name: tensor[index] for name, tensor in kept.items()})
    progress(stage, steps, steps)


class _AdamW:
    """With a rate and a decay for each number, which torch's own has only for each tensor."""

    def __init__(self, stack: Stacked) -> None:
        self._mean, self._square, self._rates, self._decays = stack.start.new_zeros(4, len(stack.start))
        for (name, rates), decays in zip(
            stack.named(self._rates).items(), stack.named(self._decays).values(), strict=True
        ):
            # The input scales move fast, so that useless columns fade before the layers can fit them.
            is_scale = name in ("scales", "amplitudes")
            rates.fill_(_LEARNING_RATE * (_SCALES_FASTER if is_scale else 1))
            decays.fill_(_WEIGHT_DECAY if is_scale or name.endswith(".weight") else 0)

    def step(self, weights: Tensor, gradient: Tensor, step: int, share: float) -> None:
        self._mean.lerp_(gradient, 1 - _BETAS[0])
        self._square.lerp_(gradient.square_(), 1 - _BETAS[1])
        of_mean, of_square = 1 - _BETAS[0] ** step, math.sqrt(1 - _BETAS[1] ** step)
        change = torch.div(self._mean, self._square.sqrt().add_(_EPSILON * of_square), out=gradient)
        change.addcmul_(weights, self._decays, value=of_mean / of_square)
        weights.addcmul_(change, self._rates, value=-share * of_square / of_mean)
