"""The points of blocks that draw their own: kept between steps, and renewed where the residuals are large.

On fixed points a network can satisfy an equation there and nowhere between. On points that are all new at each step,
it never settles. So a few are swapped at each step, as in residual-based adaptive sampling.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from eigensieve.kernel.data import join_rows
from eigensieve.kernel.defaults import callers_defaults
from eigensieve.kernel.residuals import Blocks
from eigensieve.kernel.rows import Inputs, check_finite, count_rows, map_tensors, take_rows, tensors_of

Draw = Callable[[], Inputs]
GivenBlocks = Sequence[tuple[Callable[..., Any], Inputs | Draw]]
"""Pairs `(f, x)` or `(f, draw)`, where `draw()` returns new points."""

_RENEWED_SHARE = 0.08


@dataclass(frozen=True)
class Collocation:
    blocks: Blocks  # to step on
    kept: dict[str, Inputs]  # for the next step
    fresh_loss: float | None = None


def drawn(blocks: GivenBlocks) -> Blocks:
    with callers_defaults():
        return [(function, x() if callable(x) else x) for function, x in blocks]


def renewed(
    blocks: GivenBlocks,
    kept: Mapping[str, Inputs],
    residuals_of: Callable[[Blocks], list[Tensor]],
    generator: torch.Generator,
) -> Collocation:
    """`kept` are the last step's points."""
    fresh = drawn(blocks)
    if not any(callable(x) for _, x in blocks):
        return Collocation(fresh, {})
    residuals, used, keeping = residuals_of(fresh), list(fresh), {}
    for number, ((function, draw), (_, new)) in enumerate(zip(blocks, fresh, strict=True)):
        if not callable(draw):
            continue
        check_finite(residuals[number], f"The residuals of block {number}")
        # A block that has moved in the list, or been replaced, must not inherit another's points.
        key = f"{number} {_name(function)} {_name(draw)}"
        if key in kept and _shapes(kept[key]) == _shapes(new):
            points = _swapped(kept[key], new, residuals[number], generator)
        else:
            points = drawn([(function, draw)])[0][1]
            _check_they_differ(points, new, number)
        keeping[key] = map_tensors(lambda each: each.detach().clone(), points)
        used[number] = function, keeping[key]
    return Collocation(used, keeping, sum(float(each.square().mean()) for each in residuals))


def _swapped(old: Inputs, new: Inputs, residuals: Tensor, generator: torch.Generator) -> Inputs:
    """Points leave at random, and come in with a probability in proportion to their residuals."""
    rows = count_rows(old)
    count = math.ceil(_RENEWED_SHARE * rows)
    # A block may reduce its points to fewer numbers, such as an integral.
    sizes = residuals.norm(dim=1).cpu().double() if len(residuals) == rows else torch.ones(rows)
    coming = torch.multinomial(sizes + torch.finfo(sizes.dtype).tiny, count, generator=generator)
    order = torch.arange(rows)
    order[torch.randperm(rows, generator=generator)[:count]] = rows + coming
    device = tensors_of(new)[0].device  # a loaded state may be on another
    return take_rows(join_rows([map_tensors(lambda each: each.to(device), old), new]), order)


def _check_they_differ(first: Inputs, second: Inputs, number: int) -> None:
    if all(map(torch.equal, tensors_of(first), tensors_of(second))):
        warnings.warn(
            f"The draw of block {number} gave the same points twice, so fresh_loss cannot show how the network does "
            "between them. Make it return new random points, or pass the points themselves.",
            stacklevel=7,
        )


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)


def _shapes(x: Inputs) -> list[torch.Size]:
    return [each.shape for each in tensors_of(x)]
