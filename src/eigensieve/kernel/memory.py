"""How much memory a job will take, and whether the machine has it."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from eigensieve.errors import InputError
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.rows import Inputs, take_rows

BUDGET = 2**30
"""Bytes for one chunk's activations, and as many for its per-row gradients."""

_MOST_CHUNK_ROWS = 2048
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUP_LIMITS = {Path("/sys/fs/cgroup"): "memory.max", Path("/sys/fs/cgroup/memory"): "memory.limit_in_bytes"}


@dataclass(frozen=True)
class RowSize:
    outputs: int
    chunk_rows: int  # how many rows can be differentiated at once within the budget


class _Counter(TorchFunctionMode):
    bytes = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        for each in result if isinstance(result, tuple) else (result,):
            if isinstance(each, Tensor) and each._base is None and each.layout == torch.strided:
                self.bytes += each.nbytes
        return result


def measure_rows(function: RowFunction, x: Inputs, forward_only: bool = False, share: int = 1) -> RowSize:
    """From a forward pass on two rows. Differentiating keeps each activation, and its gradient for every output."""
    (rows, outputs), size = forward_bytes(function, take_rows(x, slice(2)))
    copies = 2 if forward_only else 2 + outputs
    return RowSize(outputs, min(max(BUDGET // share * rows // (size * copies), 1), _MOST_CHUNK_ROWS))


def forward_bytes(function: RowFunction, x: Inputs) -> tuple[torch.Size, int]:
    """The shape of the outputs, and the size of all that a forward pass makes."""
    with torch.no_grad(), _Counter() as counter:
        return function(x).shape, counter.bytes


def require_memory(size: float, device: torch.device, what: str, alternative: str) -> None:
    """Refuse a job of `size` bytes before the system has to kill it."""
    if size > (limit := capacity(device)):
        raise InputError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and the limit on {device} is {limit / 1e9:,.1f} GB. "
            + alternative
        )


def capacity(device: torch.device) -> float:
    """In bytes: the device's, or less under a container's limit or `ulimit -v`."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf, and raises when memory runs out
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _group_limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    with suppress(ImportError, OSError):  # on Linux, where the libraries' mappings count against this limit too
        import resource

        if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(addresses - int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize())
    return min(limits)


def _group_limit_files() -> list[Path]:
    """Of this process's control group and of each one around it, as a scheduler or a container nests them."""
    groups = [Path()]
    with suppress(OSError):
        for _, controllers, path in (line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines()):
            if not controllers or "memory" in controllers.split(","):
                groups += [Path(path.lstrip("/")), *Path(path.lstrip("/")).parents]
    return [root / group / name for root, name in _GROUP_LIMITS.items() for group in groups]
