"""torch's global settings, which a caller may have changed and the library's own arithmetic must not follow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch

_CALLERS_DEVICE: ContextVar[torch.device | None] = ContextVar("default device", default=None)


@contextmanager
def own_defaults() -> Iterator[None]:
    """For every public call. Indices and random numbers are made on the CPU, whatever `set_default_device` says."""
    device = torch.get_default_device()
    with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
        if device.type == "cpu":
            yield
            return
        token = _CALLERS_DEVICE.set(device)
        try:
            with torch.device("cpu"):
                yield
        finally:
            _CALLERS_DEVICE.reset(token)


def callers_defaults() -> AbstractContextManager[Any]:
    """For the caller's own code, such as a module's `forward`."""
    return _CALLERS_DEVICE.get() or nullcontext()
