"""A module at its current weights, ready to be differentiated on any rows."""

from collections.abc import Collection
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.kernel.block import Block, Tangent
from eigensieve.kernel.function import Readout, RowFunction
from eigensieve.kernel.general import general_blocks
from eigensieve.kernel.guard import Guard, disputed_parameters
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.memory import RowSize, measure_rows
from eigensieve.kernel.rows import Inputs, check_finite, count_rows, take_rows
from eigensieve.kernel.trace import trace


class Linearization:
    """Differentiates in evaluation mode, with respect to `names` or else the parameters that require gradients."""

    @torch.inference_mode(False)
    def __init__(
        self,
        net: nn.Module,
        readout: Readout | None = None,
        dtype: torch.dtype = torch.float64,
        names: Collection[str] | None = None,
        guard: Guard = disputed_parameters,
    ) -> None:
        self._guard = guard
        self.function = RowFunction(net, readout, dtype, names)
        self.device = self.function.device

    @classmethod
    def unchecked(cls, net: nn.Module, readout: Readout, dtype: torch.dtype = torch.float64) -> Self:
        """Of a module of our own, whose tests show that the rules cover it and that it keeps its inputs' precision."""
        own = cls(net, readout, dtype, guard=lambda *_: set())
        own.function.may_round = False
        return own

    def at(self, weights: Tangent) -> Self:
        """Itself, moved to these weights. The module keeps its own."""
        self.function.at(weights)
        return self

    @torch.no_grad()
    def outputs(self, x: Inputs) -> Tensor:
        """The module's (rows, outputs) matrix."""
        check_finite(x, "The inputs")
        return self.function(x)

    @torch.inference_mode(False)
    @torch.no_grad()
    def outputs_and_change(self, x: Inputs, tangent: Tangent) -> tuple[Tensor, Tensor]:
        """The outputs and `J v`, at half the cost of `jacobian`. The module must support forward mode."""
        check_finite(x, "The inputs")
        return self.function.with_change(x, tangent)

    def measure(self, x: Inputs, forward_only: bool = False) -> RowSize:
        """How many outputs a row has, and how many rows to pass to `jacobian` at a time."""
        count_rows(x)
        return measure_rows(self.function, x, forward_only)

    def row_shape(self, x: Inputs) -> torch.Size:
        """Of the module's output for one row."""
        self.outputs(take_rows(x, slice(2)))
        return self.latest_row_shape

    @property
    def latest_row_shape(self) -> torch.Size:
        return self.function.row_shape

    def as_the_module_would(self, outputs: Tensor) -> Tensor:
        """A (rows, outputs) matrix in the shape that the module last gave, and in the dtype of its parameters."""
        return outputs.reshape(-1, *self.function.row_shape).to(self.function.module_dtype)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def jacobian(self, x: Inputs) -> Jacobian:
        """The Jacobian on one batch. It holds every layer's activations, so pass large data in chunks."""
        check_finite(x, "The inputs")
        function = self.function
        traced = trace(function, x)
        check_finite(traced.outputs, "The module's outputs")
        outputs = traced.outputs.shape[1]
        shapes = {name: tensor.shape for name, tensor in function.parameters.items()}
        if traced.uncovered:  # the general rule runs each row alone, and would fail less clearly
            disputed_parameters(function, x, Jacobian(traced.outputs, tuple(traced.blocks), shapes))
        blocks: tuple[Block, ...] = (*traced.blocks, *general_blocks(function, x, traced.uncovered, outputs))
        jacobian = Jacobian(traced.outputs, blocks, shapes)

        if not (disputed := self._guard(function, x, jacobian)):
            return jacobian
        sound = [block for block in blocks if disputed.isdisjoint(block.names)]
        covered = {name for block in sound for name in block.names}
        redone = general_blocks(function, x, [name for name in shapes if name not in covered], outputs)
        jacobian = replace(jacobian, blocks=(*sound, *redone))
        if disputed := disputed_parameters(function, x, jacobian):
            raise InputError(
                f"A row's gradient in {min(disputed)!r} changes with the other rows in its batch, so the module has "
                "no per-row Jacobian. Look for a backward pass that mixes rows, or freeze that parameter."
            )
        return jacobian
