"""The general rule: exact per-row gradients, for any parameter that no layer rule covers."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.func import grad, vmap

from eigensieve.kernel import memory
from eigensieve.kernel.block import Block, Tangent, Weights
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.dense import DenseBlock
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.rows import Inputs, Rows, count_rows, map_tensors, row_slices, take_rows


@dataclass(frozen=True)
class StreamedBlock:
    """Per-row gradients too large to keep. Each use computes them again, a few rows at a time."""

    function: RowFunction
    x: Inputs
    names: tuple[str, ...]
    outputs: int
    chunk_rows: int

    def take(self, rows: Rows) -> Self:
        return replace(self, x=take_rows(self.x, rows))

    def add_gram(self, other: Self, weights: Weights, total: Total) -> None:
        for rows, windows in total.windows(self.chunk_rows):
            mine = self._blocks(rows)
            for columns in windows:
                window = total.window(rows, columns)
                for left, right in zip(mine, mine if window.symmetric else other._blocks(columns), strict=True):
                    left.add_gram(right, weights, window)

    def matvec(self, tangent: Tangent) -> Tensor:
        parts = [torch.stack([block.matvec(tangent) for block in self._blocks(rows)]).sum(0) for rows in self._chunks()]
        return torch.cat(parts, dim=-2)

    def rmatvec(self, cotangent: Tensor) -> Tangent:
        total: Tangent = {}
        for rows in self._chunks():
            for block in self._blocks(rows):
                total[block.name] = block.rmatvec(cotangent[..., rows, :])[block.name] + total.get(block.name, 0)
        return total

    def squared_norms(self) -> dict[str, Tensor]:
        parts = [[block.squared_norms()[block.name] for block in self._blocks(rows)] for rows in self._chunks()]
        return dict(zip(self.names, map(torch.cat, zip(*parts, strict=True)), strict=True))

    def dense(self, name: str) -> Tensor:
        return _dense_blocks(self.function, self.x, [name], self.outputs)[0].gradients

    def _chunks(self) -> Iterator[slice]:
        return row_slices(count_rows(self.x), self.chunk_rows)

    def _blocks(self, rows: slice) -> list[DenseBlock]:
        return _dense_blocks(self.function, take_rows(self.x, rows), self.names, self.outputs)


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
    return [
        StreamedBlock(function, x, tuple(pack), outputs, max(memory.BUDGET // sum(map(row_bytes.__getitem__, pack)), 1))
        for pack in packs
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
    with warnings.catch_warnings():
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
    return {name: gradient.to_dense() for name, gradient in zip(live, gradients, strict=True)}
