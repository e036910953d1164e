"""torch's global settings, which a caller may have changed and the library's own arithmetic must not follow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

_CALLERS_DEVICE: ContextVar[torch.device | None] = ContextVar("default device", default=None)


@contextmanager
def own_defaults() -> Iterator[None]:
    """For every public call. Indices and random numbers are made on the CPU, whatever `set_default_device` says."""
    _reuse_freed_memory()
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


@cache
def _reuse_freed_memory() -> None:
    """Once it has freed a block this large, glibc keeps smaller ones for reuse. Fresh pages can double the time."""
    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")


def callers_defaults() -> AbstractContextManager[Any]:
    """For the caller's own code, such as a module's `forward`."""
    return _CALLERS_DEVICE.get() or nullcontext()
