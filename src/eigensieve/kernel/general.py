"""The general rule: exact per-row gradients, for any parameter that no layer rule covers."""

import warnings
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.func import grad, vmap

from eigensieve.kernel import memory
from eigensieve.kernel.block import Block, Tangent
from eigensieve.kernel.dense import DenseBlock
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import Inputs, count_rows, map_tensors, row_slices, take_rows
from eigensieve.kernel.running import SWAP_LOCK
from eigensieve.kernel.streamed import StreamedBlock


def general_blocks(function: RowFunction, x: Inputs, names: Sequence[str], outputs: int) -> Sequence[Block]:
    """Kept in memory if they fit the budget. Otherwise streamed, in packs of parameters that fit it for all rows."""
    rows, row_bytes = count_rows(x), {name: function.parameters[name].nbytes * outputs for name in names}
    if rows * sum(row_bytes.values()) <= memory.BUDGET:
        return _dense_blocks(function, x, names, outputs) if names else []

    packs: list[list[str]] = []
    for name in names:
        if not packs or rows * sum(row_bytes[each] for each in [*packs[-1], name]) > memory.BUDGET:
            packs.append([])
        packs[-1].append(name)
    function, x = function.snapshot(), map_tensors(torch.clone, x)

    def differentiate(pack: list[str], x: Inputs) -> Jacobian:
        blocks = _dense_blocks(function, x, pack, outputs)
        unknown = blocks[0].gradients.new_zeros(count_rows(x), outputs)
        return Jacobian(unknown, tuple(blocks), {name: function.parameters[name].shape for name in pack})

    sizes = [max(memory.BUDGET // sum(row_bytes[name] for name in pack), 1) for pack in packs]
    return [
        StreamedBlock(partial(differentiate, pack), x, tuple(pack), size)
        for pack, size in zip(packs, sizes, strict=True)
    ]


@torch.inference_mode(False)
@torch.enable_grad()
def _dense_blocks(function: RowFunction, x: Inputs, names: Sequence[str], outputs: int) -> list[DenseBlock]:
    parameters = {name: function.parameters[name] for name in names}
    try:
        gradients = _vectorised(function, x, parameters, outputs)
    except RuntimeError:  # vmap refuses control flow that depends on values; a real fault is raised again below
        gradients = _looped(function, x, parameters)
    return [DenseBlock(name, gradients[name]) for name in names]


def _vectorised(function: RowFunction, x: Inputs, parameters: Tangent, outputs: int) -> Tangent:
    def one_output(parameters: Tangent, row: Inputs, output: int) -> Tensor:
        return function(row, parameters)[0, output]

    # One vmap(grad) per output, because vmap(jacrev) crashes on PReLU.
    per_row = vmap(grad(one_output), in_dims=(None, 0, None))
    single_rows = map_tensors(lambda tensor: tensor.unsqueeze(1), x)
    with SWAP_LOCK, warnings.catch_warnings():  # the filters are shared by all threads
        warnings.filterwarnings("ignore", message="There is a performance drop")
        columns = [per_row(parameters, single_rows, output) for output in range(outputs)]
    return {name: torch.stack([column[name] for column in columns], dim=1) for name in parameters}


def _looped(function: RowFunction, x: Inputs, parameters: Tangent) -> Tangent:
    live = {name: tensor.detach().requires_grad_() for name, tensor in parameters.items()}
    gradients = [
        pull_back(output, live)
        for row in row_slices(count_rows(x), 1)
        for output in function(take_rows(x, row), live)[0]
    ]
    return {name: torch.stack([each[name] for each in gradients]).unflatten(0, (count_rows(x), -1)) for name in live}


def pull_back(scalar: Tensor, live: Tangent) -> Tangent:
    """The gradient by plain autograd, zero for the parameters that `scalar` does not depend on."""
    if not scalar.requires_grad:
        return {name: torch.zeros_like(tensor) for name, tensor in live.items()}
    gradients = torch.autograd.grad(scalar, list(live.values()), retain_graph=True, materialize_grads=True)
    # The zeros that older torch fills in require gradients.
    return {name: gradient.detach().to_dense() for name, gradient in zip(live, gradients, strict=True)}
