"""What a rule says about one call of a layer.

A layer applies its weight at many *positions*: once per row, or per token or pixel of each. A row's gradient is the
sum over its positions, and the bias's gradient is always the output gradient itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from eigensieve.kernel.block import Block
from eigensieve.kernel.dense import DenseBlock


@dataclass(frozen=True)
class Weight:
    """A weight, with its inputs from all its calls."""

    name: str
    shape: torch.Size
    inputs: Tensor  # (rows, positions, features)
    outputs: int  # of the whole module


@dataclass(frozen=True)
class Keeper:
    """What to keep of one output's (rows, positions, out) gradients, and the block for all outputs' stacked."""

    keep: Callable[[Tensor], Tensor]
    block: Callable[[Tensor], Block]


class Form(Protocol):
    """How a weight acts on its inputs. Calls that share a weight must have equal forms."""

    def __call__(self, weight: Weight, /) -> Keeper: ...


def _as_it_is(gradient: Tensor) -> Tensor:
    return gradient


@dataclass(frozen=True)
class Call:
    weight: Tensor | None
    bias: Tensor | None
    form: Form
    inputs: Callable[[], Tensor]  # (*positions, features); computed only for a weight that is trainable
    by_position: Callable[[Tensor], Tensor] = _as_it_is  # turns a tensor like the output into (*positions, out)


def dense_keeper(name: str, shape: torch.Size, per_row: Callable[[Tensor], Tensor]) -> Keeper:
    return Keeper(per_row, lambda kept: DenseBlock(name, kept.view(kept.shape[:2] + shape)))


def channels_last(tensor: Tensor) -> Tensor:
    """(batch, channels, ...) as (batch, pixels, channels)."""
    return tensor.reshape(*tensor.shape[:2], -1).mT
