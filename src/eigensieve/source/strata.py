"""Splitting rows into equal groups of neighbours."""

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

_POWER_STEPS = 8
_REGROUPINGS, _ROWS_REGROUPED_AT_ONCE = 6, 2000


def strata(features: Tensor, count: int) -> Tensor:
    """The (count, size) positions of each group's rows. The last rows are left over if they do not divide evenly.

    The rows are halved along the direction in which they differ most, and so is each half.
    """
    size, values = len(features) // count, features.cpu().numpy()  # numpy is quicker on so many small arrays

    def split(rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        if len(rows) == size:
            return [rows]
        ordered = rows[_leading_scores(values[rows]).argsort(kind="stable")]
        middle = len(rows) // size // 2 * size
        return split(ordered[:middle]) + split(ordered[middle:])

    return torch.from_numpy(np.stack(split(np.arange(count * size)))).to(features.device)


def tightened(features: Tensor, groups: Tensor) -> Tensor:
    """The strata after some steps of k-means that keep their sizes, since straight cuts run through clusters."""
    size = groups.shape[1]

    def regrouped(block: Tensor) -> Tensor:
        rows = block.flatten()
        for _ in range(_REGROUPINGS):
            to_seats = torch.cdist(features[rows], features[block].mean(1)).square().repeat_interleave(size, dim=1)
            seats = scipy.optimize.linear_sum_assignment(to_seats.numpy())[1]  # its transpose takes far longer
            block = rows[seats.argsort()].view_as(block)
        return block

    return torch.cat([regrouped(block) for block in groups.split(max(1, _ROWS_REGROUPED_AT_ONCE // size))])


def _leading_scores(features: NDArray[np.floating]) -> NDArray[np.floating]:
    centred = features - features.mean(0)
    scores = centred @ centred[np.square(centred).sum(1).argmax()]
    for _ in range(_POWER_STEPS):
        scores = centred @ (scores / max(np.linalg.norm(scores), 1e-12) @ centred)
    return scores
