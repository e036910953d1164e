"""What a step descends on: labelled rows, or blocks of residuals."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.residuals import ResidualFunction
from eigensieve.kernel.rows import Inputs, tensors_of
from eigensieve.labelled import Labelled
from eigensieve.objective.loss import Loss
from eigensieve.optim.batch import Batch


class Source(Protocol):
    def batch_at(self, weights: Tangent) -> Batch: ...

    def outputs_at(self, weights: Tangent) -> Tensor: ...

    def tensors(self) -> list[Tensor]:
        """All that is given for the rows."""


@dataclass(frozen=True)
class RowSource:
    network: Linearization
    rows: Labelled[Inputs]
    loss: Loss

    def batch_at(self, weights: Tangent) -> Batch:
        jacobian = self.network.at(weights).jacobian(self.rows.x)
        return Batch(jacobian, self.loss.scoring(self.rows.y, jacobian.outputs, self.network.latest_row_shape))

    def outputs_at(self, weights: Tangent) -> Tensor:
        return self.network.at(weights).outputs(self.rows.x)

    def tensors(self) -> list[Tensor]:
        return [*tensors_of(self.rows.x), self.rows.y]


@dataclass(frozen=True)
class BlockSource:
    residuals: ResidualFunction

    def batch_at(self, weights: Tangent) -> Batch:
        jacobian = self.residuals.jacobian_at(weights)
        return Batch(jacobian, Loss("mse").scoring(torch.zeros_like(jacobian.outputs), jacobian.outputs))

    def outputs_at(self, weights: Tangent) -> Tensor:
        return self.residuals.outputs_at(weights)

    def tensors(self) -> list[Tensor]:
        return [tensor for _, x in self.residuals.blocks for tensor in tensors_of(x)]


def column_sums(source: Source) -> Tensor:
    """The same for the same rows in any order."""
    return torch.cat([tensor.detach().double().sum(0).flatten().cpu() for tensor in source.tensors()])
