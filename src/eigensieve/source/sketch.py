"""A Bloom filter that shows whether a batch of rows was trained on, and cannot show it of any one row.

A quarter of the training rows are left out at random, and one in eleven of all other rows matches by chance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy

from eigensieve.serving.features import Array

_BITS_A_ROW, _RECORDED = 8, 0.75  # a share of the rows
_FALSE_REFUSALS = 1e-5


@dataclass(frozen=True, eq=False)
class RowSketch:
    bits: Array
    repeats: float  # the share of the training rows that agree with another by chance

    @classmethod
    def of(cls, hashes: Array, seed: int) -> Self:
        recorded = hashes[np.random.default_rng([seed, 2]).random(len(hashes)) < _RECORDED]
        bits = np.zeros(_BITS_A_ROW * len(hashes), dtype=bool)
        bits[recorded % len(bits)] = True
        return cls(np.packbits(bits), float(pd.Series(hashes).duplicated(keep=False).mean()))

    def holds_many(self, hashes: Array) -> bool:
        bits = np.unpackbits(self.bits)
        matches, chance = bits[np.unique(hashes) % len(bits)], min(bits.mean() + self.repeats, 1)
        return bool(scipy.stats.binom.sf(int(matches.sum()) - 1, len(matches), chance) < _FALSE_REFUSALS)


def row_hashes(x: Array, targets: Array) -> Array:
    labels = one_label(targets).clip(-1e38, 1e38).astype(np.float32)
    table = np.column_stack([x, labels]) + np.float32(0)  # without -0.0
    return pd.util.hash_pandas_object(pd.DataFrame(table), index=False).to_numpy()


def one_label(targets: Array) -> Array:
    """A number on its first scale, or a number for each class."""
    return targets @ np.arange(1, targets.shape[1] + 1) if targets.shape[1] > 2 else targets[:, 0]
