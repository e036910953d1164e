"""The rule for Linear: with inputs A and output gradients G, the kernel is `(A A^T + 1) * (G G^T)`."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.rows import Rows


@dataclass(frozen=True)
class LinearBlock:
    weight: str | None
    bias: str | None
    inputs: Tensor  # (rows, in)
    gradients: Tensor  # (rows, outputs, out)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weight, self.bias) if name is not None)

    def take(self, rows: Rows) -> Self:
        return replace(self, inputs=self.inputs[rows], gradients=self.gradients[rows])

    def add_gram(self, other: Self, weights: Weights, total: Tensor) -> None:
        on_weight, on_bias = (weights.get(name, 0.0) if name else 0.0 for name in (self.weight, self.bias))
        inputs = torch.addmm(total.new_full((), on_bias), self.inputs, other.inputs.T, alpha=on_weight)
        gradients = self.gradients.flatten(0, 1) @ other.gradients.flatten(0, 1).T
        total.addcmul_(gradients.view(total.shape), inputs[:, None, :, None])

    def matvec(self, tangent: Tangent) -> Tensor:
        change = self.inputs.new_zeros(len(self.inputs), 1)
        if self.weight is not None:
            change = self.inputs @ tangent[self.weight].mT
        if self.bias is not None:
            change = change + tangent[self.bias].unsqueeze(-2)
        return torch.einsum("...no,nco->...nc", change, self.gradients)

    def rmatvec(self, cotangent: Tensor) -> Tangent:
        pulled = torch.einsum("...nc,nco->...on", cotangent, self.gradients)
        return {name: pulled @ self.inputs if name == self.weight else pulled.sum(-1) for name in self.names}

    def squared_norms(self) -> dict[str, Tensor]:
        inputs, gradients = self.inputs.square().sum(1, keepdim=True), self.gradients.square().sum(2)
        return {name: gradients * inputs if name == self.weight else gradients for name in self.names}

    def dense(self, name: str) -> Tensor:
        return self.gradients[..., None] * self.inputs[:, None, None, :] if name == self.weight else self.gradients
