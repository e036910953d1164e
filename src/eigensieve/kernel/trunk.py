"""Runs a module's frozen parts once, however often the same rows go through it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from eigensieve.kernel import memory

_PLAIN = (bool, int, float, str, type(None))


@contextmanager
def frozen_parts_remembered(net: nn.Module, trainable: Collection[str]) -> Iterator[None]:
    """A part is skipped only if it gets the very inputs that it got before. `net` must be the caller's own copy."""
    moving, calls = {id(each) for name, each in net.named_parameters() if name in trainable}, _Calls()
    frozen = [
        part
        for part in net.modules()
        if (weights := set(map(id, part.parameters()))) and weights.isdisjoint(moving) and "forward" not in vars(part)
    ]
    for part in frozen:
        vars(part)["forward"] = calls.remembering(part.forward)
    try:
        yield
    finally:
        for part in frozen:
            del vars(part)["forward"]


class _Calls:
    def __init__(self) -> None:
        self._room, self._is_inside = memory.BUDGET // 2, False

    def remembering(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        known: list[tuple[list[Any], Any, Any]] = []

        def remembered(*args: Any, **kwargs: Any) -> Any:
            given, layout = tree_flatten((args, kwargs))
            if self._is_inside or torch._C._are_functorch_transforms_active() or not _are_constants(given):
                return forward(*args, **kwargs)
            for inputs, their_layout, output in known:
                if layout == their_layout and all(map(_same, given, inputs)):
                    return _copied(output)
            inputs, self._is_inside = _copied(given), True
            try:
                output = forward(*args, **kwargs)
            finally:
                self._is_inside = False
            size = sum(each.nbytes for each in tree_leaves((inputs, output)) if isinstance(each, Tensor))
            if size <= self._room and _are_constants(tree_leaves(output)) and all(map(_same, given, inputs)):
                known.append((inputs, layout, _copied(output)))
                self._room -= size
            return output

        return remembered


def _are_constants(values: list[Any]) -> bool:
    return all(not each.requires_grad if isinstance(each, Tensor) else isinstance(each, _PLAIN) for each in values)


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return left.dtype == right.dtype and left.equal(right)
    return type(left) is type(right) and left == right


def _copied(values: Any) -> Any:
    """The next layer may work in place."""
    return tree_map_only(Tensor, torch.clone, values)
