"""Rows that copy other rows. Each would be predicted from its own label, so copies count as one row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy
import torch
from numpy.typing import NDArray

from eigensieve.copies import copy_codes
from eigensieve.labelled import Encoded
from eigensieve.parallel.group import gathered

_BITS_A_ROW, _RECORDED = 8, 0.75  # a share of the rows
_FALSE_REFUSALS = 1e-5


def originals(rows: Encoded) -> NDArray[np.intp]:
    """For each row, the place of the first of its copies."""
    codes = copy_codes(rows.x.numpy(), _labels(rows))
    return np.unique(codes, return_index=True)[1][codes]


def merged(rows: Encoded) -> tuple[Encoded, NDArray[np.bool_]]:
    """The first of each set of copies, with the weight of them all; and which rows those are."""
    first = originals(rows)
    if (is_first := first == np.arange(len(rows))).all():
        return rows, is_first
    weights = np.bincount(first, None if rows.weights is None else rows.weights.numpy(), len(rows))
    return replace(rows, weights=torch.from_numpy(weights).double()).take(torch.from_numpy(is_first)), is_first


def are_among(rows: Encoded, others: Encoded) -> NDArray[np.bool_]:
    """Which of the rows have a copy among the others."""
    first = originals(Encoded(torch.cat([others.x, rows.x]), torch.cat([others.y, rows.y])))
    return first[len(others) :] < len(others)


@dataclass(frozen=True)
class RowSketch:
    """A Bloom filter that shows whether a batch of rows was trained on, and cannot show it of any one row.

    A quarter of the training rows are left out at random, and one in eleven of all other rows matches by chance.
    """

    bits: NDArray[np.uint8]
    repeats: float  # the share of the training rows that agree with another by chance

    @classmethod
    def of(cls, rows: Encoded, seed: int) -> Self:
        """From this process's share of the training rows."""
        hashes = pd.Series(np.concatenate(gathered(_hashes(rows))))
        recorded = hashes[np.random.default_rng([seed, 2]).random(len(hashes)) < _RECORDED].to_numpy()
        bits = np.zeros(_BITS_A_ROW * len(hashes), dtype=bool)
        bits[recorded % len(bits)] = True
        return cls(np.packbits(bits), float(hashes.duplicated(keep=False).mean()))

    def holds_many(self, rows: Encoded) -> bool:
        bits = np.unpackbits(self.bits)
        matches = bits[np.unique(_hashes(rows)) % len(bits)]
        chance = min(bits.mean() + self.repeats, 1)
        return bool(scipy.stats.binom.sf(int(matches.sum()) - 1, len(matches), chance) < _FALSE_REFUSALS)


def _labels(rows: Encoded) -> NDArray[np.float64]:
    """A number on its first scale, or the place of a class."""
    return rows.y.numpy() @ np.arange(1, rows.y.shape[1] + 1) if rows.y.shape[1] > 2 else rows.y[:, 0].numpy()


def _hashes(rows: Encoded) -> NDArray[np.uint64]:
    table = np.column_stack([rows.x.numpy(), _labels(rows).astype(np.float32)]) + np.float32(0)  # without -0.0
    return pd.util.hash_pandas_object(pd.DataFrame(table), index=False).to_numpy()
