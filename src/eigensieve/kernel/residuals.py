"""Blocks of residuals, each a user's function of some points through a module, as one column of numbers."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from eigensieve.errors import InputError
from eigensieve.kernel.block import Block, Tangent
from eigensieve.kernel.defaults import callers_defaults
from eigensieve.kernel.dense import DenseBlock
from eigensieve.kernel.function import NEEDS_TRACKED_INPUTS, check_precision
from eigensieve.kernel.graph import Factors, per_row_gradients
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.precision import InPrecision
from eigensieve.kernel.recorder import graph_of
from eigensieve.kernel.rows import Inputs, as_arguments, check_finite, count_rows, map_tensors
from eigensieve.kernel.rules.linear import LinearBlock
from eigensieve.kernel.running import Runner, trainable_names
from eigensieve.kernel.transposed import Transposed, random_like

Blocks = Sequence[tuple[Callable[..., Any], Inputs]]
"""Pairs `(f, x)`, where `f(x)` gives (rows,) or (rows, k) residuals by calling the module."""

_LEAST_SUSPECT_SQUARE = 16


def are_blocks(given: object) -> bool:
    is_list = isinstance(given, list | tuple) and len(given) > 0
    return is_list and all(isinstance(each, list | tuple) and len(each) == 2 and callable(each[0]) for each in given)  # type: ignore[attr-defined]


class ResidualFunction:
    """Scaled so that the column's mean square is the sum of the blocks' mean squares.

    The functions run on the module's very parameters, since they may have kept hold of some.
    """

    def __init__(self, net: nn.Module, blocks: Blocks, dtype: torch.dtype) -> None:
        names = trainable_names(net)
        self._live = {name: each for name, each in net.named_parameters() if name in names}
        self._own = set(map(id, self._live.values()))
        first = next(iter(self._live.values()))
        check_precision(first.device, dtype)
        self._runner, self._dtype, self._device = Runner(net), dtype, first.device
        self._precision = InPrecision(dtype, first.dtype)
        fixed = {name: each for name, each in (*net.named_parameters(), *net.named_buffers()) if name not in self._live}
        self._tensors = {name: self._cast(each) for name, each in fixed.items()} | self._live
        for number, (_, x) in enumerate(blocks):
            count_rows(x)
            check_finite(x, f"The points of block {number}")
        self.blocks = [(function, map_tensors(self._cast, x)) for function, x in blocks]
        self._tracks_inputs = [False] * len(blocks)

    def outputs_at(self, weights: Tangent) -> Tensor:
        return _column(self.by_block(weights))

    def by_block(self, weights: Tangent) -> list[Tensor]:
        """Each block's (rows, k) residuals, as its function gave them."""
        with self._holding(weights):
            return [self._run(number).detach() for number in range(len(self.blocks))]

    def jacobian_at(self, weights: Tangent) -> Jacobian:
        outputs, parts = [], []
        with self._holding(weights):
            for number in range(len(self.blocks)):
                with _DerivativesKept(number, self._own):
                    residuals = self._run(number)
                check_finite(residuals, f"The residuals of block {number}")
                parts.append(per_row_gradients(residuals, self._checked_graph(residuals, number), self._live))
                outputs.append(residuals.detach())
        counts, shapes = [each.numel() for each in outputs], {name: each.shape for name, each in self._live.items()}
        scales = _column([torch.ones_like(each) for each in outputs])
        used = [name for name in shapes if any(name in part for part in parts)]
        blocks = [_stacked(name, shapes[name], [part.get(name) for part in parts], counts, scales) for name in used]
        return Jacobian(_column(outputs), tuple(blocks), shapes)

    @contextmanager
    def _holding(self, weights: Tangent) -> Iterator[None]:
        with torch.enable_grad(), self._runner.holding(self._tensors):
            own = {name: each.data for name, each in self._live.items()}
            try:
                for name, each in self._live.items():
                    each.data = weights[name].to(self._dtype)
                yield
            finally:
                for name, each in self._live.items():
                    each.data = own[name]

    def _run(self, number: int) -> Tensor:
        """The (rows, k) residuals of one block, on a copy of its points."""
        (function, x), tracks = self.blocks[number], self._tracks_inputs[number]
        args, kwargs, _ = as_arguments(map_tensors(lambda each: _copied(each, tracks), x))
        try:
            with callers_defaults(), self._precision:
                found = function(*args, **kwargs)
        except RuntimeError as error:
            if tracks or NEEDS_TRACKED_INPUTS not in str(error):
                raise
            self._tracks_inputs[number] = True
            return self._run(number)
        return _as_matrix(found, count_rows(x), number).to(self._dtype)

    def _checked_graph(self, residuals: Tensor, number: int) -> Collection[Any]:
        graph = graph_of(residuals)
        leaves = _leaves(graph)
        if strays := [each for each in leaves if isinstance(each, nn.Parameter) and id(each) not in self._own]:
            raise InputError(
                f"Block {number} uses a parameter of shape {tuple(strays[0].shape)} that is not in the optimizer's "
                "module, so it would never move. Make it an attribute of the module, or set requires_grad to False."
            )
        if self._own.isdisjoint(map(id, leaves)):
            raise InputError(
                f"The residuals of block {number} do not depend on the module's weights. Call the module inside the "
                "function, and do not detach the result."
            )
        return graph

    def _cast(self, tensor: Tensor) -> Tensor:
        dtype = self._dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(self._device, dtype, copy=True).requires_grad_(tensor.requires_grad)


