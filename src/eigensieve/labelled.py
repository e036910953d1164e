"""Encoded rows with their targets."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.parallel.group import gathered, processes


@dataclass(frozen=True)
class Labelled:
    x: Tensor
    targets: Tensor  # (rows, outputs)
    weights: Tensor | None = None  # of training rows, positive
    groups: Tensor | None = None  # of trusted rows: those with one code are left out together

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: slice | Tensor) -> "Labelled":
        return self._map(lambda tensor: tensor[rows])

    def to(self, device: torch.device | str) -> "Labelled":
        return self._map(lambda tensor: tensor.to(device))

    def from_every_process(self) -> "Labelled":
        if processes() == 1:
            return self
        x, targets, weights, _ = zip(*(vars(part).values() for part in gathered(self.to("cpu"))), strict=True)
        joined = Labelled(torch.cat(x), torch.cat(targets), None if self.weights is None else torch.cat(weights))
        return joined.to(self.x.device)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Labelled":
        optional = (None if each is None else change(each) for each in (self.weights, self.groups))
        return Labelled(change(self.x), change(self.targets), *optional)
