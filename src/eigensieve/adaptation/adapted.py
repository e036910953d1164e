"""What `adapt` returns, and its export as an ordinary network."""

import warnings
from dataclasses import astuple, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from eigensieve.adaptation.head import head_names
from eigensieve.adaptation.matching import Matching, first_guess
from eigensieve.kernel.chunked import Chunked
from eigensieve.kernel.data import gather_inputs, without_labels
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.rows import Inputs, take_rows
from eigensieve.kernel.running import SWAP_LOCK, copy_module
from eigensieve.kernel.trunk import frozen_parts_remembered
from eigensieve.linearized import LinearizedModel, LinearizedUpdate
from eigensieve.progress import Progress, silent
from eigensieve.stats.intervals import Estimate
from eigensieve.weights import set_weights

_TOO_FAR = 0.4  # of what adapt changed
_NO_CHANGE = 0.005  # of the outputs' size


@dataclass(frozen=True)
class Exported:
    """An ordinary network with shifted weights, and how far it is from the linearised model on the rows given.

    Attributes:
        departure: The root mean square difference of the two models' outputs.
        relative_departure: That, over the root mean square of what `adapt` changed. Near 0 the export can stand in.
    """

    net: nn.Module = field(repr=False)  # its layers would bury the two figures
    departure: float
    relative_departure: float


class AdaptedModel(LinearizedModel):
    """A linearised network after the trusted rows."""

    loss_estimate: Tensor

    def __init__(
        self, net: nn.Module, update: LinearizedUpdate, readout: Readout | None, expected_loss: Estimate
    ) -> None:
        super().__init__(net, update, readout)
        self.register_buffer("loss_estimate", self.scale.new_tensor(astuple(expected_loss)))

    @property
    def expected_loss(self) -> Estimate:
        """The squared error or Brier score on rows like the trusted ones, with its 90% interval."""
        return Estimate(*self.loss_estimate.tolist())

    @own_defaults()
    @torch.no_grad()
    def export(self, x: Inputs | DataLoader[Any], *, progress: Progress | None = None) -> Exported:
        """An ordinary copy of the network that gives this model's outputs. Only the weights that were free change.

        It warns if the copy still departs far on a quarter of the rows, which are held back at first.

        Args:
            x: Rows from where it will run, to match the outputs on. They need no labels, and more are better.
            progress: Called with a stage, the units done and their total.
        """
        update = self.update
        network = Chunked(self.net, self.readout, self.precision, update.tangent)
        x = without_labels(gather_inputs(x, self.net, network.function))
        head, wanted = head_names(self.net, network, take_rows(x, slice(2))), self.outputs(x)
        change, size = _size(network.outputs(x) - wanted), sum(each.numel() for each in self.net.parameters())
        with SWAP_LOCK, frozen_parts_remembered(self.net, update.tangent):
            start = first_guess(network.function.parameters, update, head)
            weights, unseen = Matching(network, x, wanted, start, update.tangent).run(size, change, progress or silent)
        set_weights(net := copy_module(self.net), weights)
        departure = _size(Chunked(net, self.readout, self.precision, update.tangent).outputs(x) - wanted)
        if (worst := max(departure, _size(unseen))) > _TOO_FAR * change > _NO_CHANGE * _size(wanted):
            remedy = "" if head else ", or let the last Linear layer train (in peft, name it in modules_to_save)"
            warnings.warn(
                f"The export departs from the adapted model by {worst / change:.0%} of what adapt changed, so it may "
                f"lose much of the gain. Pass more rows, which need no labels{remedy}. Or use the fit itself.",
                stacklevel=4,
            )
        return Exported(net, departure, departure / change if change else 0.0)


def _size(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) if values.numel() else 0.0
