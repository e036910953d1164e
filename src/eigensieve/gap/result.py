"""What a method finds, and what the user gets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class Finding:
    """A method's answer before the verdict."""

    method: str
    per_row: Tensor
    noise_variance: float | None
    effective_parameters: float | None = None
    waic: float | None = None
    sampling_error: float = 0.0
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    leverages: Tensor | None = None  # (rows,)

    def checked(self, **diagnostics: float) -> Self:
        return replace(self, diagnostics={**self.diagnostics, **diagnostics})


@dataclass(frozen=True)
class Gap:
    """Expected test loss minus training loss, and whether to believe it."""

    value: float
    """In `unit`, as are `standard_error`, `sampling_error`, `training_loss` and `per_row`."""
    standard_error: float
    """From the variation between rows, and `sampling_error`."""
    unit: str
    reliable: bool
    notes: tuple[str, ...]
    """What was noticed and, where the estimate is not reliable, why and what to do next."""
    method: str
    training_loss: float
    penalty: float
    """The gap in nats, summed over the rows. A well-determined parameter adds about 1."""
    per_row: Tensor = field(repr=False)
    """Each row's contribution, in the order the rows were read. Their mean is `value`."""
    sampling_error: float
    """The Langevin chains' Monte Carlo error and bias; 0 for the other methods."""
    noise_variance: float | None
    """Per output, as stated or estimated. None for cross-entropy."""
    effective_parameters: float | None
    """The trace of the hat matrix, from the closed forms."""
    waic: float | None
    """In nats, summed over the rows, from "fv" and "lfv"."""
    diagnostics: Mapping[str, float]
    """The measurements behind the verdict."""

    def __str__(self) -> str:
        verdict = "reliable" if self.reliable else "not reliable"
        headline = f"gap {self.value:.3g} ± {self.standard_error:.2g} {self.unit}, by {self.method}: {verdict}"
        return "\n".join([headline, *self.notes])


def waic(predictive_losses: Tensor, variances: Tensor, noise_variance: float | None, labels: int) -> float:
    """Watanabe's criterion. The losses are in nats and lack the Gaussian's normaliser, which is added here."""
    normaliser = 0.0 if noise_variance is None else labels * math.log(2 * math.pi * noise_variance) / 2
    return float((predictive_losses + variances).sum()) + normaliser
