"""Rows that are spread over processes, and sums over them. Rows that every process passes alike count once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from eigensieve.kernel.contraction import Total
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import row_slices
from eigensieve.parallel.group import gathered, group_for, processes, rank

_STRIP_ROWS = 64
_COMPARED_ROWS = 256


class Share(Protocol):
    """What rows of any kind need, to be shared out."""

    def __len__(self) -> int: ...

    def take(self, rows: slice) -> Self: ...

    def portable(self) -> Self:
        """In a form that can be sent to another process."""

    def same_as(self, other: Self) -> bool: ...

    def followed_by(self, others: Sequence[Self]) -> Self: ...


T = TypeVar("T")
S = TypeVar("S", bound=Share)


def own_share(given: S | None) -> S | None:
    """The rows that this process should work on, which may be none. None if no process has any."""
    if processes() == 1:
        return given
    count = len(given or ())
    spaced = given.take(slice(None, None, count // _COMPARED_ROWS + 1)).portable() if given else None
    counts, samples = zip(*gathered((count, spaced)), strict=True)
    template = _joined(samples)  # in every process, so that all complain if the shares do not fit together
    if not given:
        return template and template.take(slice(0))
    if len(set(counts)) == 1 and _alike(samples):
        return given.take(slice(count * rank() // processes(), count * (rank() + 1) // processes()))
    return given


def all_shares(given: S | None) -> S | None:
    """Every process's rows, in each of them."""
    if processes() == 1:
        return given
    parts = [part for part in gathered(given and given.portable()) if part]
    return _joined(parts[:1] if _alike(parts) else parts)


def pooled(own: S) -> S:
    """Rows that each process took from its own share, in each of them."""
    return own if processes() == 1 else _joined(gathered(own.portable())) or own


@dataclass(frozen=True)
class Shard:
    """Where this process's rows lie among those of all processes, laid end to end."""

    start: int
    rows: int
    total: int

    @classmethod
    def of(cls, rows: int) -> Self:
        counts = gathered(rows)
        return cls(sum(counts[: rank()]), rows, sum(counts))

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """This process's part of a sample of all rows. The sample does not depend on how they are spread."""
        seed = int(torch.randint(2**62, (), generator=generator))
        chosen = np.sort(np.random.default_rng(seed).choice(self.total, min(count, self.total), replace=False))
        own = torch.from_numpy(chosen) - self.start
        return own[(own >= 0) & (own < self.rows)]


def summed(tensor: Tensor) -> Tensor:
    """The sum over the processes."""
    if processes() == 1:
        return tensor
    device = torch.device("cpu") if group_for(tensor.device.type) is None else tensor.device
    total = tensor.to(device, copy=True, memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group_for(device.type))
    return total.to(tensor.device)


def agreed(item: T) -> T:
    """The first process's item, for what rounding could make differ between machines."""
    if processes() == 1:
        return item
    box: list[Any] = [item.cpu() if isinstance(item, Tensor) else item]
    distributed.broadcast_object_list(box, src=0, group=group_for("cpu"))
    return box[0].to(item.device) if isinstance(item, Tensor) else box[0]


def shared_gram(jacobian: Jacobian) -> Tensor:
    """The kernel of rows that every process holds. They take turns at the strips of its upper triangle."""
    if processes() == 1:
        return jacobian.gram()
    total = Total.zeros(jacobian.outputs, jacobian.outputs, symmetric=True)
    for rows in list(row_slices(len(jacobian), _STRIP_ROWS))[rank() :: processes()]:
        columns = slice(rows.start, None)
        jacobian.take(rows).add_gram(jacobian.take(columns), None, total.window(rows, columns))
    return summed(total.finished())


def _alike(parts: Sequence[S]) -> bool:
    return all(parts[0].same_as(part) for part in parts[1:])


def _joined(shares: Sequence[S | None]) -> S | None:
    parts = [share for share in shares if share]
    return parts[0].followed_by(parts[1:]) if len(parts) > 1 else next(iter(parts), None)
