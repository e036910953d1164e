"""A function of encoded rows, as coefficients on feature maps. It holds arrays, and no rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from eigensieve.serving.features import Array, FeatureMap, Features

_FEW_ROWS = 2048  # these are quick in float64, and then give the same digits in any company
_CHUNK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Expansion:
    maps: dict[str, FeatureMap]
    # (outputs, out, in), by "map/block". Where a block has no gradients, `out` is 1. Any further features count for 0.
    coefficients: dict[str, Array]
    intercept: Array  # (outputs,)
    raw: int = 0  # how many of the last columns are raw

    def __call__(self, x: Array) -> Array:
        """The (rows, outputs) in float64."""
        x = x.astype(np.float64 if len(x) < _FEW_ROWS else np.float32, copy=False)
        chunks = [self._of_chunk(x[start : start + _CHUNK_ROWS]) for start in range(0, len(x), _CHUNK_ROWS)]
        return np.concatenate(chunks or [np.zeros((0, len(self.intercept)))]) + self.intercept

    def mixed(self, mix: Array) -> Self:
        """The function whose outputs are `mix @ outputs`."""
        coefficients = {name: np.tensordot(mix, each, 1) for name, each in self.coefficients.items()}
        return replace(self, coefficients=coefficients, intercept=mix @ self.intercept)

    def _of_chunk(self, x: Array) -> Array:
        total = np.zeros((len(x), len(self.intercept)), x.dtype)
        for name, blocks in self._in(x.dtype).items():
            own = _seen_by(self.maps[name], x, self.raw)
            features = self.maps[name](own, gradients=any(each.shape[1] > 1 for _, each in blocks.values()))
            for block, (outputs, coefficients) in blocks.items():
                if block not in features:  # a layer of one unit, whose coefficients do not show that it has gradients
                    features = self.maps[name](own)
                total[:, outputs] += _applied(features[block], coefficients)
        return total

    def _in(self, dtype: np.dtype[Any]) -> dict[str, dict[str, tuple[Array, Array]]]:
        """By map and block: the outputs whose coefficients are not all zero, and those coefficients."""
        if dtype not in self._converted:
            used: dict[str, dict[str, tuple[Array, Array]]] = {}
            for key, each in self.coefficients.items():
                if len(outputs := np.flatnonzero(each.any((1, 2)))):
                    name, block = key.split("/")
                    used.setdefault(name, {})[block] = outputs, each[outputs].astype(dtype)
            self._converted[dtype] = used
        return self._converted[dtype]

    @cached_property
    def _converted(self) -> dict[np.dtype[Any], Any]:
        return {}


def blocks_of(maps: Mapping[str, FeatureMap], x: Array, raw: int) -> dict[str, Features]:
    return {f"{name}/{block}": each for name, own in maps.items() for block, each in own(_seen_by(own, x, raw)).items()}


def _seen_by(own: FeatureMap, x: Array, raw: int) -> Array:
    return x if own.reads_raw else x[:, : x.shape[1] - raw]


def _applied(features: Features, coefficients: Array) -> Array:
    inputs = features.inputs[:, : coefficients.shape[2]]
    if features.gradients is None:
        return inputs @ coefficients[:, 0].T
    return np.column_stack([np.einsum("ij,ij->i", inputs @ each.T, features.gradients) for each in coefficients])
