"""A numeric label on one scale or two, and the way back to its mean. All values are in the label's standard units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor

TargetScale = Literal["auto", "linear", "log"]


@dataclass(frozen=True)
class LogScale:
    zero: float  # the value whose logarithm would be minus infinity; it lies below every label
    centre: float
    unit: float
    top: float  # the largest usual logarithm; past it the way back is a straight line, so that nothing explodes
    least: float = 1e-300  # above `zero`; the trusted labels of an update may be lower than any of the fit

    def encode(self, values: Tensor) -> Tensor:
        return ((values - self.zero).clamp(min=self.least).log() - self.centre) / self.unit

    def decode(self, outputs: Tensor, smear: float = 0.0) -> Tensor:
        logs = outputs * self.unit + self.centre + smear
        return logs.clamp(max=self.top).exp() * (1 + (logs - self.top).clamp(min=0)) + self.zero


@dataclass(frozen=True)
class Scales:
    """The first output is the label itself, and any second is its logarithm."""

    floor: float | None = None  # the label 0, if none is negative
    log: LogScale | None = None
    log_share: float = 0.0  # in the prediction
    smear: float = 0.0  # how far the logarithm of the mean lies above the mean logarithm
    outliers: float = 0.0  # what rare but real labels add to the mean

    def encode(self, values: Tensor) -> Tensor:
        return values[:, None] if self.log is None else torch.column_stack([values, self.log.encode(values)])

    def decode(self, outputs: Tensor, scale: int) -> Tensor:
        """The mean that the outputs on one scale stand for."""
        inliers = outputs if scale == 0 or self.log is None else self.log.decode(outputs, self.smear)
        return self.floored(self.floored(inliers) + self.outliers)

    def mean(self, outputs: Tensor) -> Tensor:
        linear = self.decode(outputs[:, 0], 0)
        return linear if self.log is None else linear.lerp(self.decode(outputs[:, 1], 1), self.log_share)

    def level(self, means: Tensor) -> Tensor:
        """What the noise grows with."""
        return means if self.log is None else self.log.encode(means)

    def floored(self, values: Tensor) -> Tensor:
        return values if self.floor is None else values.clamp(min=self.floor)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{**record, "log": record["log"] and LogScale(**record["log"])})
