"""The Jacobian on a batch of rows, held as blocks and never multiplied out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.block import Block, Tangent, Weights
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.dense import DenseBlock
from eigensieve.kernel.rows import Rows, row_slices
from eigensieve.kernel.rules.linear import LinearBlock

_DIRECTIONS_AT_ONCE = 16


@dataclass(frozen=True)
class Jacobian:
    outputs: Tensor  # (rows, outputs)
    blocks: tuple[Block, ...]
    shapes: dict[str, torch.Size]  # of every trainable parameter, the unused ones too

    def __len__(self) -> int:
        return len(self.outputs)

    def take(self, rows: Rows) -> Self:
        return replace(self, outputs=self.outputs[rows], blocks=tuple(block.take(rows) for block in self.blocks))

    def rounded(self) -> Self:
        """In single precision, for kernels that may be rough. Only a Jacobian of Linear layers alone is rounded."""
        blocks = tuple(block.rounded() for block in self.blocks if isinstance(block, LinearBlock))
        return replace(self, outputs=self.outputs.float(), blocks=blocks) if len(blocks) == len(self.blocks) else self

    def gram(self, other: Self | None = None, weights: Weights | None = None) -> Tensor:
        """`J diag(weights) J2^T`, output fastest. Without `other`, only one triangle is computed."""
        right = self if other is None else other
        total = Total.zeros(self.outputs, right.outputs, symmetric=other is None)
        self.add_gram(right, weights, total)
        return total.finished()

    def add_gram(self, other: Self, weights: Weights | None, total: Total) -> None:
        weights = dict.fromkeys(self.shapes, 1.0) if weights is None else weights
        # Linear layers may use NumPy's threads. Each switch between those and torch's loses some milliseconds.
        blocks = sorted(self.blocks, key=lambda block: isinstance(block, LinearBlock))
        for mine, theirs in _paired(blocks, other.blocks, weights):
            mine.add_gram(theirs, weights, total)

    def matvec(self, tangent: Tangent) -> Tensor:
        """`J v`, of shape (..., rows, outputs)."""
        name, shape = next(iter(self.shapes.items()))
        total = self.outputs.new_zeros(*tangent[name].shape[: tangent[name].dim() - len(shape)], *self.outputs.shape)
        if total.dim() > 2 and len(total) > _DIRECTIONS_AT_ONCE:  # each takes as much room as a layer's activations
            for some in row_slices(len(total), _DIRECTIONS_AT_ONCE):
                total[some] = self.matvec({name: each[some] for name, each in tangent.items()})
            return total
        for block in self.blocks:
            total += block.matvec(tangent)
        return total

    def rmatvec(self, cotangent: Tensor, weights: Weights | None = None) -> Tangent:
        """`diag(weights) J^T a`, for `a` of shape (..., rows, outputs)."""
        blocks = [block for block in self.blocks if weights is None or any(name in weights for name in block.names)]
        pulled = {
            name: part if weights is None else part * weights[name]
            for block in blocks
            for name, part in block.rmatvec(cotangent).items()
            if weights is None or name in weights
        }
        like = next(iter(pulled.values()), cotangent)
        return {
            name: pulled[name] if name in pulled else like.new_zeros(cotangent.shape[:-2] + shape)
            for name, shape in self.shapes.items()
        }

    def dense(self) -> Tensor:
        """Multiplied out after all: (rows, outputs, parameters)."""
        own = {name: block.dense(name) for block in self.blocks for name in block.names}
        parts = [
            own[name] if name in own else self.outputs.new_zeros(self.outputs.shape + shape)
            for name, shape in self.shapes.items()
        ]
        return torch.cat([part.reshape(*self.outputs.shape, -1) for part in parts], dim=2)

    def squared_norms(self) -> dict[str, Tensor]:
        """Each used parameter's share of the kernel's diagonal, of shape (rows, outputs)."""
        return {name: norms for block in self.blocks for name, norms in block.squared_norms().items()}


def _paired(left: Sequence[Block], right: Sequence[Block], weights: Weights) -> Iterator[tuple[Block, Block]]:
    """Match blocks by parameter. Two batches may have taken different rules; those meet as dense gradients."""
    owners = {name: block for block in right for name in block.names}
    for block in left:
        names = [name for name in block.names if name in owners and weights.get(name)]
        if names and type(twin := owners[names[0]]) is type(block) and twin.names == block.names:
            yield block, twin
        else:
            yield from ((DenseBlock(n, block.dense(n)), DenseBlock(n, owners[n].dense(n))) for n in names)
