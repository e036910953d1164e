"""Training the ensemble with AdamW, all members in one batched pass."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from eigensieve.labelled import Encoded
from eigensieve.objective.objective import Objective, weighted_mean
from eigensieve.parallel.group import processes, rank
from eigensieve.parallel.shares import agreed, summed
from eigensieve.progress import Progress

_STEPS, _BATCH_ROWS = 600, 128  # up to _SMALL_TABLE rows; beyond, both grow with the root of the rows
_SMALL_TABLE = 10_000
_MOST_STEPS, _MOST_BATCH_ROWS = 3000, 1024
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_AVERAGING = 0.97
_CHECKS, _LEAST_STEPS_PER_CHECK = 30, 20
_PATIENCE = 10  # checks

Stacked = dict[str, Tensor]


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

    def draw(self) -> Tensor:
        draws = self._cumulative.new_empty(self._shape).uniform_(generator=self._generator)
        return torch.searchsorted(self._cumulative, (1 - draws) * self._cumulative[-1])


@dataclass(frozen=True)
class _Checkpoint:
    error: float
    step: int
    parameters: Stacked


@torch.enable_grad()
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
    live = {
        name: torch.stack([member.get_parameter(name) for member in members]).detach().requires_grad_()
        for name, _ in members[0].named_parameters()
    }
    average = {name: tensor.detach().clone() for name, tensor in live.items()}
    run = vmap(lambda parameters, x: functional_call(members[0], parameters, x, tie_weights=False))
    optimizer, steps = _optimizer(live), budget.steps
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 20, 1, 2.01 - 2 * step / steps))
    batches = _Batches(train, len(members), budget.batch_rows, generator)
    steps_per_check = max(steps // _CHECKS, _LEAST_STEPS_PER_CHECK)

    best = _Checkpoint(math.inf, 0, average)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        if batches.row_weight:
            batch = train.take(batches.draw())
            outputs = run(live, batch.x)
            gradient = objective.gradient(outputs.detach(), batch.y.to(outputs))
            outputs.backward(batches.row_weight * (gradient / objective.nat).clamp(-reach, reach))
        _sum_gradients(live)
        optimizer.step()
        rates.step()
        for name, tensor in live.items():
            average[name].lerp_(tensor.detach(), max(1 - _AVERAGING, 8 / (step + 7)))
        if step % steps_per_check and step < steps:
            continue

        progress(stage, step, steps)
        outputs = run(average, held_out.x.expand(len(members), -1, -1)).mean(0)
        misses = (objective.predict(outputs) - held_out.y).clamp(-reach, reach)
        error = agreed(weighted_mean(misses.square().sum(1), held_out.weights))
        if error < best.error:
            best = _Checkpoint(error, step, {name: tensor.clone() for name, tensor in average.items()})
        elif step > best.step + _PATIENCE * steps_per_check and error > 1.03 * best.error:
            break

    kept = {name: agreed(tensor) for name, tensor in best.parameters.items()}
    for index, member in enumerate(members):
        member.load_state_dict({name: tensor[index] for name, tensor in kept.items()})
    progress(stage, steps, steps)


def _sum_gradients(live: Stacked) -> None:
    if processes() == 1:
        return
    own = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in live.values()]
    totals = summed(nn.utils.parameters_to_vector([each.flatten() for each in own])).split([g.numel() for g in own])
    for tensor, total in zip(live.values(), totals, strict=True):
        tensor.grad = total.view_as(tensor)


def _optimizer(live: Stacked) -> torch.optim.AdamW:
    weights = [tensor for name, tensor in live.items() if name.endswith(".weight")]
    # The input scales move fast, so that useless columns fade before the layers can fit them.
    scales = [live["scales"], live["amplitudes"]]
    offsets = [
        live["frequencies"],
        live["phases"],
        *(tensor for name, tensor in live.items() if name.endswith(".bias")),
    ]
    groups: list[dict[str, Any]] = [
        {"params": weights},
        {"params": scales, "lr": 15 * _LEARNING_RATE},
        {"params": offsets, "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, lr=_LEARNING_RATE, betas=(0.9, 0.95), weight_decay=_WEIGHT_DECAY, fused=True)
