"""Labelled rows, given as a pair or as a DataLoader."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.rows import Inputs, count_rows, tensors_of

Data = tuple[Inputs, Tensor] | Iterable[Any]
"""A pair `(x, y)`, or a DataLoader or other iterable of such pairs."""


def gather(data: Data, what: str = "data") -> tuple[Inputs, Tensor]:
    """All the rows at once. A loader is read a single time, so one that shuffles keeps rows with their labels."""
    batches: list[Any] = (
        [data] if _is_pair(data) or isinstance(data, Tensor) or not isinstance(data, Iterable) else list(data)
    )
    pairs = [batch for batch in batches if _is_pair(batch)]
    if not pairs or len(pairs) < len(batches):
        raise InputError(f"{what} must be a pair (x, y) whose y is a tensor, or a DataLoader that yields such pairs.")
    xs, ys = zip(*pairs, strict=True)
    x, y = join_rows(xs), torch.cat(tensors_of(ys))
    if count_rows(x) != len(y):
        raise InputError(f"{what} has {count_rows(x)} rows but {len(y)} labels. Give one label per row.")
    return x, y


def join_rows(parts: Sequence[Inputs]) -> Inputs:
    first = parts[0]
    if len(parts) == 1:
        return first
    try:
        if isinstance(first, Mapping):
            return {name: torch.cat([part[name] for part in parts if isinstance(part, Mapping)]) for name in first}
        joined = tuple(torch.cat(column) for column in zip(*map(tensors_of, parts), strict=True))
    except (RuntimeError, KeyError) as error:
        raise InputError(f"The batches do not fit together ({error}). Pad them all to the same shape.") from error
    return joined[0] if isinstance(first, Tensor) else joined


def _is_pair(data: object) -> bool:
    return isinstance(data, tuple | list) and len(data) == 2 and isinstance(data[1], Tensor)
