"""The general rule: exact per-row gradients, for any parameter that no layer rule covers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.func import grad, vmap

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.rows import Inputs, Rows, count_rows, map_tensors, row_slices, take_rows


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

    def add_gram(self, other: Self, weights: Weights, total: Tensor) -> None:
        total.add_((self._matrix @ other._matrix.T).view(total.shape), alpha=weights[self.name])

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


def general_blocks(function: RowFunction, x: Inputs, names: Sequence[str], outputs: int) -> list[DenseBlock]:
    if not names:
        return []
    parameters = {name: function.parameters[name] for name in names}
    try:
        gradients = _vectorised(function, x, parameters, outputs)
    except RuntimeError:  # vmap refuses control flow that depends on values; a real fault is raised again below
        gradients = _looped(function, x, parameters)
    return [DenseBlock(name, gradients[name]) for name in names]


def _vectorised(function: RowFunction, x: Inputs, parameters: Tangent, outputs: int) -> Tangent:
    def one_output(parameters: Tangent, row: Inputs, output: int) -> Tensor:
        return function(row, parameters)[0, output]

    # One vmap(grad) per output, because vmap(jacrev) crashes on PReLU.
    per_row = vmap(grad(one_output), in_dims=(None, 0, None))
    single_rows = map_tensors(lambda tensor: tensor.unsqueeze(1), x)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="There is a performance drop")
        columns = [per_row(parameters, single_rows, output) for output in range(outputs)]
    return {name: torch.stack([column[name] for column in columns], dim=1) for name in parameters}


def _looped(function: RowFunction, x: Inputs, parameters: Tangent) -> Tangent:
    live = {name: tensor.detach().requires_grad_() for name, tensor in parameters.items()}
    gradients = [
        pull_back(output, live)
        for row in row_slices(count_rows(x), 1)
        for output in function(take_rows(x, row), live)[0]
    ]
    return {name: torch.stack([each[name] for each in gradients]).unflatten(0, (count_rows(x), -1)) for name in live}


def pull_back(scalar: Tensor, live: Tangent) -> Tangent:
    """The gradient by plain autograd, zero for the parameters that `scalar` does not depend on."""
    if not scalar.requires_grad:
        return {name: torch.zeros_like(tensor) for name, tensor in live.items()}
    gradients = torch.autograd.grad(scalar, list(live.values()), retain_graph=True, materialize_grads=True)
    return dict(zip(live, gradients, strict=True))
