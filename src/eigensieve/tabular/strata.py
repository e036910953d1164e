"""Splitting rows into equal groups of neighbours."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_POWER_STEPS = 8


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


def _leading_scores(features: NDArray[np.floating]) -> NDArray[np.floating]:
    centred = features - features.mean(0)
    scores = centred @ centred[np.square(centred).sum(1).argmax()]
    for _ in range(_POWER_STEPS):
        scores = centred @ (scores / max(np.linalg.norm(scores), 1e-12) @ centred)
    return scores
