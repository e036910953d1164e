"""Checks a batch's Jacobian against plain autograd on a few of its rows, run apart from the rest."""

import torch

from eigensieve.errors import InputError
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.general import pull_back
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import Inputs, take_rows

_PROBED_ROWS = 3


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
