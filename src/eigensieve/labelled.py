"""A network's inputs with their labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.data import Data, gather, gather_any, join_rows
from eigensieve.kernel.rows import Inputs, Rows, map_tensors, tensors_of
from eigensieve.parallel.group import processes, together
from eigensieve.parallel.shares import all_shares

X = TypeVar("X", bound=Inputs, covariant=True)


@dataclass(frozen=True)
class Labelled(Generic[X]):
    x: X
    y: Tensor
    weights: Tensor | None = None  # of training rows, positive
    groups: Tensor | None = None  # of trusted rows: those with one code are left out together

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Rows) -> Self:
        return self._map(lambda tensor: tensor[rows])

    def to(self, device: torch.device | str) -> Self:
        return self._map(lambda tensor: tensor.to(device))

    def portable(self) -> Self:
        return self._map(lambda tensor: tensor.detach().to("cpu", copy=True))  # a view would take all its storage

    def same_as(self, other: Self) -> bool:
        mine, theirs = ([*tensors_of(each.x), each.y] for each in (self, other))
        return len(mine) == len(theirs) and all(map(torch.equal, mine, theirs))

    def followed_by(self, others: Sequence[Self]) -> Self:
        by_field = zip(*(vars(part).values() for part in (self, *others)), strict=True)
        fields: list[Any] = [None if parts[0] is None else join_rows(parts) for parts in by_field]
        return type(self)(*fields)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        fields: list[Any] = [None if each is None else map_tensors(change, each) for each in vars(self).values()]
        return type(self)(*fields)


Encoded = Labelled[Tensor]
"""A table's rows as a matrix, with (rows, outputs) targets."""


def read_rows(data: Data, what: str, share: Callable[[Any], Any] = all_shares) -> Labelled[Inputs]:
    """Every process's rows or, with `own_share`, this one's."""
    if processes() == 1:
        return Labelled(*gather(data, what))
    with together():
        pair = gather_any(data, what)
    if (rows := share(pair and Labelled(*pair))) is None:
        raise InputError(f"{what} has no rows in any process. Pass at least one.")
    return rows
