"""`J v` and `J^T a` on any number of rows, by passes through the module. Nothing is kept between the passes."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.memory import measure_rows
from eigensieve.kernel.rows import Inputs, check_finite, row_slices, take_rows, tensors_of
from eigensieve.kernel.running import SWAP_LOCK
from eigensieve.kernel.transposed import Transposed

_CACHE_SHARE = 64  # chunks this much under the memory budget stay in the processor's cache
_LEAST_CHUNK_ROWS = 16


class Products:
    """Directions are (count, parameters), and changes of the outputs (count, rows * outputs). There may be no rows."""

    def __init__(self, network: Linearization, x: Inputs, sample: Inputs) -> None:
        self._network, self._x, self.rows, function = network, x, len(tensors_of(x)[0]), network.function
        size = measure_rows(function, sample, forward_only=True, share=_CACHE_SHARE)
        least = min(_LEAST_CHUNK_ROWS, measure_rows(function, sample, forward_only=True).chunk_rows)
        self.outputs, self._chunk_rows = size.outputs, max(size.chunk_rows, least)
        self._sizes = [each.numel() for each in function.parameters.values()]
        self.parameters, self._has_second_pass = sum(self._sizes), True
        self._jacobian_rows = measure_rows(function, sample).chunk_rows

    def pull(self, cotangents: Tensor) -> Tensor:
        total = cotangents.new_zeros(len(cotangents), self.parameters)
        for slots, chunk in self._chunks():
            total += torch.stack([chunk.pull(each[slots]) for each in cotangents])
        return total

    def push(self, directions: Tensor, pulled: Tensor | None = None) -> Tensor:
        """`J^T J v` is added to any `pulled`, in the same pass."""
        changes = directions.new_empty(len(directions), self.rows * self.outputs, dtype=self._network.function.dtype)
        tangents = [each.to(changes).split(self._sizes) for each in directions]
        for slots, chunk in self._chunks():
            for number, tangent in enumerate(tangents):
                change = chunk.transposed.push(tangent) if self._has_second_pass else None
                self._has_second_pass = change is not None
                changes[number, slots] = chunk.push_by_jacobian(tangent) if change is None else change
                if pulled is not None:
                    pulled[number] += chunk.pull(changes[number, slots])
        check_finite(changes, "The module's gradients overflow or are undefined: its derivatives")
        return changes

    def _chunks(self) -> Iterator[tuple[slice, "_Graph"]]:
        size = self._chunk_rows if self._has_second_pass else min(self._chunk_rows, self._jacobian_rows)
        for rows in row_slices(self.rows, size):
            slots = slice(rows.start * self.outputs, rows.stop * self.outputs)
            yield slots, _Graph(self._network, take_rows(self._x, rows))


class _Graph:
    """One forward pass."""

    @torch.enable_grad()
    def __init__(self, network: Linearization, x: Inputs) -> None:
        self._network, self._x, live = network, x, network.function.live_parameters()
        # Fused attention has no second backward pass. Its switch is shared by all threads, so they take turns.
        with SWAP_LOCK, sdpa_kernel(SDPBackend.MATH):
            self.transposed = Transposed(network.function(x, live).flatten(), list(live.values()))

    def pull(self, cotangent: Tensor) -> Tensor:
        return torch.cat([each.flatten() for each in self.transposed.pull(cotangent)])

    def push_by_jacobian(self, tangent: tuple[Tensor, ...]) -> Tensor:
        """Slower, and needs only the first backward pass."""
        shapes = self._jacobian.shapes
        named = {name: part.view(shape) for (name, shape), part in zip(shapes.items(), tangent, strict=True)}
        return self._jacobian.matvec(named).flatten()

    @cached_property
    def _jacobian(self) -> Jacobian:
        return self._network.jacobian(self._x)
