"""Labelled rows, given as a pair, as a dict with labels, or as batches of either."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from eigensieve.errors import InputError
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.loaders import read_batches
from eigensieve.kernel.rows import Inputs, count_rows, take_rows, tensors_of

Data = tuple[Inputs, Tensor] | Mapping[str, Tensor] | Iterable[Any]
"""A pair `(x, y)`, a dict of keyword arguments and "labels", or a DataLoader or other iterable of either."""

IGNORED = -100  # torch's label for a row or a token that has none
_LABELS, _MASK = ("labels", "label"), "attention_mask"


def gather(data: Data, what: str = "data") -> tuple[Inputs, Tensor]:
    """All the rows at once. A loader is read a single time."""
    if (pair := gather_any(data, what)) is None:
        raise InputError(f"{what} has no rows. Pass a pair (x, y), or a DataLoader of such pairs, with at least one.")
    return pair


def gather_any(data: Data, what: str) -> tuple[Inputs, Tensor] | None:
    """Like `gather`, and None where there are no rows."""
    is_one = _is_pair(data) or isinstance(data, Tensor | Mapping) or not isinstance(data, Iterable)
    batches, rows = ([data], slice(None)) if is_one else read_batches(data)
    parts: list[Any] = [_with_labels_apart(batch) if isinstance(batch, Mapping) else batch for batch in batches]
    if not all(map(_is_pair, parts)):
        raise InputError(
            f'{what} must be a pair (x, y) whose y is a tensor, a dict of tensors with "labels", or a DataLoader that '
            f"yields such batches; got a {type(data).__name__} that is none of these. Convert arrays with "
            "torch.as_tensor; put a Dataset in a loader."
        )
    if not (pairs := [(x, y) for x, y in parts if y.numel() or len(tensors_of(x)[0])]):
        return None
    xs, ys = zip(*pairs, strict=True)
    x, y = join_rows(xs), _joined_labels(tensors_of(ys), xs)
    if count_rows(x) != len(y):
        raise InputError(f"{what} has {count_rows(x)} rows but {len(y)} labels. Give one label per row.")
    return None if rows.stop == 0 else (x, y) if rows.stop is None else (take_rows(x, rows), y[rows])


def gather_inputs(x: Inputs | DataLoader[Any], net: nn.Module, function: RowFunction) -> Inputs:
    """`x` itself, or all of a loader's inputs without any labels."""
    if not isinstance(x, DataLoader):
        return x
    batches, rows = read_batches(x)
    if not batches or rows.stop == 0:
        raise InputError("The DataLoader yields no batch. Check its data set and drop_last.")
    first = batches[0]
    if isinstance(first, tuple | list) and (len(first) == 1 or (len(first) == 2 and _has_labels(first, net, function))):
        batches = [batch[0] for batch in batches]
    return take_rows(join_rows([without_labels(batch) for batch in batches]), rows)


def without_labels(x: Inputs) -> Inputs:
    return {name: each for name, each in x.items() if name not in _LABELS} if isinstance(x, Mapping) else x


def _with_labels_apart(batch: Mapping[str, Any]) -> tuple[Inputs, Any]:
    y, tokens = next((batch[name] for name in _LABELS if name in batch), None), batch.get("input_ids")
    if isinstance(y, Tensor) and isinstance(tokens, Tensor) and y.dim() > 1 and y.shape == tokens.shape:
        labelled = y != IGNORED
        if labelled.any() and y[labelled].equal(tokens[labelled].to(y)):
            raise InputError(
                'The "labels" repeat "input_ids", as for a language model that shifts them itself. Here a label '
                "belongs to the logits at its own position: shift them one to the left, and end each row with -100."
            )
    return without_labels(batch), y


def _has_labels(batch: Sequence[Any], net: nn.Module, function: RowFunction) -> bool:
    """Whether the second of a batch's two parts is labels, and not an input such as a mask."""
    if not all(isinstance(part, Tensor) for part in batch):
        return True
    x, other = (part[:2] for part in batch)
    try:
        inspect.signature(net.forward).bind(x, other)
        with_both = function((x, other))
    except (TypeError, ValueError, RuntimeError, IndexError):
        return True
    try:
        outputs = function(x)
    except TypeError:
        return False
    if outputs.equal(with_both):
        return True
    raise InputError(
        "The loader yields two tensors, and the module runs on the first alone and differently on both. So the second "
        "may be labels or an input. Make the loader yield ((x, mask),) for two inputs, or (x,) for one."
    )


def join_rows(parts: Sequence[Inputs]) -> Inputs:
    first = parts[0]
    if len(parts) == 1:
        return first
    try:
        if isinstance(first, Mapping):
            named = _padded_alike([part for part in parts if isinstance(part, Mapping) and tensors_of(part)])
            return {name: torch.cat([part[name] for part in named]) for name in first}
        joined = tuple(torch.cat(column) for column in zip(*map(tensors_of, parts), strict=True))
    except (RuntimeError, KeyError) as error:
        raise InputError(f"The batches do not fit together ({error}). Pad them all to the same shape.") from error
    return joined[0] if isinstance(first, Tensor) else joined


def _padded_alike(parts: Sequence[Mapping[str, Tensor]]) -> Sequence[Mapping[str, Tensor]]:
    """Batches that were each padded at the end to their own length get more of the same padding."""
    masks = [part[_MASK].bool() for part in parts if _MASK in part and part[_MASK].dim() == 2]
    if len(masks) < len(parts) or len(lengths := {mask.shape[1] for mask in masks}) == 1:
        return parts
    padded = [(part, ~mask) for part, mask in zip(parts, masks, strict=True) if not mask.all()]
    if not padded or not all(mask[:, 0].all() for mask in masks):
        return parts
    example, gaps = padded[0]
    fills = {name: each[gaps][0].item() for name, each in example.items() if each.shape == gaps.shape}
    return [{**part, **{name: _padded(part[name], max(lengths), fills[name]) for name in fills}} for part in parts]


def _joined_labels(ys: Sequence[Tensor], xs: Sequence[Inputs]) -> Tensor:
    are_of_tokens = all(
        isinstance(x, Mapping) and _MASK in x and x[_MASK].shape == y.shape and not y.is_floating_point()
        for x, y in zip(xs, ys, strict=True)
    )
    longest = max(y.shape[-1] for y in ys)
    return tensors_of(join_rows([_padded(y, longest, IGNORED) for y in ys] if are_of_tokens else ys))[0]


def _padded(tensor: Tensor, length: int, fill: float) -> Tensor:
    return functional.pad(tensor, (0, length - tensor.shape[1]), value=fill)


def _is_pair(data: object) -> bool:
    return isinstance(data, tuple | list) and len(data) == 2 and isinstance(data[1], Tensor)
