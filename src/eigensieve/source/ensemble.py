"""An ensemble of perceptrons, trained by AdamW with all members in one batched pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from eigensieve.labelled import Encoded
from eigensieve.objective.objective import weighted_mean
from eigensieve.parallel.group import processes, rank
from eigensieve.parallel.shares import agreed, summed
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array, FeatureMap, Perceptron
from eigensieve.source.learner import TrainingRows

_STEPS, _BATCH_ROWS = 600, 128  # up to _SMALL_TABLE rows; beyond, both grow with the root of the rows
_SMALL_TABLE = 10_000
_MOST_STEPS, _MOST_BATCH_ROWS = 3000, 1024
_LEARNING_RATE, _SCALES_FASTER = 5e-3, 15
_BETAS, _WEIGHT_DECAY, _AVERAGING = (0.9, 0.95), 0.05, 0.97
_CHECKS, _LEAST_STEPS_PER_CHECK = 30, 20
_PATIENCE = 6  # checks
_CELLS_AT_ONCE = 2**18


class Ensemble(nn.Module):
    """Perceptrons with two hidden layers, on scaled columns and on learned cosine waves of the first few.

    `Perceptron` is the same network for serving.
    """

    def __init__(
        self,
        members: int,
        sizes: list[int],
        waved: int,
        bands: list[float],
        is_smooth: bool,
        generator: torch.Generator,
    ) -> None:
        """`sizes` are the columns, both hidden layers and the outputs. `bands` scale each wave's first frequency."""
        super().__init__()
        self.is_smooth, waves = is_smooth, (members, waved, len(bands), 1)
        self.scales = nn.Parameter(torch.ones(members, sizes[0], 1))
        self.amplitudes = nn.Parameter(torch.full(waves, 0.3))
        self.frequencies = nn.Parameter(0.3 * torch.tensor(bands)[:, None] * torch.randn(waves, generator=generator))
        self.phases = nn.Parameter(math.tau * torch.rand(waves, generator=generator))
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for depth, (fan_in, fan_out) in enumerate(pairwise([sizes[0] + waved * len(bands), *sizes[1:]])):
            gain, spread = (1.0, 0.3) if depth < 2 else (0.1, 0.0)
            self.weights.append(gain / math.sqrt(fan_in) * torch.randn(members, fan_out, fan_in, generator=generator))
            self.biases.append(spread * torch.randn(members, fan_out, 1, generator=generator))
        self.float()

    def forward(self, x: Tensor) -> Tensor:
        """The (members, rows, outputs), on the same rows for all or on each member's own."""
        x = x.mT  # with the rows last, no gradient needs transposing
        hidden = x * self.scales
        if self.amplitudes.numel():
            angles = torch.addcmul(
                self.phases, x[..., : self.phases.shape[1], None, :], self.frequencies, value=math.tau
            )
            hidden = torch.cat([hidden, (self.amplitudes * angles.cos()).flatten(1, 2)], dim=1)
        (first, second, last), activation = self.weights, functional.silu if self.is_smooth else functional.relu
        first_bias, second_bias, last_bias = self.biases
        hidden = activation(torch.baddbmm(second_bias, second, activation(torch.baddbmm(first_bias, first, hidden))))
        return torch.baddbmm(last_bias, last, hidden).mT

    def exported(self, name: str, directions: Array | None = None) -> Expansion:
        """The members' mean. Each has as features the gradient of its mix of the outputs in `directions`."""
        layers = [_array(torch.cat(pair, dim=2)) for pair in zip(self.biases, self.weights, strict=True)]
        waves = _array(torch.stack([self.amplitudes, self.frequencies, self.phases], dim=1)[..., 0])
        maps: dict[str, FeatureMap] = {}
        coefficients = {}
        for index, (first, second, last) in enumerate(zip(*layers, strict=True)):
            readout = None if directions is None else directions[index].astype(np.float32) @ last[:, 1:]
            scales = _array(self.scales[index, :, 0])
            maps[f"{name}.{index}"] = Perceptron(first, second, scales, self.is_smooth, readout, waves[index])
            coefficients[f"{name}.{index}/last"] = last[:, None] / len(waves)
        return Expansion(maps, coefficients, np.zeros(layers[-1].shape[1]))


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()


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

    def __init__(self, rows: TrainingRows, members: int, batch_rows: int) -> None:
        assert rows.own.weights is not None
        self._cumulative = rows.own.weights.index_fill(0, rows.held.to(rows.own.x.device), 0).cumsum(0)
        own = self._cumulative[-1:].sum()
        share = float(own / summed(own))
        self._shape = (members, math.ceil(share * batch_rows))
        self.row_weight = share / max(self._shape[1], 1)
        seed = int(torch.randint(2**62, (), generator=rows.generator)) + rank()
        self._generator = torch.Generator(own.device).manual_seed(seed)

    def of(self, rows: Encoded) -> Iterator[tuple[Tensor, Tensor]]:
        """Small batches are gathered many at a time, and with their rows last in memory, as the layers want them."""
        x, y = rows.x, rows.y.float()
        while not self.row_weight:
            yield x.new_zeros(*self._shape, x.shape[1]), y.new_zeros(*self._shape, y.shape[1])
        count = max(_CELLS_AT_ONCE // (math.prod(self._shape) * max(x.shape[1], y.shape[1])), 1)
        while True:
            draws = self._cumulative.new_empty(count, *self._shape).uniform_(generator=self._generator)
            drawn = torch.searchsorted(self._cumulative, (1 - draws) * self._cumulative[-1])
            yield from zip(
                functional.embedding(drawn, x).mT.contiguous().mT, functional.embedding(drawn, y), strict=True
            )


@torch.no_grad()
def train(net: Ensemble, rows: TrainingRows, budget: Budget, stage: str, reach: float = math.inf) -> None:
    """Leaves in `net` the running average of its weights that did best on the held-out rows.

    A residual beyond `reach` has the gradient of one at it, as in Huber's loss.
    """
    objective, held_out, steps = rows.objective, rows.held_out, budget.steps
    live = {name: each for name, each in net.named_parameters() if each.numel()}
    average = {name: each.detach().clone() for name, each in live.items()}
    optimizer, batches = _optimizer(net), _Batches(rows, len(net.scales), budget.batch_rows)
    rates, steps_per_check = (
        [group["lr"] for group in optimizer.param_groups],
        max(steps // _CHECKS, _LEAST_STEPS_PER_CHECK),
    )
    best, best_error, best_step = parameters_to_vector(average.values()), math.inf, 0

    for step, (x, y) in zip(range(1, steps + 1), batches.of(rows.own), strict=False):
        with torch.enable_grad():
            outputs = net(x)
        gradient = objective.gradient(outputs, y).div_(objective.nat).clamp_(-reach, reach).mul_(batches.row_weight)
        optimizer.zero_grad()
        outputs.backward(gradient)
        if processes() > 1:
            own = [each.grad for each in live.values() if each.grad is not None]
            vector_to_parameters(summed(parameters_to_vector(own)), own)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(step / 20, 1, 2.01 - 2 * (step - 1) / steps)
        optimizer.step()
        for name, each in live.items():
            average[name].lerp_(each, max(1 - _AVERAGING, 8 / (step + 7)))
        if step % steps_per_check and step < steps:
            continue

        rows.progress(stage, step, steps)
        predicted = objective.predict(torch.func.functional_call(net, average, held_out.x).mean(0))
        error = agreed(weighted_mean((predicted - held_out.y).clamp(-reach, reach).square().sum(1), held_out.weights))
        if error < best_error:
            best, best_error, best_step = parameters_to_vector(average.values()), error, step
        elif step > best_step + _PATIENCE * steps_per_check and error > 1.03 * best_error:
            break
    vector_to_parameters(agreed(best), live.values())
    rows.progress(stage, steps, steps)


def _optimizer(net: Ensemble) -> torch.optim.AdamW:
    groups: list[dict[str, Any]] = [
        # The input scales move fast, so that useless columns fade before the layers can fit them.
        {"params": [net.scales, net.amplitudes], "lr": _SCALES_FASTER * _LEARNING_RATE},
        {"params": list(net.weights)},
        {"params": [*net.biases, net.frequencies, net.phases], "weight_decay": 0.0},
    ]
    is_fused = net.scales.device.type in ("cpu", "cuda")
    return torch.optim.AdamW(groups, _LEARNING_RATE, _BETAS, weight_decay=_WEIGHT_DECAY, fused=is_fused)
