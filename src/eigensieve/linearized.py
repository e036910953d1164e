"""A network plus a first-order change of its weights."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from eigensieve.kernel.block import Tangent
from eigensieve.kernel.function import Readout
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, in_chunks


@dataclass(frozen=True)
class Fold:
    """A fit as weights alone, with no rows: the outputs are `scale * f(x) + J(x) tangent + intercept`."""

    scale: Tensor | float = 0.0
    tangent: Tangent = field(default_factory=dict)  # a parameter that is not named does not move
    intercept: Tensor | float = 0.0  # (outputs,)

    def __add__(self, other: "Fold") -> "Fold":
        both = {name: self.tangent[name] + each for name, each in other.tangent.items() if name in self.tangent}
        return Fold(self.scale + other.scale, self.tangent | other.tangent | both, self.intercept + other.intercept)

    def __mul__(self, factor: Tensor | float) -> "Fold":
        tangent = {name: factor * direction for name, direction in self.tangent.items()}
        return Fold(factor * self.scale, tangent, factor * self.intercept)

    def __sub__(self, other: "Fold") -> "Fold":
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

    It computes in float64, and its outputs carry no gradient. It is not for constructing or subclassing.
    """

    scale: Tensor
    intercept: Tensor

    def __init__(self, net: nn.Module, fold: Fold, readout: Readout | None = None) -> None:
        super().__init__()
        self.net = net
        self._readout, self._names = readout, tuple(fold.tangent)
        self.tangent = nn.Module()
        for name, direction in fold.tangent.items():
            self.tangent.register_buffer(_buffer_name(name), direction)
        self.register_buffer("scale", torch.as_tensor(fold.scale))
        self.register_buffer("intercept", torch.as_tensor(fold.intercept))

    def forward(self, x: Inputs) -> Tensor:
        """The outputs, in the shape and dtype that the network gives them."""
        plain = Linearization(self.net, self._readout)
        return plain.as_the_module_would(self._evaluate(plain, x))

    def outputs(self, x: Inputs) -> Tensor:
        """The outputs as a float64 (rows, outputs) matrix."""
        return self._evaluate(Linearization(self.net, self._readout), x)

    @property
    def fold(self) -> Fold:
        tangent = {name: self.tangent.get_buffer(_buffer_name(name)).double() for name in self._names}
        return Fold(self.scale.double(), tangent, self.intercept.double())

    def _evaluate(self, plain: Linearization, x: Inputs) -> Tensor:
        fold = self.fold

        def evaluate(chunk: Inputs) -> Tensor:
            jacobian = plain.jacobian(chunk)
            return fold.at(jacobian.outputs, jacobian)

        return in_chunks(evaluate, x, plain.measure(x).chunk_rows)


def _buffer_name(parameter: str) -> str:
    return parameter.replace(".", "/")
