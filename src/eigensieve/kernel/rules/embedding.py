"""The rule for Embedding: a Linear layer on one-hot inputs, whose products only ask if two indices are equal."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.contraction import TILE_ENTRIES, Total
from eigensieve.kernel.rows import Rows
from eigensieve.kernel.rules.call import Call, Keeper, Weight


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Call | None:
    if scale_grad_by_freq:
        return None
    form = _Lookup(None if padding_idx is None else padding_idx % len(weight))
    return Call(weight, None, form, lambda: input.long().unsqueeze(-1))


@dataclass(frozen=True)
class _Lookup:
    padding: int | None  # autograd gives this entry no gradient

    def __call__(self, weight: Weight) -> Keeper:
        return Keeper(
            lambda gradients: gradients if self.padding is None else gradients * (weight.inputs != self.padding),
            lambda kept: EmbeddingBlock(weight.name, weight.shape[0], weight.inputs.squeeze(-1), kept),
        )


@dataclass(frozen=True)
class EmbeddingBlock:
    name: str
    entries: int
    indices: Tensor  # (rows, positions)
    gradients: Tensor  # (rows, outputs, positions, out)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def take(self, rows: Rows) -> Self:
        return replace(self, indices=self.indices[rows], gradients=self.gradients[rows])

    def add_gram(self, other: Self, weights: Weights, total: Total) -> None:
        def matches(rows: slice, columns: slice) -> Tensor:
            equal = self.indices[rows].reshape(-1, 1) == other.indices[columns].flatten()
            return equal.to(self.gradients.dtype).mul_(weights[self.name])

        used = self.indices.unique()
        shared = used[torch.isin(used, other.indices)]
        if self.indices.shape[1] * other.indices.shape[1] <= len(shared):
            total.add_factored(self.gradients, other.gradients, matches)
        elif len(shared):
            per_entry = max(block.gradients[:, :, 0].numel() for block in (self, other))
            for entries in shared.split(max(TILE_ENTRIES // per_entry, 8)):
                mine = self._per_row(entries)
                total.add_dense(mine, mine if other is self else other._per_row(entries), weights[self.name])

    def matvec(self, tangent: Tangent) -> Tensor:
        return torch.einsum("...nto,ncto->...nc", tangent[self.name][..., self.indices, :], self.gradients)

    def rmatvec(self, cotangent: Tensor) -> Tangent:
        pulled = torch.einsum("...nc,ncto->...nto", cotangent, self.gradients).flatten(-3, -2)
        total = pulled.new_zeros(*pulled.shape[:-2], self.entries, pulled.shape[-1])
        return {self.name: total.index_add_(-2, self.indices.flatten(), pulled)}

    def squared_norms(self) -> dict[str, Tensor]:
        equal = self.indices[:, None, :, None] == self.indices[:, None, None, :]
        return {self.name: (self.gradients @ self.gradients.mT * equal).sum((2, 3))}

    def dense(self, name: str) -> Tensor:
        return self._per_row(torch.arange(self.entries, device=self.indices.device))

    def _per_row(self, entries: Tensor) -> Tensor:
        return (entries[:, None] == self.indices[:, None, None, :]).to(self.gradients.dtype) @ self.gradients
