"""The processes of a job. Without a process group, each function is the identity.

Only a group imports torch here, so that the command line refuses a bad file at once.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from eigensieve.errors import InputError, PeerError

T = TypeVar("T")

_DISTRIBUTED = "torch.distributed"
_ALONE = ContextVar("alone", default=False)
_CPU_GROUPS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@contextmanager
def alone() -> Iterator[None]:
    """Inside the block eigensieve ignores any process group, so one process can call it without the others."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


@contextmanager
def process_group(device: str) -> Iterator[None]:
    """Join the processes that torchrun started."""
    # torch's first optimizer imports this, and its default arguments then keep any existing group alive for ever. A
    # thread of that group which frees a tensor while Python shuts down aborts the process.
    import_module("torch.distributed.nn")
    torch, on_gpu = import_module("torch"), device.startswith("cuda")
    if on_gpu:
        torch.cuda.set_device(device)
    with _output_to_stderr():  # in torch 2.8 gloo prints a greeting, which would spoil --json
        torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """By descriptor, since compiled code does not write through `sys.stdout`."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def processes() -> int:
    distributed = None if _ALONE.get() else sys.modules.get(_DISTRIBUTED)
    in_group = distributed is not None and distributed.is_available() and distributed.is_initialized()
    return sys.modules[_DISTRIBUTED].get_world_size() if in_group else 1


def rank() -> int:
    return sys.modules[_DISTRIBUTED].get_rank() if processes() > 1 else 0


def group_for(device_type: str) -> Any:
    """The default group if it can send such tensors. Else for the CPU a gloo group beside it, and otherwise None."""
    distributed = sys.modules[_DISTRIBUTED]
    world = distributed.group.WORLD
    if f"{device_type}:" in distributed.get_backend_config():
        return world
    if device_type == "cpu" and world not in _CPU_GROUPS:
        _CPU_GROUPS[world] = distributed.new_group(backend="gloo")
    return _CPU_GROUPS[world] if device_type == "cpu" else None


def gathered(item: T) -> list[T]:
    """Every process's item, in the order of their ranks. Tensors in it should be on the CPU."""
    if processes() == 1:
        return [item]
    items: list[Any] = [None] * processes()
    sys.modules[_DISTRIBUTED].all_gather_object(items, item, group_for("cpu"))
    return items


@contextmanager
def together() -> Iterator[None]:
    """An error in one process's block is raised in all, so none is left waiting. The block must exchange nothing."""
    try:
        yield
    except Exception as error:
        complaints = gathered(str(error) if isinstance(error, InputError) else repr(error))
        if (first := complaints.index(complaints[rank()])) < rank():
            raise PeerError(f"Process {first} stopped: {complaints[first]}") from error
        raise
    for process, complaint in enumerate(gathered(None)):
        if complaint is not None:
            raise PeerError(f"Process {process} stopped: {complaint}")
