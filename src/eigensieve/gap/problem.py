"""A trained network with its rows and its objective, as a function of one float64 vector of weights."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.data import Data
from eigensieve.kernel.function import Readout, RowFunction
from eigensieve.kernel.memory import measure_rows
from eigensieve.kernel.rows import Rows, check_finite, row_slices, take_rows
from eigensieve.labelled import read_rows
from eigensieve.objective.objective import LossName, objective_named


class Problem:
    """The objective is `sum(loss) + ridge / 2 * |weights|^2`, where `ridge = rows * weight_decay`."""

    def __init__(
        self,
        net: nn.Module,
        data: Data,
        loss: LossName,
        weight_decay: float,
        noise_variance: float | None = None,
        readout: Readout | None = None,
        chunk_rows: int | None = None,
    ) -> None:
        self.net, self.readout = net, readout
        self.objective = objective_named(loss)
        rows = read_rows(data, "data")
        self.x, self.y, self.rows = rows.x, rows.y, len(rows)
        if self.rows < 2:
            raise InputError("data has one row, which gives no standard error. Pass all the training rows.")
        check_finite(self.x, "The inputs")
        self.weight_decay, self.ridge = weight_decay, self.rows * weight_decay
        self._noise_variance = noise_variance

        self._function = RowFunction(net, readout, torch.float64)
        self._chunk_rows = chunk_rows or measure_rows(self._function, self.x).chunk_rows
        self.weights = self.flatten(self._function.parameters)
        self.outputs = self.outputs_at(self.weights)
        check_finite(self.outputs, "The module's outputs")
        self._check_rows_are_independent()
        self.targets = self.objective.targets(self.y, self.outputs)
        self.losses = self.objective.loss(self.outputs, self.targets)
        self.training_loss = float(self.losses.mean())

    def flatten(self, tangent: Tangent) -> Tensor:
        """A vector of shape (..., parameters), keeping any leading dimensions."""
        parts = [(tangent[name], like) for name, like in self._function.parameters.items()]
        return torch.cat(
            [part.reshape(*part.shape[: part.dim() - like.dim()], like.numel()) for part, like in parts], -1
        )

    def unflatten(self, weights: Tensor) -> Tangent:
        named = self._function.parameters
        parts = weights.split([like.numel() for like in named.values()], dim=-1)
        return {
            name: part.reshape(part.shape[:-1] + named[name].shape) for name, part in zip(named, parts, strict=True)
        }

    def chunks(self) -> list[slice]:
        return list(row_slices(self.rows, self._chunk_rows))

    def outputs_at(self, weights: Tensor, chunks: Sequence[Rows] = ()) -> Tensor:
        named = self.unflatten(weights)
        return torch.cat([self._function(take_rows(self.x, rows), named) for rows in chunks or self.chunks()])

    @torch.enable_grad()
    def pull_back(
        self, weights: Tensor, cotangent: Callable[[Tensor, Rows], Tensor], chunks: Sequence[Rows] = ()
    ) -> tuple[Tensor, Tensor]:
        """`J^T a` and the outputs, from one pass over `chunks` or all the rows. `a` is `cotangent(outputs, rows)`."""
        live = {name: part.clone().requires_grad_() for name, part in self.unflatten(weights).items()}
        total, seen = torch.zeros_like(weights), []
        for rows in chunks or self.chunks():
            outputs = self._function(take_rows(self.x, rows), live)
            seen.append(outputs.detach())
            if outputs.requires_grad:
                parts = torch.autograd.grad(
                    outputs, [*live.values()], cotangent(seen[-1], rows), materialize_grads=True
                )
                total += torch.cat([part.to_dense().flatten() for part in parts])
        return total, torch.cat(seen)

    def loss_gradient(self, weights: Tensor, chunks: Sequence[Rows] = ()) -> tuple[Tensor, Tensor]:
        """The gradient of the summed loss, and the outputs."""
        return self.pull_back(
            weights, lambda outputs, rows: self.objective.gradient(outputs, self.targets[rows]), chunks
        )

    def noise_variance(self, effective_parameters: float) -> float | None:
        """As stated, or else from the residuals and the freedom that the fit has left them. None for cross-entropy."""
        if not self.objective.has_noise or self._noise_variance is not None:
            return self._noise_variance
        freedom = max(self.outputs.numel() - effective_parameters, 1e-9)
        return max(self.training_loss, self.rounding) * self.rows / freedom

    @property
    def rounding(self) -> float:
        """A loss so small that float32 weights could not tell it from none."""
        return 1e-12 * float(self.targets.square().mean()) + 1e-100

    def _check_rows_are_independent(self) -> None:
        half = slice(min(self.rows, self._chunk_rows, 8) // 2 or 1)
        if (self.outputs_at(self.weights, [half]) - self.outputs[half]).abs().max() > 1e-7 * self.outputs.abs().max():
            raise InputError(
                "The module's output for a row changes with the other rows in its batch, or from call to call, even in "
                "evaluation mode, so a row has no loss of its own. Look for batch statistics or for randomness that "
                "ignores self.training."
            )


def one_nat(noise_variance: float | None) -> float:
    """How much loss makes one unit of negative log likelihood."""
    return 1.0 if noise_variance is None else 2 * noise_variance
