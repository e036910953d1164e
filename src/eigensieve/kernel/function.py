"""A module as a pure function from parameters and rows to a (rows, outputs) matrix."""

import copy
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from eigensieve.errors import InputError
from eigensieve.kernel.defaults import callers_defaults
from eigensieve.kernel.precision import InPrecision
from eigensieve.kernel.recorder import graph_of
from eigensieve.kernel.rows import Inputs, as_arguments, count_rows, map_tensors
from eigensieve.kernel.running import SWAP_LOCK, Runner, trainable_names

Readout = Callable[[Any], Tensor]
"""Picks the tensor to differentiate from whatever the module returns."""

NEEDS_TRACKED_INPUTS = "not require grad"  # from torch, when a module differentiates in inputs that are not tracked


class RowFunction:
    """Runs a module in evaluation mode and in `dtype`, leaving the module as it was.

    Its parameters are `names`, or else those that require gradients.
    """

    def __init__(
        self, net: nn.Module, readout: Readout | None, dtype: torch.dtype, names: Collection[str] | None = None
    ) -> None:
        names = set(trainable_names(net) if names is None else names)
        self._net, self._readout, self.dtype = net, readout, dtype
        with SWAP_LOCK:
            named, self._runner = dict(net.named_parameters()), Runner(net)
            first = next(tensor for name, tensor in named.items() if name in names)
            self.module_dtype, self.device = first.dtype, first.device
            check_precision(self.device, dtype)
            self._constants = {name: self._cast(buffer).clone() for name, buffer in net.named_buffers()}
        self._constants |= {name: self._cast(tensor) for name, tensor in named.items() if name not in names}
        self.parameters = {name: self._cast(tensor) for name, tensor in named.items() if name in names}
        self._own = {id(tensor): name for name, tensor in named.items() if name in names}
        for module in net.modules():
            if vars(module).get("max_norm") is not None:  # such an Embedding rewrites its weight as it runs
                self._own_copy(next(name for name, tensor in named.items() if tensor is module.weight))
        self.row_shape = torch.Size()  # of the latest output
        self.may_round = True
        self.tracks_inputs = self._has_run = False

    def __call__(self, x: Inputs, replaced: Mapping[str, Tensor] | None = None) -> Tensor:
        try:
            return self._run(x, replaced or {})
        except RuntimeError as error:
            if NEEDS_TRACKED_INPUTS in str(error) and not self.tracks_inputs:
                self.tracks_inputs = True
                return self(x, replaced)
            if "TorchScript" in str(error) and self.dtype != self.module_dtype:
                raise InputError(
                    f"The module fails in {self.dtype}, as TorchScript keeps the types that it was made with. Pass "
                    "the module from before it was scripted or traced."
                ) from error
            if "Double" in str(error) and self.dtype == torch.float64 != self.module_dtype and not self._has_run:
                raise InputError(
                    f"The module fails in float64, which the modes need: {error}. Switch that layer to its plain "
                    "implementation. For a mixture of experts from transformers, call "
                    'net.set_experts_implementation("eager").'
                ) from error
            raise

    def _run(self, x: Inputs, replaced: Mapping[str, Tensor]) -> Tensor:
        rows, wanted = count_rows(x), torch.is_grad_enabled()
        precision = InPrecision(self.dtype, self.module_dtype) if self.may_round else nullcontext()
        tensors = {**self._constants, **self.parameters, **replaced}
        # Gradients stay on for a module that takes derivatives itself. In any other, nothing here requires them.
        with torch.enable_grad(), self._runner.holding(tensors), callers_defaults():
            args, kwargs, picks = as_arguments(map_tensors(self._prepared, x))
            with precision:
                output = read_out(self._net(*args, **kwargs), self._readout)
        output = _checked(output, rows)
        if not self._has_run:
            self._check_swapped(output)
        self.row_shape, self._has_run = output.shape[1:], True
        output = (output if wanted else output.detach()).reshape(rows, -1)
        return output if picks is None else output.gather(1, picks)

    def _check_swapped(self, output: Tensor) -> None:
        """The module runs on stand-ins for its parameters, which a reference that it keeps elsewhere would miss."""
        for node in graph_of(output):
            if name := self._own.get(id(getattr(node, "variable", None))):
                raise InputError(
                    f"The module reaches {name!r} through a reference of its own, such as a list or a closure, so its "
                    "gradient would be missed. Read it as an attribute in forward, use nn.ParameterList, or freeze it."
                )

    def _prepared(self, tensor: Tensor) -> Tensor:
        """A copy, which keeps a module that works in place off the caller's data."""
        tracked = self.tracks_inputs and tensor.is_floating_point()
        if tracked and tensor.is_inference():
            tensor = tensor.clone()
        return (self._cast(tensor).requires_grad_() if tracked else self._cast(tensor)).to(self.device, copy=True)

    def with_change(self, x: Inputs, tangent: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The outputs and `J v`, from one forward-mode pass."""
        directions = {name: tangent[name].to(tensor) for name, tensor in self.parameters.items()}
        # Forward mode keeps global state too, and fused attention lacks it.
        with SWAP_LOCK, sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # torch itself calls it here
            outputs, change, *_ = torch.func.jvp(partial(self._attached, x), (self.parameters,), (directions,))
        return outputs.detach(), change.detach()

    @torch.enable_grad()
    def _attached(self, x: Inputs, replaced: Mapping[str, Tensor]) -> Tensor:
        return self(x, replaced)

    def at(self, weights: Mapping[str, Tensor]) -> None:
        """From now on, with these in place of its parameters."""
        self.parameters = {name: weights[name].detach().to(self.device, self.dtype) for name in self.parameters}

    def snapshot(self) -> Self:
        """The same function, no longer sharing memory with weights that an optimiser may go on to change."""
        twin = copy.copy(self)
        twin.parameters = {name: tensor.clone() for name, tensor in self.parameters.items()}
        return twin

    def live_parameters(self) -> dict[str, Tensor]:
        return {name: tensor.detach().requires_grad_() for name, tensor in self.parameters.items()}

    def _own_copy(self, name: str) -> None:
        tensors = self.parameters if name in self.parameters else self._constants
        tensors[name] = tensors[name].clone()

    def _cast(self, tensor: Tensor) -> Tensor:
        if tensor.is_complex():
            return tensor.detach().to(self.dtype.to_complex())
        return tensor.detach().to(self.dtype) if tensor.is_floating_point() else tensor.detach()


def read_out(returned: Any, readout: Readout | None) -> Any:
    return getattr(returned, "logits", returned) if readout is None else readout(returned)


def check_dtype(dtype: object) -> None:
    if dtype not in (torch.float32, torch.float64):
        raise InputError(f"dtype is {dtype!r}. Make it torch.float64, or torch.float32 for speed.")


def check_precision(device: torch.device, dtype: torch.dtype) -> None:
    if device.type == "mps" and dtype == torch.float64:
        raise InputError('The module is on "mps", which has no float64, and the modes need it. Move it with .cpu().')


def _checked(output: object, rows: int) -> Tensor:
    if not isinstance(output, Tensor):
        raise InputError(
            f"The module returned a {type(output).__name__}, not a tensor. "
            "Pass a readout that picks the outputs, such as readout=lambda output: output[0]."
        )
    if output.is_complex():
        raise InputError("The module's outputs are complex. Pass readout=torch.view_as_real, for two numbers each.")
    if output.shape[:1] != (rows,):
        if rows == 1:  # a module that ends in squeeze() drops the dimension of a single row
            return output.unsqueeze(0)
        raise InputError(
            f"The module returned shape {tuple(output.shape)} for {rows} rows. "
            "Its output needs one row per input row, along the first dimension."
        )
    return output
