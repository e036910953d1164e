"""What `adapt` returns, and its export as an ordinary network."""

import copy
from dataclasses import astuple, dataclass

import torch
from torch import Tensor, nn

from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, take_rows
from eigensieve.linearized import Fold, LinearizedModel
from eigensieve.posterior.intervals import Estimate


@dataclass(frozen=True)
class Exported:
    """An ordinary network with shifted weights, and how far it is from the linearised model on the rows given.

    Attributes:
        departure: The root mean square difference of the two models' outputs.
        relative_departure: That, over the root mean square of what `adapt` changed. Near 0 the export can stand in.
    """

    net: nn.Module
    departure: float
    relative_departure: float


class AdaptedModel(LinearizedModel):
    """A linearised network after the trusted rows."""

    loss_estimate: Tensor

    def __init__(self, net: nn.Module, fold: Fold, readout: Readout | None, expected_loss: Estimate) -> None:
        super().__init__(net, fold, readout)
        self.register_buffer("loss_estimate", self.scale.new_tensor(astuple(expected_loss)))

    @property
    def expected_loss(self) -> Estimate:
        """The squared error or Brier score on rows like the trusted ones, with its 90% interval."""
        return Estimate(*self.loss_estimate.tolist())

    @torch.no_grad()
    def export(self, x: Inputs) -> Exported:
        """A copy of the network with the change added to its weights, measured against this model on `x`.

        The scale and the intercept go into the Linear layer that gives the outputs. A network without one cannot
        hold them, which shows in the departure.
        """
        net, fold = copy.deepcopy(self.net), self.fold
        head = _output_layer(net, self._readout, take_rows(x, slice(4))) if self.scale.abs() > 1e-3 else None
        for name, direction in fold.tangent.items():
            net.get_parameter(name).add_(direction if head is None else direction / fold.scale)
        if head is not None:
            head.weight = nn.Parameter((head.weight * fold.scale).to(head.weight))  # a new one, in case it is tied
            if head.bias is not None:
                head.bias.copy_(head.bias * fold.scale + fold.intercept)

        wanted = self.outputs(x)
        departure, change = (
            float((Linearization(each, self._readout).outputs(x) - wanted).square().mean().sqrt())
            for each in (net, self.net)
        )
        return Exported(net, departure, departure / change if change else 0.0)


def _output_layer(net: nn.Module, readout: Readout | None, x: Inputs) -> nn.Linear | None:
    seen: dict[nn.Linear, list[Tensor]] = {module: [] for module in net.modules() if type(module) is nn.Linear}
    hooks = [layer.register_forward_hook(lambda layer, _, output: seen[layer].append(output.clone())) for layer in seen]
    try:
        outputs = Linearization(net, readout).outputs(x)
    finally:
        for hook in hooks:
            hook.remove()
    matches = (
        layer for layer, calls in seen.items() if len(calls) == 1 and calls[0].flatten().equal(outputs.flatten())
    )
    return next((layer for layer in matches if layer.out_features == outputs.shape[1]), None)
