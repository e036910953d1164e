"""A Jacobian that is too large for memory, or in single precision, behind the interface of one block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import Inputs, Rows, count_rows, row_slices, take_rows

_ROUNDING = 8  # epsilons of a kernel's diagonal, which keep it positive definite in a wider type


@dataclass(frozen=True)
class StreamedBlock:
    """Chunks of rows are kept while they fit in `room` bytes. Each use computes the others again."""

    differentiate: Callable[[Inputs], Jacobian]
    x: Inputs
    names: tuple[str, ...]
    chunk_rows: int
    room: float = 0
    _kept: dict[int, Jacobian] = field(default_factory=dict)

    def chunks(self, start: int = 0) -> Iterator[tuple[slice, Jacobian]]:
        for rows in row_slices(count_rows(self.x), self.chunk_rows):
            if rows.start >= start:
                chunk = self._kept.get(rows.start) or self.differentiate(take_rows(self.x, rows))
                if rows.start not in self._kept and sum(map(_bytes, [chunk, *self._kept.values()])) <= self.room:
                    self._kept[rows.start] = chunk
                yield rows, chunk

    def take(self, rows: Rows) -> Self:
        return replace(self, x=take_rows(self.x, rows), _kept={})

    def add_gram(self, other: Self, weights: Weights, total: Total) -> None:
        for rows, mine in self.chunks():
            if total.symmetric:
                own = mine.gram(None, weights).to(total.kernel)
                if own.dtype != mine.outputs.dtype:
                    own.diagonal().mul_(1 + _ROUNDING * torch.finfo(mine.outputs.dtype).eps)
                total.kernel[rows, :, rows] += own.view(mine.outputs.shape * 2)
            for columns, theirs in self.chunks(rows.stop) if total.symmetric else other.chunks():
                across = mine.gram(theirs, weights).view(mine.outputs.shape + theirs.outputs.shape)
                total.kernel[rows, :, columns] += across

    def matvec(self, tangent: Tangent) -> Tensor:
        def moved(chunk: Jacobian) -> Tensor:
            return chunk.matvec({name: tangent[name].to(chunk.outputs) for name in self.names})

        return torch.cat([moved(chunk) for _, chunk in self.chunks()], dim=-2)

    def rmatvec(self, cotangent: Tensor) -> Tangent:
        total: Tangent = {}
        for rows, chunk in self.chunks():
            for name, part in chunk.rmatvec(cotangent[..., rows, :].to(chunk.outputs)).items():
                total[name] = total[name].add_(part) if name in total else part
        return total

    def squared_norms(self) -> dict[str, Tensor]:
        parts = [(chunk.squared_norms(), torch.zeros_like(chunk.outputs)) for _, chunk in self.chunks()]
        return {name: torch.cat([norms.get(name, unused) for norms, unused in parts]) for name in self.names}

    def dense(self, name: str) -> Tensor:
        return torch.cat(
            [block.dense(name) for _, chunk in self.chunks() for block in chunk.blocks if name in block.names]
        )


def _bytes(jacobian: Jacobian) -> int:
    return sum(each.nbytes for block in jacobian.blocks for each in vars(block).values() if isinstance(each, Tensor))
