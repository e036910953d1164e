"""Rows that are spread over processes. Rows that every process passes alike count once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.data import Data, gather, gather_any, join_rows
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import Inputs, map_tensors, row_slices, take_rows, tensors_of
from eigensieve.parallel.group import gathered, processes, rank, summed, together

T = TypeVar("T")
Pair = tuple[Inputs, Tensor]

_STRIP_ROWS = 64
_COMPARED_ROWS = 256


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


def distinct_parts(own: T | None, same: Callable[[T, T], bool]) -> list[T]:
    """Every process's part, or only one of them where all that have rows passed the same."""
    parts = [part for part in gathered(own) if part is not None]
    return parts[:1] if all(same(parts[0], part) for part in parts[1:]) else parts


def find_share(count: int, sample: Callable[[slice], T | None], same: Callable[[T, T], bool]) -> tuple[slice, list[T]]:
    """Which of its `count` rows this process should use, and a sample from each process that has rows.

    It uses them all, unless the samples show that every process passed the same.
    """
    counts, spaced = zip(*gathered((count, sample(slice(None, None, count // _COMPARED_ROWS + 1)))), strict=True)
    samples = [each for each in spaced if each is not None]
    if len(set(counts)) == 1 and all(same(samples[0], each) for each in samples[1:]):
        return slice(count * rank() // processes(), count * (rank() + 1) // processes()), samples
    return slice(None), samples


def all_rows(data: Data, what: str = "data") -> Pair:
    """Every process's rows, in each of them."""
    if processes() == 1:
        return gather(data, what)
    with together():
        own = gather_any(data, what)
    return _joined(distinct_parts(own and _on_cpu(own), _same), what)


def own_rows(data: Data, what: str) -> Pair:
    """This process's share, which may have no rows."""
    if processes() == 1:
        return gather(data, what)
    with together():
        own = gather_any(data, what)
    share, samples = find_share(len(own[1]) if own else 0, lambda rows: own and _on_cpu(_take(own, rows)), _same)
    template = _joined(samples, what)
    return _take(template, slice(0)) if own is None else _take(own, share)


def joined_inputs(x: Inputs) -> Inputs:
    """Every process's inputs, on the CPU unless there is only one process."""
    return x if processes() == 1 else join_rows(gathered(map_tensors(_copy_to_cpu, x)))


def shared_gram(jacobian: Jacobian) -> Tensor:
    """The kernel of rows that every process holds. They take turns at the strips of its upper triangle."""
    if processes() == 1:
        return jacobian.gram()
    total = Total.zeros(jacobian.outputs, jacobian.outputs, symmetric=True)
    for rows in list(row_slices(len(jacobian), _STRIP_ROWS))[rank() :: processes()]:
        columns = slice(rows.start, None)
        jacobian.take(rows).add_gram(jacobian.take(columns), None, total.window(rows, columns))
    return summed(total.finished())


def _take(pair: Pair, rows: slice) -> Pair:
    return take_rows(pair[0], rows), pair[1][rows]


def _copy_to_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)  # a view would be sent with all of its storage


def _on_cpu(pair: Pair) -> Pair:
    return map_tensors(_copy_to_cpu, pair[0]), _copy_to_cpu(pair[1])


def _same(first: Pair, second: Pair) -> bool:
    mine, theirs = ([*tensors_of(x), y] for x, y in (first, second))
    return len(mine) == len(theirs) and all(map(torch.equal, mine, theirs))


def _joined(parts: list[Pair], what: str) -> Pair:
    if not parts:
        raise InputError(f"{what} has no rows in any process. Pass at least one.")
    xs, ys = zip(*parts, strict=True)
    return join_rows(xs), torch.cat(ys)
