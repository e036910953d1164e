"""Running a command alone, or as one of the processes that torchrun starts."""

import glob
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from eigensieve.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Process:
    """Alone, it does not import torch, so that a bad file is refused at once."""

    rank: int
    size: int
    device: str

    def gathered(self, item: T) -> list[T]:
        return [item] if self.size == 1 else _collectives().gathered(item)

    def together(self) -> AbstractContextManager[None]:
        return nullcontext() if self.size == 1 else _collectives().together()


@contextmanager
def launched(device: str) -> Iterator[Process]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield Process(0, 1, device)
        return
    from eigensieve.tabular.base import usable_device

    own, collectives = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if device == "cuda" else device, _collectives()
    with collectives.process_group(usable_device(own)):
        yield Process(collectives.rank(), collectives.processes(), own)


def _collectives() -> ModuleType:
    return import_module("eigensieve.parallel.group")


def matching_files(pattern: Path) -> list[Path]:
    """The file of that name or, if there is none, those that its wildcards match."""
    if pattern.exists() or not glob.has_magic(str(pattern)):
        return [pattern]
    if not (found := sorted(glob.glob(str(pattern.expanduser()), recursive=True))):  # noqa: PTH207
        raise InputError(f"No file matches {pattern}. Check the folder and the pattern.")
    return [Path(name) for name in found]