class _DerivativesKept(TorchFunctionMode):
    """Refuses a derivative of the module that autograd would take for a constant, so that steps would stall."""

    def __init__(self, number: int, own: Collection[int]) -> None:
        super().__init__()
        self._number, self._own = number, own

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.autograd.grad or func is Tensor.backward:
            for output in args[0] if isinstance(args[0], tuple) else args:
                if isinstance(output, Tensor):
                    given = args[1] if func is torch.autograd.grad else ()
                    inputs = [each for each in given if isinstance(each, Tensor) and each.requires_grad]
                    self._check(output, inputs, bool(kwargs.get("create_graph")))
        return func(*args, **kwargs)

    def _check(self, output: Tensor, inputs: Sequence[Tensor], is_kept: bool) -> None:
        graph = graph_of(output)
        if not any(id(leaf) in self._own for leaf in _leaves(graph)):
            return
        if not is_kept:
            raise InputError(
                f"Block {self._number} takes a derivative of the module without create_graph=True, so steps could "
                "not follow it. Pass create_graph=True to every derivative, and detach one that should stay fixed."
            )
        # torch's own layers raise if they have no second derivative. One that was written by hand may give zeros.
        custom = [type(node).__name__ for node in graph if isinstance(node, FunctionCtx)]
        if custom and inputs and Transposed(output, inputs).push(list(map(random_like, inputs))) is None:
            raise InputError(
                f"Block {self._number} takes a derivative through {' or '.join(sorted(set(custom)))}, which cannot be "
                "differentiated again, so steps could not follow it. Write that function with torch's own operations."
            )


def _leaves(graph: Iterable[Any]) -> list[Tensor]:
    return [node.variable for node in graph if hasattr(node, "variable")]


def _copied(tensor: Tensor, tracked: bool) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad or (tracked and tensor.is_floating_point()))


def _as_matrix(found: object, rows: int, number: int) -> Tensor:
    parts = list(found) if isinstance(found, tuple | list) else [found]
    if not parts or not all(isinstance(each, Tensor) and each.is_floating_point() and each.numel() for each in parts):
        raise InputError(f"Block {number} returned a {type(found).__name__}. Return a tensor of real residuals.")
    tensors = [torch.atleast_1d(each) for each in parts if isinstance(each, Tensor)]
    if rows >= _LEAST_SUSPECT_SQUARE and any(each.shape == (rows, rows) for each in tensors):
        raise InputError(
            f"Block {number} returned {rows} x {rows} residuals for {rows} points, as when shapes ({rows}, 1) and "
            f"({rows},) meet in a sum. Give both terms the same shape."
        )
    if len({len(each) for each in tensors}) > 1:
        raise InputError(f"Block {number} returned tensors with unlike numbers of rows. Make each a block of its own.")
    return torch.cat([each.reshape(len(each), -1) for each in tensors], dim=1)


def _column(blocks: Sequence[Tensor]) -> Tensor:
    total = sum(each.numel() for each in blocks)
    return torch.cat([each.reshape(-1, 1) * (total / each.numel()) ** 0.5 for each in blocks])


def _stacked(
    name: str, shape: torch.Size, parts: Sequence[Factors | Tensor | None], counts: Sequence[int], scales: Tensor
) -> Block:
    """One parameter's gradients in all blocks. They stay factored only where that is far smaller."""
    factored: Mapping[int, Factors] = {place: each for place, each in enumerate(parts) if isinstance(each, Factors)}
    positions = max((each.left.shape[1] for each in factored.values()), default=0)
    if len(shape) == 2 and len(factored) == len(parts) and positions**2 * sum(shape) < shape.numel():
        sides = [[getattr(each, side) for each in parts] for side in ("left", "right")]
        left, right = (
            torch.cat([functional.pad(t, (0, 0, 0, positions - t.shape[1])) for t in each]) for each in sides
        )
        return LinearBlock(name, shape, right, (left * scales[..., None])[:, None])
    gradients = scales.new_empty(len(scales), *shape)
    for part, own, scale in zip(parts, gradients.split(counts), scales.split(counts), strict=True):
        if not isinstance(part, Factors):
            own.copy_(0 if part is None else part * scale[0, 0])
        elif part.right is None:
            torch.mul(part.left.sum(1), scale, out=own)
        else:
            torch.bmm((part.left * scale[0, 0]).mT, part.right, out=own)
    return DenseBlock(name, gradients[:, None])
