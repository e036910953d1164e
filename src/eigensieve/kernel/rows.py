"""A module's inputs as rows: a tensor, or a tuple or dict of tensors that share their first dimension."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from eigensieve.errors import InputError

Inputs = Tensor | Sequence[Tensor] | Mapping[str, Tensor]
Rows = slice | Tensor

# No argument can have these names. Inputs that use them are still a plain dict of tensors, which can be saved.
_PICKS, _POSITIONAL = "<picks>", "<{}>"


def tensors_of(x: Inputs) -> list[Tensor]:
    if isinstance(x, Tensor) and x.dim():
        return [x]
    tensors = list(x.values()) if isinstance(x, Mapping) else list(x) if isinstance(x, tuple | list) else [x]
    if isinstance(x, Mapping) and (others := [name for name, each in x.items() if not isinstance(each, Tensor)]):
        raise InputError(f"The input {others[0]!r} is not a tensor. Convert it with torch.as_tensor, or leave it out.")
    if not tensors or not all(isinstance(tensor, Tensor) and tensor.dim() > 0 for tensor in tensors):
        raise InputError(
            f"Inputs must be a tensor with one row per example, or a tuple or dict of such tensors; got a "
            f"{type(x).__name__} that is not. Convert arrays with torch.as_tensor."
        )
    return [tensor for tensor in tensors if isinstance(tensor, Tensor)]


def map_tensors(change: Callable[[Tensor], Tensor], x: Inputs) -> Inputs:
    if isinstance(x, Tensor):
        return change(x)
    if isinstance(x, Mapping):
        return {name: change(tensor) for name, tensor in x.items()}
    return tuple(change(tensor) for tensor in x)


def count_rows(x: Inputs) -> int:
    counts = sorted({len(tensor) for tensor in tensors_of(x)})
    if len(counts) > 1:
        raise InputError(f"The input tensors have {counts} rows. Give each the same first dimension.")
    if counts == [0]:
        raise InputError("The inputs have no rows. Pass at least one.")
    return counts[0]


def take_rows(x: Inputs, rows: Rows) -> Inputs:
    return map_tensors(lambda tensor: tensor[rows], x)


def picking(x: Inputs, picks: Tensor) -> Inputs:
    """Rows whose outputs are only those at the (rows, outputs) places `picks`, such as one token's."""
    return {**(x if isinstance(x, Mapping) else with_names(tensors_of(x))), _PICKS: picks}


def picks_of(x: Inputs) -> Tensor | None:
    return x.get(_PICKS) if isinstance(x, Mapping) else None


def without_picks(x: Inputs) -> Inputs:
    return {name: each for name, each in x.items() if name != _PICKS} if isinstance(x, Mapping) else x


def with_names(positional: Sequence[Tensor]) -> dict[str, Tensor]:
    return {_POSITIONAL.format(place): each for place, each in enumerate(positional)}


def as_arguments(x: Inputs) -> tuple[list[Tensor], dict[str, Tensor], Tensor | None]:
    """A module's positional and keyword arguments, and any picks among its outputs."""
    if not isinstance(x, Mapping):
        return tensors_of(x), {}, None
    named = dict(x)
    positional = [named.pop(name) for place in range(len(x)) if (name := _POSITIONAL.format(place)) in x]
    return positional, named, named.pop(_PICKS, None)


def row_slices(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def in_chunks(evaluate: Callable[[Inputs], Tensor], x: Inputs, size: int) -> Tensor:
    return torch.cat([evaluate(take_rows(x, rows)) for rows in row_slices(count_rows(x), size)])


def is_finite(tensor: Tensor) -> bool:
    """A finite sum proves every entry finite, and is far cheaper than a mask."""
    return math.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


def check_finite(x: Inputs, what: str) -> None:
    for tensor in tensors_of(x):
        if tensor.is_floating_point() and not is_finite(tensor):
            bad = int(torch.count_nonzero(~tensor.isfinite()))
            raise InputError(f"{what} hold {bad} NaN or infinite values. Remove or fill them first.")
