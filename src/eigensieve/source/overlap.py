"""Rows that copy other rows. Each would be predicted from its own label, so copies count as one row."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from eigensieve.labelled import Encoded
from eigensieve.source.sketch import one_label
from eigensieve.stats.copies import copy_codes


def originals(rows: Encoded) -> NDArray[np.intp]:
    """For each row, the place of the first of its copies."""
    codes = copy_codes(rows.x.numpy(), one_label(rows.y.numpy()))
    return np.unique(codes, return_index=True)[1][codes]


def merged(rows: Encoded) -> tuple[Encoded, NDArray[np.intp]]:
    """The first of each set of copies, with the weight of them all; and for each row, the place of its first copy."""
    first = originals(rows)
    if (is_first := first == np.arange(len(rows))).all():
        return rows, first
    weights = np.bincount(first, None if rows.weights is None else rows.weights.numpy(), len(rows))
    return replace(rows, weights=torch.from_numpy(weights).double()).take(torch.from_numpy(is_first)), first


def are_among(rows: Encoded, others: Encoded) -> NDArray[np.bool_]:
    """Which of the rows have a copy among the others."""
    first = originals(Encoded(torch.cat([others.x, rows.x]), torch.cat([others.y, rows.y])))
    return first[len(others) :] < len(others)
