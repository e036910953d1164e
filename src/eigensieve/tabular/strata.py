"""Splitting rows into equal groups of neighbours."""

import torch
from torch import Tensor

_POWER_STEPS = 8


def strata(features: Tensor, count: int) -> Tensor:
    """The (count, size) positions of each group's rows. The last rows are left over if they do not divide evenly.

    The rows are halved along the direction in which they differ most, and so is each half.
    """
    size = len(features) // count

    def split(rows: Tensor) -> list[Tensor]:
        if len(rows) == size:
            return [rows]
        ordered = rows[_leading_scores(features[rows]).argsort(stable=True)]
        middle = len(rows) // size // 2 * size
        return split(ordered[:middle]) + split(ordered[middle:])

    return torch.stack(split(torch.arange(count * size).to(features.device)))


def _leading_scores(features: Tensor) -> Tensor:
    centred = features - features.mean(0)
    scores = centred @ centred[centred.square().sum(1).argmax()]
    for _ in range(_POWER_STEPS):
        scores = centred @ (torch.nn.functional.normalize(scores, dim=0) @ centred)
    return scores
