"""How `damping="auto"` is chosen: by leaving rows out, and by how far the linearisation can be trusted."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from eigensieve.errors import InputError
from eigensieve.kernel.repeats import Repeats
from eigensieve.modes.leverage import left_out_residuals
from eigensieve.optim.batch import Batch

Damping = float | Literal["auto"]

CANDIDATES = [10 ** (half_decades / 2) for half_decades in range(-24, 9)]
_LARGEST_SHORTFALL = 0.9
# Errors of prediction are forgiven on the scale of this share of the loss. At a ReLU's kink they do not shrink with
# the step, so a search that insists on descent raises the damping without end and stalls there.
_SLACK = 0.1
_MEMORY = 0.9  # one batch's leave-one-out curve is too noisy to pick a damping from
_LARGEST_FOR_NOISE = 10.0  # leave-one-out looks one step ahead, and left to itself stops training far too soon


def check_damping(damping: object) -> None:
    if damping != "auto" and not (isinstance(damping, Real) and 0 <= float(damping) < math.inf):
        raise InputError(f'damping is {damping!r}. Give "auto", or a ridge from 0 up, relative to the mean eigenvalue.')


def left_out_losses(batch: Batch, lr: float, repeats: Repeats | None = None) -> Tensor:
    """For each candidate, the mean loss of the rows when each takes the step that the others would take."""
    rows, outputs = batch.outputs.shape
    vectors = batch.modes.vectors.unflatten(0, (rows, outputs))
    eigenvalues = functional.pad(batch.eigenvalues, (0, vectors.shape[-1] - len(batch.eigenvalues)))
    ridges = eigenvalues.new_tensor(CANDIDATES) * (batch.modes.mean_eigenvalue or 1.0)
    # Where these are only some of the modes, all else stays unfitted.
    beside = float(vectors.shape[-1] < rows * outputs)
    unfitted = ridges / (eigenvalues[:, None] + ridges) - beside  # (modes, candidates)
    residual = batch.whitened(batch.outputs)
    remaining = beside * residual[..., None] + vectors @ (
        unfitted * torch.tensordot(residual, vectors, dims=2)[:, None]
    )
    if repeats is not None and repeats.distinct < rows:  # copies are left out together, as one row
        vectors, remaining = repeats.mean(vectors) * repeats.counts.sqrt()[:, None, None], repeats.mean(remaining)
    own_share = torch.stack([(vectors[:, [output]] * vectors) @ unfitted for output in range(outputs)], dim=1)
    own_share += beside * torch.eye(outputs).to(own_share)[..., None]
    left_out = left_out_residuals(own_share.movedim(-1, 0), remaining.movedim(-1, 0)[..., None])[..., 0]
    moved = batch.outputs + lr * batch.whitening.undo(left_out - residual)
    return batch.objective.loss(moved, batch.targets).mean(-1)


def best_candidate(losses: Tensor) -> float:
    return CANDIDATES[int(losses.nan_to_num(math.inf).argmin())]


def remembered(curve: Tensor | None, losses: Tensor) -> Tensor:
    """The running mean of the log leave-one-out losses, after one more batch."""
    latest = losses.double().nan_to_num(math.inf).clamp(1e-300, 1e300).log()
    return latest if curve is None else latest.lerp(curve.to(latest), _MEMORY)


def least_for_noise(curve: Tensor) -> float:
    """Below this damping, a step on one batch harms the rows outside it."""
    return min(best_candidate(curve), _LARGEST_FOR_NOISE)


def rising(damping: float) -> Iterator[float]:
    """The dampings to try in turn, ever further apart, until a step is too short to matter."""
    factor = 2.0
    while damping < 1e3 * CANDIDATES[-1]:
        yield damping
        damping, factor = damping * factor, factor * 2


def shortfall(predicted: float, length: float, before: float, after: float, *, forgiving: bool = True) -> float:
    """The share of a step's predicted progress that did not happen: 0 for a linear network under squared error."""
    # A filter may steer uphill on purpose, so a step is also credited with its length.
    progress = max(abs(predicted), length, _SLACK * before if forgiving else 0)
    return (after - before - predicted) / progress if progress else 0.0


def next_damping(damping: float, shortfall: float) -> float | None:
    """Nielsen's rule for the Levenberg-Marquardt method. None rejects the step."""
    if not shortfall <= _LARGEST_SHORTFALL:
        return None
    factor = max(1 / 3, 1 - (1 - 2 * max(shortfall, 0)) ** 3)
    return min(max(damping * factor, CANDIDATES[0]), CANDIDATES[-1])
