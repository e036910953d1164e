"""A network plus a first-order change of its weights."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.data import without_labels
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.memory import measure_rows
from eigensieve.kernel.rows import Inputs, count_rows, in_chunks, take_rows, with_names

_COMPARED_ROWS, _FEW_ROWS = 2, 8


@dataclass(frozen=True)
class LinearizedUpdate:
    """A fit as weights alone, with no rows: the outputs are `scale * f(x) + J(x) tangent + intercept`."""

    scale: Tensor | float = 0.0
    tangent: Tangent = field(default_factory=dict)  # a parameter that is not named does not move
    intercept: Tensor | float = 0.0  # (outputs,)

    def __add__(self, other: "LinearizedUpdate") -> "LinearizedUpdate":
        both = {name: self.tangent[name] + each for name, each in other.tangent.items() if name in self.tangent}
        return LinearizedUpdate(
            self.scale + other.scale, self.tangent | other.tangent | both, self.intercept + other.intercept
        )

    def __mul__(self, factor: Tensor | float) -> "LinearizedUpdate":
        tangent = {name: factor * direction for name, direction in self.tangent.items()}
        return LinearizedUpdate(factor * self.scale, tangent, factor * self.intercept)

    def __sub__(self, other: "LinearizedUpdate") -> "LinearizedUpdate":
        return self + other * -1

    def at(self, outputs: Tensor, jacobian: Jacobian) -> Tensor:
        """On rows with these network outputs. Where they share one Jacobian, the tangent has a direction for each.

        The tangent must name every parameter, or none.
        """
        unmoved = self.scale * outputs + self.intercept
        if not self.tangent:
            return unmoved
        return unmoved + jacobian.matvec(self.tangent).reshape(-1, *jacobian.outputs.shape).movedim(0, -1).flatten(1)


class LinearizedModel(nn.Module):
    """What `solve` and `adapt` return: `scale * net(x) + J(x) v + intercept`, on its own copy of the network.

    It is called as the network is, and its outputs carry no gradient. It is not for constructing or subclassing.
    """

    scale: Tensor
    intercept: Tensor
    readout: Readout | None

    def __init__(self, net: nn.Module, update: LinearizedUpdate, readout: Readout | None = None) -> None:
        super().__init__()
        self.net = net
        vars(self)["readout"], self._names = (
            readout,
            tuple(update.tangent),
        )  # a module as readout is no part of the state
        self.precision = next(iter(update.tangent.values())).dtype
        self._has_forward_mode: bool | None = None
        self.tangent = nn.Module()
        for name, direction in update.tangent.items():
            self.tangent.register_buffer(_buffer_name(name), direction)
        self.register_buffer("scale", torch.as_tensor(update.scale))
        self.register_buffer("intercept", torch.as_tensor(update.intercept))

    @own_defaults()
    def forward(self, *inputs: Inputs, **named: Tensor) -> Tensor:
        """The outputs, in the shape and dtype that the network gives them. Any `labels` are passed over."""
        plain = self.linearization()
        return plain.as_the_module_would(self._evaluate(plain, _as_inputs(inputs, named)))

    @own_defaults()
    def outputs(self, x: Inputs) -> Tensor:
        """The outputs as a float64 (rows, outputs) matrix."""
        return self._evaluate(self.linearization(), without_labels(x))

    def linearization(self) -> Linearization:
        return Linearization(self.net, self.readout, self.precision, self._names)

    @property
    def update(self) -> LinearizedUpdate:
        tangent = {name: self.tangent.get_buffer(_buffer_name(name)).to(self.precision) for name in self._names}
        return LinearizedUpdate(self.scale.double(), tangent, self.intercept.double())

    def _evaluate(self, plain: Linearization, x: Inputs) -> Tensor:
        if self._has_forward_mode is None:
            self._has_forward_mode = _forward_mode_agrees(
                plain, take_rows(x, slice(_COMPARED_ROWS)), self.update.tangent
            )
        size = (
            _FEW_ROWS
            if count_rows(x) <= _FEW_ROWS
            else measure_rows(plain.function, x, self._has_forward_mode, share=4).chunk_rows
        )
        return in_chunks(partial(self._at, plain, self.update), x, size)

    def _at(self, plain: Linearization, update: LinearizedUpdate, x: Inputs) -> Tensor:
        if self._has_forward_mode:
            outputs, change = plain.outputs_and_change(x, update.tangent)
        else:
            jacobian = plain.jacobian(x)
            outputs, change = jacobian.outputs, jacobian.matvec(update.tangent)
        return update.scale * outputs.double() + change + spread_over(update.intercept, plain.latest_row_shape)


def check_not_linearized(net: object) -> None:
    if isinstance(net, LinearizedModel):
        raise InputError(
            "net is the result of adapt or solve, which has no weights of its own to move. Pass the original network, "
            "with all the trusted rows, old and new. It is kept as the result's .net."
        )


def spread_over(intercept: Tensor | float, shape: torch.Size) -> Tensor:
    """An intercept for each of a row's outputs. One for each class is repeated for every token or pixel."""
    intercept = torch.as_tensor(intercept)
    if intercept.numel() == shape.numel():
        return intercept.flatten()
    try:
        return intercept.expand(shape).flatten()
    except RuntimeError as error:
        raise InputError(
            f"The module gives outputs of shape {tuple(shape)} for a row, and the fit was for {intercept.numel()}. "
            "Pass rows like those of the fit, and the same readout."
        ) from error


def _forward_mode_agrees(plain: Linearization, x: Inputs, tangent: Tangent) -> bool:
    """Some layers lack forward mode, and it does not stop at `torch.no_grad` as the backward pass does."""
    expected = plain.jacobian(x).matvec(tangent)
    try:
        outputs, change = plain.outputs_and_change(x, tangent)
    except RuntimeError:
        return False
    tolerance = torch.finfo(change.dtype).eps ** 0.5
    return bool((change - expected).abs().max() <= tolerance * (expected.abs().max() + tolerance * outputs.abs().max()))


def _as_inputs(inputs: tuple[Any, ...], named: dict[str, Tensor]) -> Inputs:
    """One argument, by position or as `x`, may itself hold all the module's arguments."""
    if len(inputs) + len(named) == 1 and named.keys() <= {"x"}:
        return without_labels(inputs[0] if inputs else named["x"])
    return without_labels(with_names(inputs) | named)


def _buffer_name(parameter: str) -> str:
    return parameter.replace(".", "/")
