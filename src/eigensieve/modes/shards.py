"""Rows that are spread over processes. Rows that every process passes alike count once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.data import Data, gather, gather_any, join_rows
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import Inputs, map_tensors, row_slices, take_rows, tensors_of
from eigensieve.modes.collectives import gathered, processes, rank, summed, together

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


def all_rows(data: Data, what: str = "data") -> Pair:
    """Every process's rows, in each of them."""
    if processes() == 1:
        return gather(data, what)
    with together():
        own = gather_any(data, what)
    parts = gathered(_on_cpu(own))
    return _joined(parts[:1] if _alike(parts) else parts, what)


def own_rows(data: Data, what: str) -> Pair:
    """This process's share, which may have no rows."""
    if processes() == 1:
        return gather(data, what)
    with together():
        own = gather_any(data, what)
    count = 0 if own is None else len(own[1])
    spaced = slice(None, None, count // _COMPARED_ROWS + 1)
    counts, samples = zip(*gathered((count, _on_cpu(own and _take(own, spaced)))), strict=True)
    template = _joined(list(samples), what)
    if own is None:
        return _take(template, slice(0))
    if len(set(counts)) == 1 and _alike(list(samples)):
        return _take(own, slice(count * rank() // processes(), count * (rank() + 1) // processes()))
    return own


def joined_inputs(x: Inputs) -> Inputs:
    """Every process's inputs, on the CPU unless there is only one process."""
    return x if processes() == 1 else join_rows(gathered(map_tensors(_copy_to_cpu, x)))


def shared_gram(jacobian: Jacobian) -> Tensor:
    """The kernel of rows that every process holds. They take turns at the strips of its upper triangle."""
    if processes() == 1:
        return jacobian.gram()
    outputs = jacobian.outputs.shape[1]
    upper = jacobian.outputs.new_zeros(len(jacobian) * outputs, len(jacobian) * outputs)
    for rows in list(row_slices(len(jacobian), _STRIP_ROWS))[rank() :: processes()]:
        strip = jacobian.take(rows).gram(jacobian.take(slice(rows.start, None)))
        upper[rows.start * outputs : rows.stop * outputs, rows.start * outputs :] = strip
    upper = summed(upper)
    return upper.triu() + upper.triu(1).T


def _take(pair: Pair, rows: slice) -> Pair:
    return take_rows(pair[0], rows), pair[1][rows]


def _copy_to_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)  # a view would be sent with all of its storage


def _on_cpu(pair: Pair | None) -> Pair | None:
    return pair and (map_tensors(_copy_to_cpu, pair[0]), _copy_to_cpu(pair[1]))


def _alike(parts: list[Pair | None]) -> bool:
    tensors = [[] if part is None else [*tensors_of(part[0]), part[1]] for part in parts]
    return all(len(each) == len(tensors[0]) and all(map(torch.equal, each, tensors[0])) for each in tensors)


def _joined(parts: list[Pair | None], what: str) -> Pair:
    if not any(parts):
        raise InputError(f"{what} has no rows in any process. Pass at least one.")
    xs, ys = zip(*filter(None, parts), strict=True)
    return join_rows(xs), torch.cat(ys)
