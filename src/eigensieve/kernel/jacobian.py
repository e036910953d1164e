"""The Jacobian on a batch of rows, held as blocks and never multiplied out."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.block import Block, Tangent, Weights
from eigensieve.kernel.general import DenseBlock
from eigensieve.kernel.rows import Rows, row_slices

# Thin enough to skip nearly all of the lower triangle, thick enough for matrix multiplies to run at full rate.
_STRIP = 128


@dataclass(frozen=True)
class Jacobian:
    outputs: Tensor  # (rows, outputs)
    blocks: tuple[Block, ...]
    shapes: dict[str, torch.Size]  # of every trainable parameter, the unused ones too

    def __len__(self) -> int:
        return len(self.outputs)

    def take(self, rows: Rows) -> Self:
        return replace(self, outputs=self.outputs[rows], blocks=tuple(block.take(rows) for block in self.blocks))

    def gram(self, other: Self | None = None, weights: Weights | None = None) -> Tensor:
        """`J diag(weights) J2^T`, output fastest. Without `other`, only one triangle is computed."""
        right = self if other is None else other
        weights = dict.fromkeys(self.shapes, 1.0) if weights is None else weights
        pairs = _paired(self.blocks, right.blocks, weights)
        total = self.outputs.new_zeros(*self.outputs.shape, *right.outputs.shape)
        for rows in row_slices(len(self), max(_STRIP // self.outputs.shape[1], 16)):
            columns = slice(rows.start if other is None else 0, None)
            for mine, theirs in pairs:
                mine.take(rows).add_gram(theirs.take(columns), weights, total[rows, :, columns])
        kernel = total.view(self.outputs.numel(), -1)
        return _mirror_upper(kernel) if other is None else kernel

    def matvec(self, tangent: Tangent) -> Tensor:
        """`J v`, of shape (..., rows, outputs)."""
        name, shape = next(iter(self.shapes.items()))
        total = self.outputs.new_zeros(*tangent[name].shape[: tangent[name].dim() - len(shape)], *self.outputs.shape)
        for block in self.blocks:
            total += block.matvec(tangent)
        return total

    def rmatvec(self, cotangent: Tensor, weights: Weights | None = None) -> Tangent:
        """`diag(weights) J^T a`, for `a` of shape (..., rows, outputs)."""
        pulled = {name: part for block in self.blocks for name, part in block.rmatvec(cotangent).items()}
        if weights is not None:
            pulled = {name: part * weights[name] for name, part in pulled.items() if name in weights}
        return {
            name: pulled[name] if name in pulled else cotangent.new_zeros(cotangent.shape[:-2] + shape)
            for name, shape in self.shapes.items()
        }

    def squared_norms(self) -> dict[str, Tensor]:
        """Each used parameter's share of the kernel's diagonal, of shape (rows, outputs)."""
        return {name: norms for block in self.blocks for name, norms in block.squared_norms().items()}


def _paired(left: tuple[Block, ...], right: tuple[Block, ...], weights: Weights) -> list[tuple[Block, Block]]:
    """Match blocks by parameter. Two batches may have taken different rules; those meet as dense gradients."""
    owners = {name: block for block in right for name in block.names}
    pairs: list[tuple[Block, Block]] = []
    for block in left:
        names = [name for name in block.names if name in owners and weights.get(name)]
        if names and type(twin := owners[names[0]]) is type(block) and twin.names == block.names:
            pairs.append((block, twin))
        else:
            pairs += [(DenseBlock(n, block.dense(n)), DenseBlock(n, owners[n].dense(n))) for n in names]
    return pairs


def _mirror_upper(kernel: Tensor) -> Tensor:
    for rows in row_slices(len(kernel), _STRIP):
        corner = kernel[rows, rows]
        corner.copy_(corner.triu() + corner.triu(1).T)
        kernel[rows.stop :, rows] = kernel[rows, rows.stop :].T
    return kernel
