"""A module as a pure function from parameters and rows to a (rows, outputs) matrix."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from eigensieve.errors import InputError
from eigensieve.kernel.precision import InDoublePrecision
from eigensieve.kernel.rows import Inputs, count_rows, map_tensors

Readout = Callable[[Any], Tensor]
"""Picks the tensor to differentiate from whatever the module returns."""

# functional_call swaps a module's tensors while it runs, so two threads must not be inside it at once.
_SWAP_LOCK = threading.RLock()


class RowFunction:
    """Runs a module in evaluation mode and in `dtype`, leaving the module as it was."""

    def __init__(self, net: nn.Module, readout: Readout | None, dtype: torch.dtype) -> None:
        check_module(net)
        self._net, self._readout, self.dtype = net, readout, dtype
        with _SWAP_LOCK:
            named = dict(net.named_parameters())
            self._constants = {name: self._cast(buffer).clone() for name, buffer in net.named_buffers()}
        self._constants |= {name: self._cast(tensor) for name, tensor in named.items() if not tensor.requires_grad}
        self.parameters = {name: self._cast(tensor) for name, tensor in named.items() if tensor.requires_grad}
        for module in net.modules():
            if getattr(module, "max_norm", None) is not None:  # such an Embedding rewrites its weight as it runs
                self._own_copy(next(name for name, tensor in named.items() if tensor is module.weight))
        self.module_dtype = named[next(iter(self.parameters))].dtype
        self.row_shape = torch.Size()  # of the latest output
        self.device = next(iter(self.parameters.values())).device

    def __call__(self, x: Inputs, replaced: Mapping[str, Tensor] | None = None) -> Tensor:
        rows = count_rows(x)
        # The copy keeps a module that works in place off the caller's data.
        x = map_tensors(lambda tensor: self._cast(tensor).to(self.device, copy=True), x)
        args, kwargs = ((), dict(x)) if isinstance(x, Mapping) else (x, {})
        precision = InDoublePrecision() if self.dtype == torch.float64 else nullcontext()
        with _SWAP_LOCK, _evaluation_mode(self._net), precision:
            output = functional_call(
                self._net, {**self._constants, **self.parameters, **(replaced or {})}, args, kwargs
            )
        output = _checked(output if self._readout is None else self._readout(output), rows)
        self.row_shape = output.shape[1:]
        return output.reshape(rows, -1)

    def with_change(self, x: Inputs, tangent: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The outputs and `J v`, from one forward-mode pass."""
        directions = {name: tangent[name] for name in self.parameters}
        with _SWAP_LOCK, warnings.catch_warnings():  # forward mode keeps global state too
            warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # torch itself calls it here
            outputs, change, *_ = torch.func.jvp(partial(self, x), (self.parameters,), (directions,))
        return outputs, change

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
        return tensor.detach().to(self.dtype) if tensor.is_floating_point() else tensor.detach()


def check_module(net: object) -> None:
    if not isinstance(net, nn.Module):
        raise InputError(f"net is a {type(net).__name__}. Pass the module itself, not its parameters or their values.")
    with _SWAP_LOCK:
        if not any(parameter.requires_grad for parameter in net.parameters()):
            raise InputError("The module has no parameter with requires_grad=True. Unfreeze at least one.")


@contextmanager
def _evaluation_mode(net: nn.Module) -> Iterator[None]:
    modules = list(net.modules())
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    fused, cudnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.cudnn.enabled
    # Attention's fused path is taken only without gradients, and treats padding differently.
    torch.backends.mha.set_fastpath_enabled(False)
    # cuDNN cannot differentiate a recurrent layer in evaluation mode.
    torch.backends.cudnn.enabled = cudnn and not any(isinstance(module, nn.RNNBase) for module in modules)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        torch.backends.cudnn.enabled = cudnn
        for module in training:
            module.training = True


def _checked(output: object, rows: int) -> Tensor:
    if not isinstance(output, Tensor):
        raise InputError(
            f"The module returned a {type(output).__name__}, not a tensor. "
            "Pass a readout that picks the outputs, such as readout=lambda output: output.logits."
        )
    if output.shape[:1] != (rows,):
        if rows == 1:  # a module that ends in squeeze() drops the dimension of a single row
            return output.unsqueeze(0)
        raise InputError(
            f"The module returned shape {tuple(output.shape)} for {rows} rows. "
            "Its output needs one row per input row, along the first dimension."
        )
    return output
