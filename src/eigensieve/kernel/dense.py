"""Per-row gradients, written out in full."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.rows import Rows


@dataclass(frozen=True)
class DenseBlock:
    name: str
    gradients: Tensor  # (rows, outputs, *parameter shape)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def _matrix(self) -> Tensor:
        return self.gradients.reshape(self.gradients.shape[:2].numel(), -1)

    def take(self, rows: Rows) -> Self:
        return replace(self, gradients=self.gradients[rows])

    def add_gram(self, other: Self, weights: Weights, total: Total) -> None:
        total.add_dense(self.gradients, other.gradients, weights.get(self.name, 0.0))

    def matvec(self, tangent: Tangent) -> Tensor:
        direction = tangent[self.name]
        leading = direction.shape[: direction.dim() - (self.gradients.dim() - 2)]
        return (direction.reshape(*leading, -1) @ self._matrix.T).unflatten(-1, self.gradients.shape[:2])

    def rmatvec(self, cotangent: Tensor) -> Tangent:
        return {self.name: torch.tensordot(cotangent, self.gradients, dims=2)}

    def squared_norms(self) -> dict[str, Tensor]:
        return {self.name: self._matrix.square().sum(1).view(self.gradients.shape[:2])}

    def dense(self, name: str) -> Tensor:
        return self.gradients
