"""Which of a layer's positions belong to which row. Attention, for one, puts the rows second and then flattens them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """The positions run over (before, rows, after)."""

    before: int
    rows: int

    def by_row(self, tensor: Tensor) -> Tensor:
        """(*positions, features) as (rows, positions, features)."""
        features = tensor.shape[-1]
        if self.before == 1:
            return tensor.reshape(self.rows, -1, features)
        return tensor.reshape(self.before, self.rows, -1, features).transpose(0, 1).reshape(self.rows, -1, features)


def possible_layouts(positions: Sequence[int], rows: int) -> list[Layout]:
    """The rows may be any one dimension, or the outer or inner factor of one."""
    if rows == 1:
        return [Layout(1, 1)]
    exact = [prod(positions[:axis]) for axis, size in enumerate(positions) if size == rows]
    factors = [
        prod(positions[:axis]) * outer
        for axis, size in enumerate(positions)
        if size % rows == 0
        for outer in (1, size // rows)
    ]
    return [Layout(before, rows) for before in dict.fromkeys(exact or factors)]
