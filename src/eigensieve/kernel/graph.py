"""Per-row gradients read from an autograd graph, which also holds the products that derivatives in the inputs made.

Each product of a weight with some lines of numbers adds an outer product to a row's gradient, as a token does in a
Linear layer. One backward pass for each output gives them for all rows, and one more shows whose each line is.

The products are read from private attributes of the nodes. If torch renames one, the gradients are written out instead.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from eigensieve.kernel.layout import Layout, possible_layouts
from eigensieve.kernel.rows import row_slices
from eigensieve.kernel.transposed import Transposed, random_like, sum_to_zero

# A node's name, with the place among its inputs of each factor and the name under which it keeps the other one.
_PRODUCTS = {"MmBackward0": {0: "mat2", 1: "self"}, "AddmmBackward0": {1: "mat2", 2: "mat1"}}
_SUMS = {"AddmmBackward0": (0,), "AddBackward0": (0, 1)}
_SCALES = {"AddmmBackward0": ("_saved_alpha", "_saved_beta"), "AddBackward0": ("_saved_alpha",)}
_PASSES_AT_ONCE = 32


@dataclass(frozen=True)
class Factors:
    """A weight's gradient for each output of each row is `left^T right`. A bias has no `right`."""

    left: Tensor  # (rows * outputs, positions, out)
    right: Tensor | None  # (rows * outputs, positions, in)


class _Renamed(Exception):
    pass


@dataclass(frozen=True)
class _Use:
    node: Any
    lines: Tensor | None = None  # what a weight was multiplied with
    is_first: bool = False  # of the two factors, so that the lines are columns
    is_transposed: bool = False

    def by_line(self, gradient: Tensor) -> Tensor:
        return gradient.T if self.is_first else gradient.reshape(-1, gradient.shape[-1])


def per_row_gradients(
    outputs: Tensor, graph: Collection[Any], live: Mapping[str, Tensor]
) -> dict[str, Factors | Tensor]:
    """Of (rows, outputs) `outputs`, exact even where the rows depend on each other. Unused weights may be left out."""
    found: dict[str, Factors | Tensor] = {}
    try:
        uses = _uses(graph, live)
        nodes = {use.node: use for own in uses.values() for use in own if use is not None}
        gradients = _by_row(outputs, list(nodes.values()))
    except _Renamed:
        return found | _written_out(outputs.flatten(), live)
    for name, own in uses.items():
        parts = [_factors(use, *gradients[use.node]) for use in own if use is not None and use.node in gradients]
        if len(parts) == len(own):
            rights = [each.right for each in parts if each.right is not None]
            found[name] = Factors(torch.cat([each.left for each in parts], 1), torch.cat(rights, 1) if rights else None)
    return found | _written_out(outputs.flatten(), {name: live[name] for name in uses if name not in found})


def _private(node: Any, name: str) -> Any:
    """Never with a default, which would turn a new name into a wrong gradient."""
    try:
        return getattr(node, name)
    except AttributeError as error:
        raise _Renamed from error


def _shape(node: Any) -> list[int]:
    """Of the tensor that the node's operation made."""
    return _private(_private(node, "_input_metadata")[0], "shape")


def _uses(graph: Collection[Any], live: Mapping[str, Tensor]) -> dict[str, list[_Use | None]]:
    """None stands for a use that has no rule."""
    names = {id(tensor): name for name, tensor in live.items()}
    uses: dict[str, list[_Use | None]] = {}
    for node in graph:
        for place, (source, _) in enumerate(node.next_functions if _transposes(node) is None else ()):
            is_transposed = False
            while source is not None and (turns := _transposes(source)) is not None:
                source, is_transposed = source.next_functions[0][0], is_transposed != turns
            if name := names.get(id(getattr(source, "variable", None))):
                uses.setdefault(name, []).append(_use(node, place, is_transposed, live[name].shape))
    return uses


def _transposes(node: Any) -> bool | None:
    """Whether a node transposes a matrix or leaves it as it is. None if it does more."""
    if (name := node.name()) in ("AliasBackward0", "CloneBackward0"):
        return False
    if name not in ("TBackward0", "PermuteBackward0", "TransposeBackward0") or len(_shape(node)) != 2:
        return None
    if name == "TransposeBackward0":
        return (_private(node, "_saved_dim0") - _private(node, "_saved_dim1")) % 2 == 1
    return name == "TBackward0" or _private(node, "_saved_dims")[0] % 2 == 1


