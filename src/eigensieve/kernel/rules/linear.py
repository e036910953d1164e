"""The rule for Linear: with inputs A and output gradients G, the kernel is `(A A^T + 1) * (G G^T)`.

On a sequence that is summed over every pair of positions. Forming each row's gradient `G^T A` may then be cheaper.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.contraction import TILE_ENTRIES, Total, without_dead_units
from eigensieve.kernel.rows import Rows, row_slices
from eigensieve.kernel.rules.call import Call, Keeper, Weight, dense_keeper

_UNUSED_POSITIONS_FROM, _MOSTLY_USED, _FIRST_LOOK = 8, 0.8, 4
_LEAST_UNITS = 8


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Call | None:
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    return Call(weight, bias, outer_product, input.detach)


def outer_product(weight: Weight) -> Keeper:
    """Keeps the two factors, unless a row's gradients are smaller."""
    _, positions, features = weight.inputs.shape
    factors = positions * (features + weight.outputs * weight.shape[0])
    if positions > 1 and weight.outputs * weight.shape.numel() <= factors:
        return dense_keeper(weight.name, weight.shape, lambda gradients: gradients.mT @ weight.inputs)
    return Keeper(
        lambda gradients: gradients, lambda kept: LinearBlock(weight.name, weight.shape, *_used(weight, kept))
    )


