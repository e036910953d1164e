"""Training the ensemble with AdamW, all members in one batched pass."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from eigensieve.modes.likelihoods import Likelihood, at_outputs, mean_squared_error
from eigensieve.progress import Progress
from eigensieve.training.sieve import Labelled

_STAGE = "Warming up the network"
_BATCH_ROWS = 128
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_AVERAGING = 0.97
_STEPS_PER_CHECK = 20
_PATIENCE_STEPS = 200

Stacked = dict[str, Tensor]


@dataclass(frozen=True)
class _Checkpoint:
    error: float
    step: int
    parameters: Stacked


@torch.enable_grad()
def warm_up(
    members: nn.ModuleList,
    train: Labelled,
    held_out: Labelled,
    likelihood: Likelihood,
    steps: int,
    generator: torch.Generator,
    progress: Progress,
) -> None:
    """Train on `train`, and leave in `members` the running average of weights that did best on `held_out`."""
    live = {
        name: torch.stack([member.get_parameter(name) for member in members]).detach().requires_grad_()
        for name, _ in members[0].named_parameters()
    }
    average = {name: tensor.detach().clone() for name, tensor in live.items()}
    run = vmap(lambda parameters, x: functional_call(members[0], parameters, x, tie_weights=False))
    optimizer = _optimizer(live)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 1, 2.01 - 2 * step / steps)
    )
    targets = train.targets.to(train.x)
    # Drawing rows by weight, not scaling their losses, keeps heavy rows from making the steps erratic.
    cumulative = (torch.ones(len(train)) if train.weights is None else train.weights).double().cumsum(0)

    best = _Checkpoint(math.inf, 0, average)
    for step in range(1, steps + 1):
        draws = torch.rand(len(members), min(_BATCH_ROWS, len(train)), generator=generator, dtype=torch.float64)
        rows = torch.searchsorted(cumulative, draws * cumulative[-1])
        outputs = run(live, train.x[rows])
        optimizer.zero_grad()
        outputs.backward(-at_outputs(likelihood, outputs.detach(), targets[rows]).gradient / rows.shape[1])
        optimizer.step()
        schedule.step()
        for name, tensor in live.items():
            average[name].lerp_(tensor.detach(), max(1 - _AVERAGING, 8 / (step + 7)))
        if step % _STEPS_PER_CHECK and step < steps:
            continue

        progress(_STAGE, step, steps)
        outputs = run(average, held_out.x.expand(len(members), -1, -1)).mean(0)
        error = mean_squared_error(likelihood, outputs, held_out.targets, held_out.weights)
        if error < best.error:
            best = _Checkpoint(error, step, {name: tensor.clone() for name, tensor in average.items()})
        elif step > best.step + _PATIENCE_STEPS and error > 1.03 * best.error:
            break

    for index, member in enumerate(members):
        member.load_state_dict({name: tensor[index] for name, tensor in best.parameters.items()})
    progress(_STAGE, steps, steps)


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
