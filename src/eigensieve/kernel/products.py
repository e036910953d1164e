"""`J v` and `J^T a` on any number of rows, by passes through the module. Nothing is kept between the passes."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.memory import measure_rows
from eigensieve.kernel.rows import Inputs, check_finite, row_slices, take_rows, tensors_of

_CACHE_SHARE = 64  # chunks this much under the memory budget stay in the processor's cache
_LEAST_CHUNK_ROWS = 16


class Products:
    """Directions are (count, parameters), and changes of the outputs (count, rows * outputs). There may be no rows."""

    def __init__(self, function: RowFunction, x: Inputs, sample: Inputs) -> None:
        self._function, self._x, self.rows = function, x, len(tensors_of(x)[0])
        size = measure_rows(function, sample, forward_only=True, share=_CACHE_SHARE)
        least = min(_LEAST_CHUNK_ROWS, measure_rows(function, sample, forward_only=True).chunk_rows)
        self.outputs, self._chunk_rows = size.outputs, max(size.chunk_rows, least)
        self._sizes = [each.numel() for each in function.parameters.values()]
        self.parameters = sum(self._sizes)

    def pull(self, cotangents: Tensor) -> Tensor:
        total = cotangents.new_zeros(len(cotangents), self.parameters)
        for slots, chunk in self._chunks():
            total += torch.stack([chunk.pull(each[slots]) for each in cotangents])
        return total

    def push(self, directions: Tensor, pulled: Tensor | None = None) -> Tensor:
        """`J^T J v` is added to any `pulled`, in the same pass."""
        changes = directions.new_empty(len(directions), self.rows * self.outputs, dtype=self._function.dtype)
        tangents = [each.to(changes).split(self._sizes) for each in directions]
        for slots, chunk in self._chunks():
            for number, tangent in enumerate(tangents):
                changes[number, slots] = chunk.push(tangent)
                if pulled is not None:
                    pulled[number] += chunk.pull(changes[number, slots])
        check_finite(changes, "The module's gradients overflow or are undefined: its derivatives")
        return changes

    def _chunks(self) -> Iterator[tuple[slice, "_Graph"]]:
        for rows in row_slices(self.rows, self._chunk_rows):
            slots = slice(rows.start * self.outputs, rows.stop * self.outputs)
            yield slots, _Graph(self._function, take_rows(self._x, rows))


class _Graph:
    """One forward pass. `J^T a` is linear in `a`, so its own backward pass is `J v`, with no need of forward mode."""

    @torch.enable_grad()
    def __init__(self, function: RowFunction, x: Inputs) -> None:
        live = function.live_parameters()
        with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second backward pass
            self._outputs, self._live = function(x, live).flatten(), list(live.values())
        self._cotangent = torch.zeros_like(self._outputs, requires_grad=True)
        self._pulled: list[Tensor] = []

    def pull(self, cotangent: Tensor) -> Tensor:
        return torch.cat([each.flatten() for each in self._backward(cotangent.to(self._outputs), False)])

    @torch.enable_grad()
    def push(self, tangent: tuple[Tensor, ...]) -> Tensor:
        self._pulled = self._pulled or self._backward(self._cotangent, True)
        pairs = [(each, part.view_as(each)) for each, part in zip(self._pulled, tangent, strict=True)]
        if not (used := [pair for pair in pairs if pair[0].requires_grad]):
            return torch.zeros_like(self._cotangent)
        pulled, parts = zip(*used, strict=True)
        return torch.autograd.grad(pulled, self._cotangent, parts, retain_graph=True, materialize_grads=True)[0]

    def _backward(self, cotangent: Tensor, differentiable: bool) -> list[Tensor]:
        if not self._outputs.requires_grad:
            return [torch.zeros_like(each) for each in self._live]
        parts = torch.autograd.grad(self._outputs, self._live, cotangent, True, differentiable, materialize_grads=True)
        return [each.to_dense() for each in parts]