def _used(weight: Weight, gradients: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors without positions that reach no output. Of a text model's last block, only one token may."""
    if weight.inputs.shape[1] < _UNUSED_POSITIONS_FROM:
        return weight.inputs, gradients
    for rows in (gradients[:_FIRST_LOOK], gradients):  # one full row settles it, and the first few often have one
        used = torch.linalg.vector_norm(rows, ord=1, dim=(1, 3)) != 0
        if (count := max(int(used.sum(1).max()), 1)) > _MOSTLY_USED * used.shape[1]:
            return weight.inputs, gradients
    places = used.argsort(dim=1, descending=True, stable=True)[:, :count, None]
    return weight.inputs.take_along_dim(places, 1), gradients.take_along_dim(places[:, None], 2)


@dataclass(frozen=True)
class LinearBlock:
    weight: str
    shape: torch.Size
    inputs: Tensor  # (rows, positions, in)
    gradients: Tensor  # (rows, outputs, positions, out)
    bias: str | None = None  # with one position, the bias shares G G^T and comes free

    @property
    def names(self) -> tuple[str, ...]:
        return (self.weight,) if self.bias is None else (self.weight, self.bias)

    def take(self, rows: Rows) -> Self:
        return replace(self, inputs=self.inputs[rows], gradients=self.gradients[rows])

    def rounded(self) -> Self:
        return replace(self, inputs=self.inputs.float(), gradients=self.gradients.float())

    def add_gram(self, other: Self, weights: Weights, total: Total) -> None:
        on_weight, on_bias = weights.get(self.weight, 0.0), weights.get(self.bias, 0.0) if self.bias else 0.0

        if self._factors_are_cheaper(other):
            left, right = without_dead_units(self.inputs, other.inputs)

            def inputs(rows: slice, columns: slice) -> Tensor:
                mine, theirs = left[rows].flatten(0, 1), right[columns].flatten(0, 1)
                return torch.addmm(mine.new_full((), on_bias), mine, theirs.T, alpha=on_weight)

            total.add_factored(*without_dead_units(self.gradients, other.gradients), inputs)
        else:
            _add_formed((self,) if other is self else (self, other), on_weight, total)

    def matvec(self, tangent: Tangent) -> Tensor:
        if self._matrices is not None and tangent[self.weight].dim() == 2:
            (inputs, gradients), bias = self._matrices, None if self.bias is None else tangent[self.bias]
            return functional.linear(inputs, tangent[self.weight], bias).mul_(gradients).sum(1, keepdim=True)
        change = self.inputs.flatten(0, 1) @ tangent[self.weight].flatten(1 - len(self.shape)).mT
        if self.bias is not None:
            change += tangent[self.bias].unsqueeze(-2)
        if self.gradients.shape[1:3] == (1, 1):  # einsum would make a tiny product of each row
            return change.mul_(self.gradients[:, 0, 0]).sum(-1, keepdim=True)
        return torch.einsum("...nto,ncto->...nc", change.unflatten(-2, self.inputs.shape[:2]), self.gradients)

    def rmatvec(self, cotangent: Tensor) -> Tangent:
        if self._matrices is not None and cotangent.dim() == 2:
            inputs, gradients = self._matrices
            pulled = cotangent * gradients
            return self._named(pulled.T @ inputs, pulled.sum(0))
        if self.gradients.shape[1] == 1 and self.inputs.shape[2] < self.shape[0]:  # scale the narrower factor
            gradients, scales = self.gradients.flatten(0, 2), cotangent.expand(*cotangent.shape[:-1], self._positions)
            on_weight = ((scales[..., None] * self.inputs).flatten(-3, -2).mT @ gradients).mT.contiguous()
            on_bias = scales.flatten(-2) @ gradients
        else:
            pulled = torch.einsum("...nc,ncto->...nto", cotangent, self.gradients).flatten(-3, -2)
            on_weight, on_bias = pulled.mT @ self.inputs.flatten(0, 1), pulled.sum(-2)
        return self._named(on_weight.unflatten(-1, self.shape[1:]), on_bias)

    def squared_norms(self) -> dict[str, Tensor]:
        gradients = self.gradients @ self.gradients.mT
        on_weight = {self.weight: (gradients * (self.inputs @ self.inputs.mT).unsqueeze(1)).sum((2, 3))}
        return on_weight if self.bias is None else on_weight | {self.bias: gradients.sum((2, 3))}

    def dense(self, name: str) -> Tensor:
        if name != self.weight:
            return self.gradients.sum(2)
        return _per_row(self.inputs, self.gradients).view(self.gradients.shape[:2] + self.shape)

    def _named(self, on_weight: Tensor, on_bias: Tensor) -> Tangent:
        return {self.weight: on_weight} if self.bias is None else {self.weight: on_weight, self.bias: on_bias}

    @cached_property
    def _matrices(self) -> tuple[Tensor, Tensor] | None:
        """Both factors, if there is one output and one position. That is the usual case, and takes the fewest calls."""
        is_usual = self.gradients.shape[1:3] == (1, 1) and len(self.shape) == 2
        return (self.inputs.flatten(1), self.gradients.flatten(1)) if is_usual else None

    @property
    def _positions(self) -> int:
        return self.inputs.shape[1]

    def _factors_are_cheaper(self, other: Self) -> bool:
        """Multiplications per entry of the kernel; dense gradients must also be formed, once per row."""
        (rows, outputs, positions, out), features = self.gradients.shape, self.inputs.shape[2]
        pairs = positions * other._positions
        forming = (positions / len(other.inputs) + other.inputs.shape[1] / rows) / outputs
        return pairs == 1 or pairs * (out + features / outputs**2) <= out * features * (1 + forming)


def _add_formed(sides: Sequence[LinearBlock], weight: float, total: Total) -> None:
    """Add the products of per-row gradients, formed some units at a time. A symmetric product has one side."""
    (_, outputs, _, units), features = sides[0].gradients.shape, sides[0].inputs.shape[2]
    tile = max(TILE_ENTRIES // (max(len(side.inputs) for side in sides) * outputs * features), _LEAST_UNITS)
    for some in row_slices(units, tile):
        formed = [_per_row(side.inputs, side.gradients[..., some]) for side in sides]
        total.add_dense(formed[0], formed[-1], weight)


def _per_row(inputs: Tensor, gradients: Tensor) -> Tensor:
    """Of shape (rows * outputs, units * features). One product serves all outputs, so no input is copied."""
    rows, outputs, positions, units = gradients.shape
    formed = gradients.mT.reshape(rows, outputs * units, positions) @ inputs
    return formed.reshape(rows * outputs, units * inputs.shape[2])
