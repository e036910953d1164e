"""torch's switches that let float32 products keep three digits or fewer: autocast, TF32 and bfloat16."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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


class _Running:
    """All threads share torch's switches, so only the last call to end may set them back."""

    def __init__(self) -> None:
        self._lock, self._running, self._undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def exact_products(self) -> Iterator[None]:
        with self._lock:
            _without_rounded_products(self._undo)
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    self._undo.close()


exact_products = _Running().exact_products


def _without_rounded_products(stack: ExitStack) -> None:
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
