"""Class labels that are sometimes another class. `flips[a, b]` is the probability that class a is labelled b."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array, FeatureMap, Features

_STEPS, _LEAST = 15, 0.01


def unflipped(probabilities: Array, flips: Array) -> Array:
    """The true classes' probabilities behind these of the labels, by Richardson and Lucy's deconvolution."""
    true = probabilities
    for _ in range(_STEPS):
        true = true * ((probabilities / (true @ flips + 1e-30)) @ flips.T)
    return (1 - _LEAST) * true + _LEAST / len(flips)


@dataclass(frozen=True, eq=False)
class Unflipped(FeatureMap):
    """The logits of the true classes, from a model of the labels."""

    reads_raw: ClassVar[bool] = True

    model: Expansion
    flips: Array

    def __call__(self, x: Array, *, gradients: bool = True) -> dict[str, Features]:
        logits = np.log(unflipped(scipy.special.softmax(self.model(x), axis=1), self.flips))
        return {"logits": Features((logits - logits.mean(1, keepdims=True)).astype(x.dtype))}
