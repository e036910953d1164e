"""A numeric label on one scale or two, and the way back to its mean. All values are in the label's standard units."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from eigensieve.reading.cells import Floats

TargetScale = Literal["auto", "linear", "log"]


@dataclass(frozen=True)
class LogScale:
    zero: float  # the value whose logarithm would be minus infinity; it lies below every label
    centre: float
    unit: float
    top: float  # the largest usual logarithm; past it the way back is a straight line, so that nothing explodes
    least: float = 1e-300  # above `zero`; trusted labels may be lower than any training label

    def encode(self, values: Floats) -> Floats:
        return (np.log(np.maximum(values - self.zero, self.least)) - self.centre) / self.unit

    def decode(self, outputs: Floats, smearing: float = 0.0) -> Floats:
        logs = outputs * self.unit + self.centre + smearing
        return np.exp(np.minimum(logs, self.top)) * (1 + np.maximum(logs - self.top, 0)) + self.zero


@dataclass(frozen=True)
class Scales:
    """The first output is the label itself, and any second is its logarithm."""

    floor: float | None = None  # the label 0, if none is negative
    log: LogScale | None = None
    log_share: float = 0.0  # in the prediction
    smearing: float = 0.0  # Duan's: how far the logarithm of the mean lies above the mean logarithm
    outliers: float = 0.0  # what rare but real labels add to the mean

    @property
    def count(self) -> int:
        return 1 if self.log is None else 2

    @property
    def leading(self) -> int:
        """The scale that has the larger share in the prediction."""
        return round(self.log_share)

    def encode(self, values: Floats) -> Floats:
        return values[:, None] if self.log is None else np.column_stack([values, self.log.encode(values)])

    def decode(self, outputs: Floats, scale: int) -> Floats:
        """The mean that the outputs on one scale stand for."""
        inliers = outputs if scale == 0 or self.log is None else self.log.decode(outputs, self.smearing)
        return self._floored(self._floored(inliers) + self.outliers)

    def mean(self, outputs: Floats) -> Floats:
        linear = self.decode(outputs[:, 0], 0)
        return linear if self.log is None else linear + self.log_share * (self.decode(outputs[:, 1], 1) - linear)

    def level(self, means: Floats) -> Floats:
        """What the noise grows with."""
        return means if self.log is None else self.log.encode(means)

    def _floored(self, values: Floats) -> Floats:
        return values if self.floor is None else np.maximum(values, self.floor)
