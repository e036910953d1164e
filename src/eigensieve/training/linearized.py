"""A network plus a first-order change of its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from eigensieve.kernel.block import Tangent
from eigensieve.kernel.function import Readout
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, count_rows, row_slices, take_rows

_CHUNK_ROWS = 2048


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
    """Evaluates a `Fold` around a network, in float64. The result carries no gradient."""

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

        return _in_chunks(evaluate, x, plain.measure(x).chunk_rows)


class ProbedModel(LinearizedModel):
    """Here `J` is the Jacobian of one scalar readout, the probe, and the tangent holds one direction per output."""

    def __init__(self, net: nn.Module, fold: Fold, readout: Readout, probe: Readout) -> None:
        super().__init__(net, fold, readout)
        self._probe = probe

    def forward(self, x: Inputs) -> Tensor:
        return self.outputs(x)

    def _evaluate(self, plain: Linearization, x: Inputs) -> Tensor:
        fold = self.fold
        if len(fold.intercept) > 1:  # one backward pass serves every output
            probed = Linearization(self.net, self._probe)
            return _in_chunks(lambda chunk: fold.at(plain.outputs(chunk), probed.jacobian(chunk)), x, _CHUNK_ROWS)
        both = Linearization(self.net, self._output_and_probe)
        tangent = {name: direction[0] for name, direction in fold.tangent.items()}

        def evaluate(chunk: Inputs) -> Tensor:
            outputs, change = both.outputs_and_change(chunk, tangent)
            return fold.scale * outputs[:, :1] + change[:, 1:] + fold.intercept

        return _in_chunks(evaluate, x, _CHUNK_ROWS)

    def _output_and_probe(self, output: Any) -> Tensor:
        return torch.column_stack([output if self._readout is None else self._readout(output), self._probe(output)])


def _in_chunks(evaluate: Callable[[Inputs], Tensor], x: Inputs, size: int) -> Tensor:
    return torch.cat([evaluate(take_rows(x, rows)) for rows in row_slices(count_rows(x), size)])


def _buffer_name(parameter: str) -> str:
    return parameter.replace(".", "/")
