"""Which of a network's rows are copies, and what follows for sums over the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.data import IGNORED, join_rows
from eigensieve.kernel.rows import Inputs, tensors_of
from eigensieve.stats.copies import copy_codes

_MOST_COLUMNS = 128  # of each tensor


@dataclass(frozen=True)
class Repeats:
    codes: Tensor  # (rows,), counting from 0 in order of first appearance; copies share one

    @classmethod
    def among(cls, xs: Sequence[Inputs], ys: Sequence[Tensor]) -> Self:
        """Of these sets of rows, laid end to end. The codes are on the CPU."""
        x = torch.cat([_narrowed(each) for each in tensors_of(join_rows(xs))], dim=1)
        labels = [_narrowed(y if y.is_floating_point() else y.where(y.long() != IGNORED, 0)) for y in ys]
        width = max(each.shape[1] for each in labels)  # tokens' labels may have been padded to other lengths
        y = torch.cat([torch.nn.functional.pad(each, (0, width - each.shape[1])) for each in labels])
        return cls(torch.from_numpy(copy_codes(x.numpy(), y.numpy())))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.codes.to(device))

    @cached_property
    def distinct(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def counts(self) -> Tensor:
        """How often each row occurs, in float64."""
        return self.codes.bincount()[self.codes].double()

    @cached_property
    def firsts(self) -> Tensor:
        """Where each distinct row first occurs."""
        return torch.searchsorted(self.codes.cummax(0).values, torch.arange(self.distinct).to(self.codes))

    def mean(self, values: Tensor) -> Tensor:
        """Each row's values become their mean over its copies."""
        totals = torch.zeros_like(values).index_add_(0, self.codes, values)[self.codes]
        return totals / self.counts.view(-1, *[1] * (values.dim() - 1))

    def total(self, values: Tensor) -> float:
        """Of (rows,) values, with copies counted once."""
        return float((values / self.counts).sum())

    def standard_error(self, values: Tensor) -> float:
        """Of the mean of (rows,) values, where copies vary together."""
        squares = float(self.counts @ (self.mean(values) - values.mean()).square())
        return math.sqrt(squares * self.distinct / (self.distinct - 1)) / len(values)


def _narrowed(tensor: Tensor) -> Tensor:
    """A float64 matrix. Wide rows, as of images, are folded up with random weights, which keeps unlike rows unlike."""
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    blocks = tensor.detach().to_dense().reshape(len(tensor), -1).split(_MOST_COLUMNS, dim=1)
    weights = 1 + torch.rand(len(blocks), generator=torch.Generator().manual_seed(0), dtype=torch.float64, device="cpu")
    folded = blocks[0].to("cpu", torch.float64, copy=True)
    for weight, block in zip(weights, blocks[1:], strict=False):
        folded[:, : block.shape[1]] += weight * block.to("cpu", torch.float64)
    return folded
