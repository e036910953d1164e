"""What `adapt` returns, and its export as an ordinary network."""

import warnings
from dataclasses import astuple, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from eigensieve.adaptation.head import head_names
from eigensieve.adaptation.matching import Matching, first_guess
from eigensieve.errors import InputError
from eigensieve.kernel.chunked import Chunked
from eigensieve.kernel.data import gather_inputs, without_labels
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.repeats import Repeats
from eigensieve.kernel.rows import Inputs, take_rows
from eigensieve.kernel.running import SWAP_LOCK, copy_module
from eigensieve.kernel.trunk import frozen_parts_remembered
from eigensieve.linearized import LinearizedModel, LinearizedUpdate
from eigensieve.progress import Progress, silent
from eigensieve.stats.intervals import Estimate
from eigensieve.weights import set_weights

_TOO_FAR, _MOSTLY_LOST = 0.4, 0.7  # relative departures; the share of the gain that is lost is about their square
_ONE_HELD_IN = 4
_NO_CHANGE = 0.005  # of the outputs' size


@dataclass(frozen=True)
class Exported:
    """An ordinary network with changed weights, and how far it is from the adapted model on rows held back.

    Attributes
    ----------
    net : torch.nn.Module
        A copy of the original network, of the same class.
    departure : float
        The root mean square difference of the two models' outputs.
    relative_departure : float
        That, over the root mean square of what `adapt` changed, or over the spread of the adapted outputs where that is
        smaller. Near 0 the export can stand in.
    """

    net: nn.Module = field(repr=False)  # its layers would bury the two figures
    departure: float
    relative_departure: float


class AdaptedModel(LinearizedModel):
    """What `adapt` returns: a `LinearizedModel` that knows its expected loss, and can be exported."""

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

        A quarter of the rows are held back, to measure the copy on. It warns if `relative_departure` is over 0.4, and
        refuses from 0.7, where half of the gain is lost.

        Parameters
        ----------
        x : Tensor, tuple or dict of Tensors, or DataLoader
            Rows from where it will run, to match the outputs on. They need no labels, and more are better.
        progress : callable, default=None
            Called with a stage, the units done and their total.

        Returns
        -------
        Exported
            The network, and how far it departs.
        """
        update = self.update
        network = Chunked(self.net, self.readout, self.precision, update.tangent)
        x = without_labels(gather_inputs(x, self.net, network.function))
        head, wanted = head_names(self.net, network, take_rows(x, slice(2))), self.outputs(x)
        matched, held_back = _split(x, wanted)
        change = _size(network.outputs(x) - wanted)
        # Most of a change may be a drop in confidence. Beside that, losing the whole pattern would look small.
        unit = max(min(change, _size(wanted - wanted.mean(0)) or change), _NO_CHANGE * _size(wanted))
        with SWAP_LOCK, frozen_parts_remembered(self.net, update.tangent):
            weights = first_guess(network.function.parameters, update, head)
            if len(matched):
                matching = Matching(network, take_rows(x, matched), wanted[matched], weights, update.tangent)
                weights = matching.run(sum(each.numel() for each in self.net.parameters()), unit, progress or silent)
        set_weights(net := copy_module(self.net), weights)
        found = Chunked(net, self.readout, self.precision, update.tangent).outputs(take_rows(x, held_back))
        departure = _size(found - wanted[held_back])
        _check_departure(relative := departure / unit if unit else 0.0, has_head=bool(head))
        return Exported(net, departure, relative)


def _split(x: Inputs, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The rows to match on, and those to hold back. Copies stay together."""
    repeats = Repeats.among([x], [wanted])
    order = torch.randperm(repeats.distinct, generator=torch.Generator().manual_seed(0))
    is_held = torch.isin(repeats.codes, order[::_ONE_HELD_IN])
    return (~is_held).nonzero()[:, 0], is_held.nonzero()[:, 0]


def _check_departure(relative: float, *, has_head: bool) -> None:
    seen = f"The export departs from the adapted model by {relative:.0%} of what adapt changed, on rows held back"
    head = "" if has_head else ", or let the last Linear layer train (in peft, name it in modules_to_save)"
    remedy = f"Pass more rows, which need no labels{head}. Or keep the adapted model itself, with es.save."
    if not relative < _MOSTLY_LOST:
        raise InputError(f"{seen}, so most of the gain may be lost. {remedy}")
    if relative > _TOO_FAR:
        warnings.warn(f"{seen}, so it may lose some of the gain. {remedy}", stacklevel=5)


def _size(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) if values.numel() else 0.0
