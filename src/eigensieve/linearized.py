"""A network plus a first-order change of its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eigensieve.kernel.block import Tangent
from eigensieve.kernel.function import Readout
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, in_chunks

Sizes = Mapping[str, torch.Size]
"""Of the trainable parameters, by name."""


@dataclass(frozen=True)
class Fold:
    """A fit as weights alone, with no rows: the outputs are `scale * f(x) + J(x) tangent + intercept`."""

    scale: Tensor  # ()
    tangent: Tangent
    intercept: Tensor  # (outputs,)

    def at(self, outputs: Tensor, probe: Jacobian) -> Tensor:
        """On rows with these network outputs, for a tangent with one direction per output."""
        return self.scale * outputs + probe.matvec(self.tangent).squeeze(-1).T + self.intercept


def combine(terms: Sequence[tuple[Tensor | float, Fold]]) -> Fold:
    """The weighted sum of some folds."""
    (weight, first), *others = terms
    scale, intercept = weight * first.scale, weight * first.intercept
    tangent = {name: weight * direction for name, direction in first.tangent.items()}
    for weight, fold in others:
        scale, intercept = scale + weight * fold.scale, intercept + weight * fold.intercept
        for name, direction in fold.tangent.items():
            tangent[name] += weight * direction
    return Fold(scale, tangent, intercept)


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
        self.register_buffer("scale", fold.scale)
        self.register_buffer("intercept", fold.intercept)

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
            return fold.scale * jacobian.outputs + jacobian.matvec(fold.tangent) + fold.intercept

        return in_chunks(evaluate, x, plain.measure(x).chunk_rows)


def trainable_weights(net: nn.Module) -> Tangent:
    return {name: tensor.detach() for name, tensor in net.named_parameters() if tensor.requires_grad}


def flatten(tangent: Tangent, shapes: Sizes) -> Tensor:
    """A vector of shape (..., parameters), keeping any leading dimensions."""
    parts = [(tangent[name], shape) for name, shape in shapes.items()]
    return torch.cat([part.reshape(*part.shape[: part.dim() - len(shape)], shape.numel()) for part, shape in parts], -1)


def unflatten(vector: Tensor, shapes: Sizes) -> Tangent:
    parts = vector.split([shape.numel() for shape in shapes.values()], dim=-1)
    return {name: part.reshape(part.shape[:-1] + shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _buffer_name(parameter: str) -> str:
    return parameter.replace(".", "/")
