"""Checks a batch's Jacobian against plain autograd on a few of its rows, run apart from the rest."""

from collections.abc import Callable

import torch

from eigensieve.errors import InputError
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.general import pull_back
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import Inputs, take_rows

_PROBED_ROWS = 3
_FIRST_CHECKS, _CHECK_EVERY = 2, 16  # the first may prove little, as a last layer often starts at zero

Guard = Callable[[RowFunction, Inputs, Jacobian], set[str]]


def disputed_parameters(function: RowFunction, x: Inputs, jacobian: Jacobian) -> set[str]:
    """The parameters whose blocks disagree with autograd. Raises if the outputs depend on the batch."""
    generator = torch.Generator().manual_seed(len(jacobian))
    rows = torch.randperm(len(jacobian), generator=generator)[: max(1, min(_PROBED_ROWS, len(jacobian) - 1))]
    probed = jacobian.take(rows)
    live = function.live_parameters()
    alone = function(take_rows(x, rows), live)

    tolerance = torch.finfo(function.dtype).eps ** 0.5 * 4
    if (alone - probed.outputs).abs().max() > tolerance * jacobian.outputs.abs().max().clamp(min=1e-3):
        raise InputError(
            "The module's output for a row changes with the other rows in its batch, or from call to call, even in "
            "evaluation mode, so it has no per-row Jacobian. Look for batch statistics (such as BatchNorm with "
            "track_running_stats=False) or for randomness that ignores self.training."
        )
    cotangent = torch.randn(alone.shape, generator=generator).to(alone)
    expected, found = pull_back((alone * cotangent).sum(), live), probed.rmatvec(cotangent)
    sizes = {name: float(gradient.norm()) for name, gradient in expected.items()}
    rounding = tolerance * max(sizes.values())
    return {name for name in live if torch.dist(expected[name], found[name]) > tolerance * (sizes[name] + rounding)}


class SpotChecks:
    """For a module that is differentiated again and again. Any dispute, or a change of its layers, starts it anew."""

    def __init__(self) -> None:
        self._layers: object = None
        self._passed = 0

    def __call__(self, function: RowFunction, x: Inputs, jacobian: Jacobian) -> set[str]:
        if (layers := [(type(block), block.names) for block in jacobian.blocks]) != self._layers:
            self._passed = 0
        self._layers, is_due = None, self._passed < _FIRST_CHECKS or not self._passed % _CHECK_EVERY
        if is_due and (disputed := disputed_parameters(function, x, jacobian)):
            return disputed
        self._layers, self._passed = layers, self._passed + 1
        return set()
