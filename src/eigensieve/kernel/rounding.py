"""torch's switches that let float32 products keep three digits or fewer: autocast, TF32 and bfloat16."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch

_INHERITED = "none"
_DEVICE_TYPES = ("cpu", "cuda")


class _Switch(NamedTuple):
    get: Callable[[], object]
    set: Callable[[Any], None]
    exact: object

    def restore(self, value: object) -> None:
        if self.exact == "ieee":  # one that followed its parent must go on doing so
            self.set(_INHERITED)
            if self.get() == value:
                return
        self.set(value)


def is_autocasting() -> bool:
    return any(map(torch.is_autocast_enabled, _DEVICE_TYPES))


def without_autocast(stack: ExitStack) -> None:
    """Until the stack closes."""
    for kind in filter(torch.is_autocast_enabled, _DEVICE_TYPES):
        stack.enter_context(torch.autocast(kind, enabled=False))


def without_rounded_products(stack: ExitStack) -> None:
    """Until the stack closes. cuDNN's convolutions round unasked."""
    found = []
    for switch in _switches(with_cudnn=torch.cuda.is_initialized()):
        with suppress(RuntimeError):  # an older switch cannot be read once a newer one disagrees with it
            found.append((switch, switch.get()))
    if any(value not in (switch.exact, _INHERITED) for switch, value in found):
        for switch, value in reversed(found):
            stack.callback(switch.restore, value)
        for switch, _ in found:
            switch.set(switch.exact)


@cache
def _switches(with_cudnn: bool) -> list[_Switch]:
    """The two older ones come first, as they also move those that torch 2.9 added."""
    switches = [_Switch(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest")]
    newer = ["cuda.matmul", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]
    if with_cudnn:
        switches.append(_attribute("cudnn", "allow_tf32", False))
        newer += ["cudnn.conv", "cudnn.rnn"]
    if hasattr(torch.backends, "fp32_precision"):
        switches += [_attribute(backend, "fp32_precision", "ieee") for backend in newer]
    return switches


def _attribute(backend: str, name: str, exact: object) -> _Switch:
    owner = attrgetter(backend)(torch.backends)
    return _Switch(partial(getattr, owner, name), partial(setattr, owner, name), exact)
