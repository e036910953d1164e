"""A network plus a first-order change of its weights."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eigensieve.kernel import Inputs, Linearization, Readout, Tangent, count_rows, row_slices, take_rows


@dataclass(frozen=True)
class Fold:
    """A fit as weights alone, with no rows: the outputs are `scale * f(x) + J(x) tangent + intercept`."""

    scale: Tensor  # ()
    tangent: Tangent
    intercept: Tensor  # (outputs,)


class LinearizedModel(nn.Module):
    """Evaluates a `Fold` around a network, in float64. The result carries no gradient.

    With a `probe`, `J` is the Jacobian of that one readout and the tangent holds one direction per output.
    """

    scale: Tensor
    intercept: Tensor

    def __init__(
        self, net: nn.Module, fold: Fold, readout: Readout | None = None, probe: Readout | None = None
    ) -> None:
        super().__init__()
        self.net = net
        self._readout, self._probe, self._names = readout, probe, tuple(fold.tangent)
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
        probed = None if self._probe is None else Linearization(self.net, self._probe)
        tangent = self.fold.tangent

        def evaluate(chunk: Inputs) -> Tensor:
            if probed is not None:
                return self.scale * plain.outputs(chunk) + probed.jacobian(chunk).matvec(tangent).squeeze(-1).T
            jacobian = plain.jacobian(chunk)
            return self.scale * jacobian.outputs + jacobian.matvec(tangent)

        chunks = row_slices(count_rows(x), (probed or plain).measure(x).chunk_rows)
        return torch.cat([evaluate(take_rows(x, rows)) for rows in chunks]) + self.intercept


def _buffer_name(parameter: str) -> str:
    return parameter.replace(".", "/")
