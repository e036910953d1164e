"""The two ways to add a parameter's share to a kernel. Both skip the lower triangle of a symmetric one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.rows import row_slices

# Thin enough to skip nearly all of the lower triangle, thick enough for matrix multiplies to run at full rate.
_STRIP = 128
_THIN_STRIP = 64
_TILE_COLUMNS = 4096
_DEEP = 16  # times a product's width
_DEAD_UNITS_FROM = 256  # rows and units; below this, looking costs more than it saves
_MOSTLY_LIVE = 0.75
TILE_ENTRIES = 2**21
"""Per-row gradients are formed this many at a time, so that they are still in cache when they are multiplied."""


@dataclass(frozen=True)
class Total:
    """A kernel being summed."""

    kernel: Tensor  # (rows, outputs, rows2, outputs), perhaps a window on a larger one
    symmetric: bool

    @classmethod
    def zeros(cls, outputs: Tensor, outputs2: Tensor, *, symmetric: bool) -> Self:
        return cls(outputs.new_zeros(*outputs.shape, *outputs2.shape), symmetric)

    @classmethod
    def square(cls, size: int, like: Tensor) -> Self:
        """Any symmetric matrix, taken as the kernel of `size` rows with one output."""
        return cls(like.new_zeros(size, 1, size, 1), symmetric=True)

    def window(self, rows: slice, columns: slice) -> "Total":
        return Total(self.kernel[rows, :, columns], self.symmetric and rows == columns)

    def windows(self, size: int) -> Iterator[tuple[slice, list[slice]]]:
        """Each chunk of rows, with the chunks of columns that it must meet."""
        columns = list(row_slices(self.kernel.shape[2], size))
        for index, rows in enumerate(row_slices(len(self.kernel), size)):
            yield rows, columns[index if self.symmetric else 0 :]

    def add_dense(self, left: Tensor, right: Tensor, weight: float) -> None:
        """Add the products of (rows, outputs, ...) per-row gradients."""
        matrix = self._matrix
        left, right = left.reshape(matrix.shape[0], -1), right.reshape(matrix.shape[1], -1)
        depth = left.shape[1]
        # Threads share a small, deep product best if each sums a part of its depth.
        parts = math.gcd(depth, torch.get_num_threads()) if left.is_cpu and depth >= _DEEP * max(matrix.shape) else 1
        for rows, columns in self._tiles(len(left), len(right), 1, 1, depth):
            if parts == 1:
                matrix[rows, columns].addmm_(left[rows], right[columns].T, alpha=weight)
                continue
            mine, theirs = (each.unflatten(1, (parts, -1)).transpose(0, 1) for each in (left[rows], right[columns]))
            matrix[rows, columns].add_((mine @ theirs.mT).sum(0), alpha=weight)

    def add_factored(self, left: Tensor, right: Tensor, inputs: Callable[[slice, slice], Tensor]) -> None:
        """Add `sum over positions of inputs * (left right^T)` for (rows, outputs, positions, out) output gradients.

        `inputs(rows, columns)` gives the inputs' products, of shape (rows * positions, columns * positions2).
        """
        height, width = left.shape[1:3].numel(), right.shape[1:3].numel()
        for rows, columns in self._tiles(len(left), len(right), height, width, left.shape[3]):
            mine, theirs = left[rows], right[columns]
            gradients = (mine.flatten(0, 2) @ theirs.flatten(0, 2).T).view(mine.shape[:3] + theirs.shape[:3])
            products = inputs(rows, columns).view(len(mine), 1, mine.shape[2], len(theirs), 1, theirs.shape[2])
            if mine.shape[2] == theirs.shape[2] == 1:
                self.kernel[rows, :, columns].addcmul_(gradients.squeeze((2, 5)), products.squeeze((2, 5)))
            else:
                self.kernel[rows, :, columns].add_(gradients.mul_(products).sum(2).sum(-1))

    def finished(self) -> Tensor:
        """The (rows * outputs, rows2 * outputs) matrix, with the lower triangle filled in."""
        matrix = self._matrix
        for rows in row_slices(len(matrix) if self.symmetric else 0, _STRIP):
            corner = matrix[rows, rows]
            corner.copy_(corner.where(torch.ones_like(corner, dtype=torch.bool).triu_(), corner.T))
            matrix[rows.stop :, rows] = matrix[rows, rows.stop :].T
        return matrix

    @property
    def _matrix(self) -> Tensor:
        return self.kernel.view(self.kernel.shape[:2].numel(), -1)

    def _tiles(self, rows: int, columns: int, height: int, width: int, depth: int) -> Iterator[tuple[slice, slice]]:
        """Slices of rows and columns that stand for `height` and `width` lines each of a product of this `depth`."""
        strip = _STRIP if self.symmetric else 4 * _STRIP
        if self.symmetric and depth > _STRIP and rows * height <= 4 * _STRIP:
            strip = _THIN_STRIP
        elif self.symmetric and rows * height <= 2 * _STRIP:  # so small a product is mostly overhead
            strip = 2 * _STRIP
        step = max(_TILE_COLUMNS // width, 1)
        for each in row_slices(rows, max(strip // height, 1)):
            for start in range(each.start if self.symmetric else 0, columns, step):
                yield each, slice(start, start + step)


def without_dead_units(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors without the last dimension's entries that are zero on all of `left`, where that repays a copy.

    Many ReLU units are off for every row of a batch, above all after a narrow layer.
    """
    lines = left.flatten(0, -2)
    if min(len(left), len(right), left.shape[-1]) < _DEAD_UNITS_FROM or lines[:32].any(0).float().mean() > _MOSTLY_LIVE:
        return left, right
    # Unrelated positive weights cancel only on a column of zeros, and one product is far quicker than a comparison.
    mix = 1 + torch.rand(2, len(lines), generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(lines)
    live = (mix @ lines).any(0).nonzero().squeeze(1)
    if not 0 < len(live) <= _MOSTLY_LIVE * left.shape[-1]:
        return left, right
    trimmed = left.gather(-1, live.expand(*left.shape[:-1], -1))
    return trimmed, trimmed if right is left else right.gather(-1, live.expand(*right.shape[:-1], -1))