def _use(node: Any, place: int, is_transposed: bool, shape: torch.Size) -> _Use | None:
    if any(_private(node, scale) != 1 for scale in _SCALES.get(node.name(), ())):
        return None
    if place in _SUMS.get(node.name(), ()):
        return _Use(node) if len(shape) == 1 and _shape(node)[-1:] == list(shape) else None
    if (other := _PRODUCTS.get(node.name(), {}).get(place)) is None:
        return None
    lines, is_first = _private(node, f"_saved_{other}").detach(), other == "mat2"
    return _Use(node, lines.T if is_first else lines, is_first, is_transposed)


def _by_row(outputs: Tensor, uses: Sequence[_Use]) -> dict[Any, tuple[Tensor, Layout]]:
    """Each node's (rows, outputs, positions, features) gradients, where every line serves one row alone."""
    if not uses:
        return {}

    def backward(cotangent: Tensor) -> list[Tensor]:
        edges = [GradientEdge(use.node, 0) for use in uses]
        found = torch.autograd.grad(outputs, edges, cotangent, retain_graph=True, allow_unused=True)
        zeros = (outputs.new_zeros(_shape(use.node)) for use in uses)
        found = found if all(each is not None for each in found) else tuple(map(_or, found, zeros))
        return [use.by_line(each) for use, each in zip(uses, found, strict=True)]

    units = [backward(unit.expand_as(outputs)) for unit in torch.eye(outputs.shape[1]).to(outputs)]
    mix = 1 + torch.rand(outputs.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(outputs)
    tolerance, found = torch.finfo(outputs.dtype).eps ** 0.7, {}
    for use, mixed, *own in zip(uses, backward(mix), *units, strict=True):
        for layout in possible_layouts(mixed.shape[:1], len(outputs)):
            gradients = torch.stack([layout.by_row(each) for each in own], 1)
            expected = (gradients * mix[..., None, None]).sum(1)
            if torch.dist(expected, layout.by_row(mixed)) <= tolerance * gradients.norm():
                found[use.node] = gradients, layout
                break
    return found


def _or(gradient: Tensor | None, zeros: Tensor) -> Tensor:
    return zeros if gradient is None else gradient


def _factors(use: _Use, gradients: Tensor, layout: Layout) -> Factors:
    if use.lines is None:
        return Factors(gradients.flatten(0, 1), None)
    lines = layout.by_row(use.lines)[:, None].expand(-1, gradients.shape[1], -1, -1).flatten(0, 1)
    pair = gradients.flatten(0, 1), lines
    return Factors(*(pair if use.is_transposed != use.is_first else pair[::-1]))


def _written_out(outputs: Tensor, live: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """(outputs, *parameter shape), from a pass for each output or for each number of the parameters, if fewer."""
    if not live:
        return {}
    inputs = list(live.values())
    parts = _by_columns(outputs, inputs) if sum(each.numel() for each in inputs) < len(outputs) else None
    parts = parts or list(map(torch.cat, zip(*_passes(outputs, inputs), strict=True)))
    return {name: part.reshape(len(outputs), *live[name].shape) for name, part in zip(live, parts, strict=True)}


def _by_columns(outputs: Tensor, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    """None where the backward pass cannot be differentiated again, so that `<a, J v>` is not `<J^T a, v>`."""
    try:
        cotangent, pulled = Transposed(outputs, inputs).probe
        parts = [torch.cat([rows for (rows,) in _passes(each.flatten(), [cotangent])]) for each in pulled]
    except RuntimeError:
        return None
    for part, each in zip(parts, pulled, strict=True):
        tangent = random_like(each).flatten()  # a plain sum could be blind, as behind a softmax
        if not sum_to_zero([cotangent * (tangent @ part), -each.flatten() * tangent]):
            return None
    return [part.T for part in parts]


def _passes(outputs: Tensor, inputs: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """The gradients of each of the outputs, a few at a time."""
    for some in row_slices(len(outputs), _PASSES_AT_ONCE):
        units = (torch.arange(some.start, some.stop)[:, None] == torch.arange(len(outputs))).to(outputs)
        found: Sequence[Tensor | None] = [None] * len(inputs)
        if outputs.requires_grad:
            try:
                found = torch.autograd.grad(outputs, inputs, units, True, allow_unused=True, is_grads_batched=True)
            except RuntimeError:  # a backward pass that leaves torch cannot be batched; a real fault is raised again
                found = list(map(torch.stack, zip(*map(Transposed(outputs, inputs).pull, units), strict=True)))
        yield [_or(each, like.new_zeros(len(units), *like.shape)) for each, like in zip(found, inputs, strict=True)]
