"""How a user's module is run: on other tensors, in evaluation mode, without its wrappers, and left as it was."""

import copy
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from eigensieve.errors import InputError

# A module's tensors are swapped while it runs, so two threads must not run or read one at once.
SWAP_LOCK = threading.RLock()

# Checkpointing would run a block again in the backward pass, when the module has its own tensors back.
_NO_CHECKPOINTS = {
    "CheckpointFunction": SimpleNamespace(apply=lambda block, _, *inputs: block(*inputs)),
    "_checkpoint_without_reentrant_generator": lambda *_, **__: (None for _ in range(1)),  # torch throws errors in
}


class Runner:
    def __init__(self, net: nn.Module) -> None:
        self._modules = list(net.modules())
        names = {id(tensor): name for name, tensor in (*net.named_parameters(), *net.named_buffers())}
        # torch.func.functional_call would do this publicly, but it refuses TorchScript and DataParallel.
        self._slots: list[tuple[Any, str, str | None]] = [
            (held, key, names.get(id(tensor)))
            for module in self._modules
            for held in (module._parameters, module._buffers)
            for key, tensor in held.items()
        ]
        self._wrappers = [each for each in self._modules if isinstance(each, DataParallel | DistributedDataParallel)]
        self._own_modes = [each for each in self._modules if _has_its_own_modes(type(each))]
        self._is_recurrent = any(isinstance(module, nn.RNNBase) for module in self._modules)

    @contextmanager
    def holding(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        """Inside the block, calling the module or any part of it computes with these parameters and buffers."""
        with SWAP_LOCK, _plain_torch(self._is_recurrent):
            own = [held[key] for held, key, _ in self._slots]
            # Pruning, weight_norm and caches keep what they compute in plain attributes.
            attributes = [dict(vars(module)) for module in self._modules]
            training = [module for module in self._modules if module.training]
            try:
                for held, key, name in self._slots:
                    if name is not None:
                        held[key] = tensors[name]
                for wrapper in self._wrappers:
                    vars(wrapper)["forward"] = wrapper.module
                self._evaluate(training)
                yield
            finally:
                for module, before in zip(self._modules, attributes, strict=True):
                    _restore(vars(module), before)
                _set_training(training, True)
                for (held, key, _), tensor in zip(self._slots, own, strict=True):
                    held[key] = tensor

    def _evaluate(self, training: Sequence[nn.Module]) -> None:
        overriding = [module for module in self._own_modes if module.training]
        _set_training(training, False)
        for module in overriding:
            with suppress(_WeightsTouched), _WeightsKept(module):
                module.eval()


class _WeightsTouched(Exception):
    pass


class _WeightsKept(TorchFunctionMode):
    """Stops an `eval` that would rewrite weights, as some LoRA layers do to merge theirs, and ignores any freezing."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._weights = set(map(id, module.parameters()))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        owner = getattr(getattr(func, "__self__", None), "__name__", func.__name__)
        if func is Tensor.requires_grad_ or (owner, func.__name__) == ("requires_grad", "__set__"):
            return args[0]
        only_asks = func.__name__ == "__get__" and owner != "data"
        if not only_asks and not self._weights.isdisjoint(map(id, args)):
            raise _WeightsTouched
        return func(*args, **kwargs or {})


def _has_its_own_modes(kind: type[nn.Module]) -> bool:
    overrides = kind.train is not nn.Module.train or kind.eval is not nn.Module.eval
    return overrides and not issubclass(kind, DistributedDataParallel)


def _set_training(modules: Sequence[nn.Module], training: bool) -> None:
    for module in modules:
        if "training" in vars(module):  # Module.__setattr__ is slow, and only TorchScript needs it
            vars(module)["training"] = training
        else:
            module.training = training


def _restore(attributes: dict[str, Any], before: dict[str, Any]) -> None:
    attributes.update(before)
    if len(attributes) > len(before):
        for name in attributes.keys() - before.keys():
            del attributes[name]


@contextmanager
def _plain_torch(is_recurrent: bool) -> Iterator[None]:
    """Without the shortcuts that hide a layer's call or its gradient."""
    fused, cudnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.cudnn.enabled
    # Attention's fused path is taken only without gradients, and treats padding differently.
    torch.backends.mha.set_fastpath_enabled(False)
    # cuDNN cannot differentiate a recurrent layer in evaluation mode.
    torch.backends.cudnn.enabled = cudnn and not is_recurrent
    try:
        with _without_checkpoints(), _uncompiled():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        torch.backends.cudnn.enabled = cudnn


@contextmanager
def _without_checkpoints() -> Iterator[None]:
    """The names that are patched are torch's own business. If one is gone, only modules without checkpoints run."""
    if missing := _NO_CHECKPOINTS.keys() - vars(checkpoint).keys():
        with _CheckpointsRefused(min(missing)):
            yield
        return
    own = {name: vars(checkpoint)[name] for name in _NO_CHECKPOINTS}
    vars(checkpoint).update(_NO_CHECKPOINTS)
    try:
        yield
    finally:
        vars(checkpoint).update(own)


class _CheckpointsRefused(TorchFunctionMode):
    """Finds a checkpoint on the call stack, which needs none of its names."""

    def __init__(self, missing: str) -> None:
        super().__init__()
        self._missing = missing

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(frame.f_globals is vars(checkpoint) for frame, _ in traceback.walk_stack(inspect.currentframe())):
            raise InputError(
                f"The module uses activation checkpointing, which cannot be switched off in torch {torch.__version__}: "
                f"torch.utils.checkpoint has no {self._missing}. Its gradients could be wrong. Turn checkpointing off "
                "(in transformers, call net.gradient_checkpointing_disable()), or install an earlier torch."
            )
        return func(*args, **kwargs or {})


def _uncompiled() -> AbstractContextManager[Any]:
    # Nothing is compiled before this import, which takes a second.
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


class _Undistributed(nn.Module):
    """Stands for a DistributedDataParallel, whose copy would join the process group."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def copy_module(net: nn.Module) -> nn.Module:
    """A deep copy without gradients, also of modules that `copy.deepcopy` refuses."""
    with SWAP_LOCK:
        computed = [each for module in net.modules() for each in vars(module).values() if isinstance(each, Tensor)]
        copies: dict[int, Any] = {id(each): each.detach().clone() for each in computed if not each.is_leaf}
        for module in reversed(list(net.modules())):
            if isinstance(module, DistributedDataParallel):
                copies[id(module)] = _Undistributed(copy.deepcopy(module.module, copies))
        with torch.no_grad():  # or a scripted module's copies of its parameters would have a history
            twin = copy.deepcopy(net, copies)
        for own, copied in zip(net.parameters(), twin.parameters(), strict=True):
            copied.requires_grad_(own.requires_grad)
        moving = {id(each) for each in net.parameters() if each.requires_grad}
        for name, module in twin.named_modules():
            if not moving.isdisjoint(_held_by(vars(module).get("forward"), set())):
                raise InputError(
                    f"The forward of {repr(name) if name else 'the module'} was replaced by a function that holds on "
                    "to the module's own layers, so their weights could not move in a copy. Remove it with "
                    "`del module.forward`, put its code in a subclass, or freeze those weights."
                )
        return twin


def _held_by(function: object, seen: set[object]) -> Iterator[int]:
    """The ids of the weights that a function holds, as `decorator(module.forward)` does. Functions are never copied."""
    if not inspect.isfunction(function) or function in seen:
        return
    seen.add(function)
    scopes = inspect.getclosurevars(function)
    for inner in scopes.nonlocals.values():  # under another decorator
        yield from _held_by(inner, seen)
    held = [inspect.unwrap(function), *scopes.nonlocals.values(), *scopes.globals.values()]
    for each in (*held, *(function.__defaults__ or ())):
        owner = each.__self__ if inspect.ismethod(each) else each
        yield from map(id, owner.parameters() if isinstance(owner, nn.Module) else [owner])


def check_module(net: object) -> None:
    if not isinstance(net, nn.Module):
        raise InputError(f"net is a {type(net).__name__}. Pass the module itself, not its parameters or their values.")
    with SWAP_LOCK:
        for name, tensor in (*net.named_parameters(), *net.named_buffers()):
            if nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise InputError(
                    f"{name!r} has no values yet: it is lazy, or on the meta device. Run the module once on some "
                    "rows, or load its weights."
                )
            if tensor.is_complex() and tensor.requires_grad:
                raise InputError(
                    f"The parameter {name!r} is complex, and modes are directions among real weights. Store it as "
                    "torch.view_as_real gives it and call torch.view_as_complex in forward, or freeze it."
                )


def trainable_names(net: nn.Module) -> list[str]:
    check_module(net)
    with SWAP_LOCK:
        if not (names := [name for name, tensor in net.named_parameters() if tensor.requires_grad]):
            raise InputError("The module has no parameter with requires_grad=True. Unfreeze at least one.")
    return names
