"""torch's global settings, which a caller may have changed and the library's own arithmetic must not follow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch

from eigensieve.kernel.rounding import exact_products, without_autocast

_CALLERS_DEVICE: ContextVar[torch.device | None] = ContextVar("default device", default=None)


@contextmanager
def own_defaults() -> Iterator[None]:
    """For every public call. Float32 keeps all its digits, and indices and random numbers are made on the CPU."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        if (device := torch.get_default_device()).type != "cpu":
            stack.callback(_CALLERS_DEVICE.reset, _CALLERS_DEVICE.set(device))
            stack.enter_context(torch.device("cpu"))
        without_autocast(stack)
        stack.enter_context(exact_products())
        yield


def callers_defaults() -> AbstractContextManager[Any]:
    """For the caller's own code, such as a module's `forward`."""
    return _CALLERS_DEVICE.get() or nullcontext()
