"""Labelled rows, given as a pair or as a DataLoader."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from eigensieve.errors import InputError
from eigensieve.kernel.rows import Inputs, count_rows, tensors_of

Data = tuple[Inputs, Tensor] | Iterable[Any]
"""A pair `(x, y)`, or a DataLoader or other iterable of such pairs."""


def gather(data: Data, what: str = "data") -> tuple[Inputs, Tensor]:
    """All the rows at once. A loader is read a single time, and one that shuffles in its data set's own order."""
    if (pair := gather_any(data, what)) is None:
        raise InputError(f"{what} has no rows. Pass a pair (x, y), or a DataLoader of such pairs, with at least one.")
    return pair


def gather_any(data: Data, what: str) -> tuple[Inputs, Tensor] | None:
    """Like `gather`, and None where there are no rows."""
    batches: list[Any] = (
        [data] if _is_pair(data) or isinstance(data, Tensor) or not isinstance(data, Iterable) else _read(data)
    )
    if not all(map(_is_pair, batches)):
        raise InputError(
            f"{what} must be a pair (x, y) whose y is a tensor, or a DataLoader that yields such pairs; got a "
            f"{type(data).__name__} that is neither. Convert arrays with torch.as_tensor; put a Dataset in a loader."
        )
    if not (pairs := [(x, y) for x, y in batches if y.numel() or len(tensors_of(x)[0])]):
        return None
    xs, ys = zip(*pairs, strict=True)
    x, y = join_rows(xs), torch.cat(tensors_of(ys))
    if count_rows(x) != len(y):
        raise InputError(f"{what} has {count_rows(x)} rows but {len(y)} labels. Give one label per row.")
    return x, y


def gather_inputs(x: Inputs | DataLoader[Any]) -> Inputs:
    """`x` itself, or all of a loader's inputs without any labels."""
    if not isinstance(x, DataLoader):
        return x
    batches = [batch[0] if isinstance(batch, tuple | list) and len(batch) <= 2 else batch for batch in _read(x)]
    if not batches:
        raise InputError("The DataLoader yields no batch. Check its data set and drop_last.")
    return join_rows(batches)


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


def _read(data: Iterable[Any]) -> list[Any]:
    if isinstance(data, DataLoader) and data.batch_size is not None and _only_reorders(data):
        # The order then means something to the caller, and no random state is used up.
        data = DataLoader(data.dataset, data.batch_size, collate_fn=data.collate_fn, generator=torch.Generator())
    return list(data)


def _only_reorders(loader: DataLoader[Any]) -> bool:
    sampler = loader.sampler
    if type(sampler) is RandomSampler:
        return not sampler.replacement and sampler.num_samples == len(sampler.data_source)
    return type(sampler) is SequentialSampler
