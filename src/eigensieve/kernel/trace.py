"""Finds the parameters for which the Linear rule provably holds, and records its factors.

A recorded call runs on stand-ins for its parameters. If the autograd graph of the output still reaches the
parameter itself, it is used somewhere else as well, and it is left to the general rule.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.linear import LinearBlock
from eigensieve.kernel.rows import Inputs, count_rows


@dataclass(frozen=True)
class Trace:
    outputs: Tensor
    blocks: list[LinearBlock]
    uncovered: list[str]


@dataclass(frozen=True)
class _Call:
    weight: str | None
    bias: str | None
    inputs: Tensor
    output: GradientEdge  # an edge, unlike the tensor, is not moved by a later in-place operation


class _Recorder(TorchFunctionMode):
    def __init__(self, live: Mapping[str, Tensor], rows: int) -> None:
        super().__init__()
        self._unclaimed = {id(tensor): name for name, tensor in live.items()}
        self._rows = rows
        self.calls: list[_Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (self._linear if func is functional.linear else func)(*args, **(kwargs or {}))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        on_rows = input.shape[:-1] == (self._rows,) and weight.dim() == 2
        if not (on_rows and torch.is_grad_enabled() and (bias is None or bias.shape == weight.shape[:1])):
            return functional.linear(input, weight, bias)
        weight_name, bias_name = self._unclaimed.pop(id(weight), None), self._unclaimed.pop(id(bias), None)
        if weight_name is not None:
            weight = weight.detach().requires_grad_()
        if bias_name is not None and bias is not None:
            bias = bias.detach().requires_grad_()
        output = functional.linear(input, weight, bias)
        if weight_name or bias_name:
            self.calls.append(_Call(weight_name, bias_name, input.detach().clone(), get_gradient_edge(output)))
        return output


def trace(function: RowFunction, x: Inputs) -> Trace:
    live = {name: tensor.detach().requires_grad_() for name, tensor in function.parameters.items()}
    with _Recorder(live, count_rows(x)) as recorder:
        outputs = function(x, live)
    reached = _reached_leaves(outputs)
    uncovered = [name for name, tensor in live.items() if id(tensor) in reached]

    blocks = []
    for call, gradients in zip(recorder.calls, _output_gradients(outputs, recorder.calls), strict=True):
        weight, bias = (None if name in uncovered else name for name in (call.weight, call.bias))
        if gradients is not None and (weight or bias):
            blocks.append(LinearBlock(weight, bias, call.inputs, gradients))
    return Trace(outputs.detach(), blocks, uncovered)


def _output_gradients(outputs: Tensor, calls: Sequence[_Call]) -> list[Tensor | None]:
    """Per call, the (rows, outputs, out) gradient; rows are independent, so one pass per output gives them all."""
    if not calls or not outputs.requires_grad:
        return [None] * len(calls)
    edges = [call.output for call in calls]
    passes = [torch.autograd.grad(total, edges, retain_graph=True, allow_unused=True) for total in outputs.sum(0)]
    return [None if each[0] is None else torch.stack(each, dim=1) for each in zip(*passes, strict=True)]


def _reached_leaves(outputs: Tensor) -> set[int]:
    pending = [get_gradient_edge(outputs).node] if outputs.requires_grad else []
    seen = set(pending)
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None and node not in seen:
                seen.add(node)
                pending.append(node)
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
