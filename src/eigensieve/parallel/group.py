"""Everything that passes between processes. Without a process group, each function is the identity."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from eigensieve.errors import InputError, PeerError

T = TypeVar("T")

_ALONE = ContextVar("alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """Inside the block eigensieve ignores any process group, so one process can call it without the others."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the processes that torchrun started."""
    # torch's first optimizer imports this, and its default arguments then keep any existing group alive for ever. A
    # thread of that group which frees a tensor while Python shuts down aborts the process.
    import_module("torch.distributed.nn")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def processes() -> int:
    in_group = distributed.is_available() and distributed.is_initialized() and not _ALONE.get()
    return distributed.get_world_size() if in_group else 1


def rank() -> int:
    return distributed.get_rank() if processes() > 1 else 0


def summed(tensor: Tensor) -> Tensor:
    """The sum over the processes."""
    if processes() == 1:
        return tensor
    device = "cuda" if distributed.get_backend() == "nccl" else tensor.device
    total = tensor.to(device, copy=True, memory_format=torch.contiguous_format)
    distributed.all_reduce(total)
    return total.to(tensor.device)


def gathered(item: T) -> list[T]:
    """Every process's item, in the order of their ranks. Tensors in it should be on the CPU."""
    if processes() == 1:
        return [item]
    items: list[Any] = [None] * processes()
    distributed.all_gather_object(items, item)
    return items


def agreed(item: T) -> T:
    """The first process's item, for what rounding could make differ between machines."""
    if processes() == 1:
        return item
    box: list[Any] = [item.cpu() if isinstance(item, Tensor) else item]
    distributed.broadcast_object_list(box, src=0)
    return box[0].to(item.device) if isinstance(item, Tensor) else box[0]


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
