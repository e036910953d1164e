"""A network's twin: a copy with fresh weights, trained on some of its rows until it fits them as closely as it does.

How closely a network fits its rows says most of how far it overfits, whichever optimizer took it there.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import torch
from torch import Tensor, nn

from eigensieve.gap.problem import Problem
from eigensieve.kernel.defaults import callers_defaults
from eigensieve.kernel.function import read_out
from eigensieve.kernel.rows import as_arguments, map_tensors, take_rows
from eigensieve.kernel.running import copy_module

_LEARNING_RATE, _BATCH_ROWS, _COMPARED_ROWS = 3e-3, 128, 4096
_STEPS_PER_CHECK = 1 / 12  # of the steps so far
_WARM_UP_PASSES, _MOST_PASSES, _LEAST_BATCHES = 20, 600, 10  # a pass counts as at least so many batches
_WIDE_FROM = 256  # inputs to a unit; Adam moves every weight alike, so past this the rate falls in proportion
_LEAST_RATE_FACTOR = 1 / 20


def trained_twin(problem: Problem, kept: Tensor, weight_decay: float, generator: torch.Generator) -> nn.Module:
    """On the rows that `kept` marks. If its loss stalls near the network's, it is returned as it is."""
    with _seeded(generator, problem.weights.device):
        twin = _reset(copy_module(problem.net))
        rows = kept.nonzero()[:, 0]
        compared = rows[torch.randperm(len(rows))[:_COMPARED_ROWS]]
        wanted, size = float(problem.losses[compared].mean()), min(_BATCH_ROWS, problem.chunk_rows)
        count = max(min(math.ceil(len(rows) / size), len(rows) // 2), 1)  # BatchNorm needs two rows
        batches, epoch_steps = _shuffled(rows, count), max(count, _LEAST_BATCHES)

        weights = [each for each in twin.parameters() if each.requires_grad]
        is_fused = problem.weights.device.type in ("cpu", "cuda")
        rate = _LEARNING_RATE * _WIDE_FROM / max(_WIDE_FROM, *(each.shape[1:].numel() for each in weights))
        optimizer = torch.optim.Adam(weights, rate, weight_decay=weight_decay, fused=is_fused)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.3, patience=4, threshold=0.05)
        steps, first = 0, None
        while steps < _MOST_PASSES * epoch_steps and optimizer.param_groups[0]["lr"] > _LEAST_RATE_FACTOR * rate:
            _set_mode(twin, training=False)
            losses = [_losses(twin, problem, some).detach() for some in compared.split(problem.chunk_rows)]
            if not (excess := float(torch.cat(losses).mean()) - wanted) > 0:
                return twin
            first = first or excess
            if steps > _WARM_UP_PASSES * epoch_steps:
                plateau.step(excess)
            _set_mode(twin, training=True)
            for batch in islice(batches, 1 + int(steps * _STEPS_PER_CHECK)):
                _step(twin, optimizer, problem, batch)
                steps += 1
    # The other twins would take as long to fail.
    if first and excess > first / 2 and steps > _WARM_UP_PASSES * epoch_steps:
        raise RuntimeError(f"its loss stalled at {wanted + excess:.3g}, and the network's is {wanted:.3g}.")
    return twin


def _reset(twin: nn.Module) -> nn.Module:
    """Frozen weights stay. Free ones that no `reset_parameters` reaches are shuffled, which keeps only their scale."""
    if any(each.is_floating_point() and each.element_size() < 4 for each in twin.parameters()):
        twin.float()
    for weight in twin.parameters():
        if weight.requires_grad:
            weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view_as(weight))
    frozen = [(each, each.clone()) for each in twin.parameters() if not each.requires_grad]
    for module in twin.modules():
        if hasattr(module, "reset_parameters") and any(each.requires_grad for each in module.parameters()):
            module.reset_parameters()  # type: ignore[operator]
    for weight, values in frozen:
        weight.copy_(values)
    return twin


def _set_mode(twin: nn.Module, *, training: bool) -> None:
    """A frozen layer keeps its running statistics. The flags are set directly, as an own `train` may merge weights."""
    for module in twin.modules():
        own = list(module.parameters(recurse=False))
        module.training = training and (not own or any(each.requires_grad for each in own))


@torch.enable_grad()
def _step(twin: nn.Module, optimizer: torch.optim.Optimizer, problem: Problem, rows: Tensor) -> None:
    optimizer.zero_grad()
    _losses(twin, problem, rows).mean().backward()
    for weight in optimizer.param_groups[0]["params"]:
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.to_dense()
    optimizer.step()


@torch.enable_grad()
def _losses(twin: nn.Module, problem: Problem, rows: Tensor) -> Tensor:
    """Always with gradients, which a module that takes derivatives itself needs."""
    like = next(each for each in twin.parameters() if each.requires_grad)

    def prepared(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.to(like.device)
        return tensor.detach().to(like).requires_grad_(problem.function.tracks_inputs)

    args, kwargs, _ = as_arguments(map_tensors(prepared, take_rows(problem.x, rows)))
    with callers_defaults():
        outputs = read_out(twin(*args, **kwargs), problem.readout).reshape(len(rows), -1)
    return problem.objective.loss(outputs, problem.targets[rows].to(outputs))


def _shuffled(rows: Tensor, count: int) -> Iterator[Tensor]:
    while True:
        yield from rows[torch.randperm(len(rows))].tensor_split(count)


@contextmanager
def _seeded(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    """Layers draw their weights and their dropout from torch's own generators, which are put back afterwards."""
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for each in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            each.manual_seed(seed)
        yield
