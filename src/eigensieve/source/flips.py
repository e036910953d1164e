"""Whether training rows of one class are often labelled as another.

Where the source model is surest of a class, the labels that it still expects show how that class would be flipped. But
a hard problem looks just the same. Only trusted rows can tell the two apart: if labels were flipped, the trusted ones
are surer than the model, in a way that neither a change of the classes' shares nor of its confidence explains.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from eigensieve.encoding.labels import ClassLabels
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array
from eigensieve.serving.flips import Unflipped, unflipped
from eigensieve.source.model import SourceModel

_SUREST = 0.3  # of a class's rows
_LEAST_KEPT = 0.55  # a class that mostly has another label would simply be that class
_STRENGTHS, _PRIOR = (0.5, 0.75, 1.0), 0.15  # shares of the flips that the training rows allow; that any is real
# Deviations of the log of a factor on the logits, and of an offset. A shift seldom makes a model more reliable.
_SURER, _LESS_SURE, _SHARES = 0.15, 0.6, 1.0


def possible_flips(probabilities: Array, targets: Array) -> Array:
    """The most that these held-out rows allow. Both are (rows, classes)."""
    counts = np.ceil(_SUREST * probabilities.sum(0)).astype(int).clip(min=1)
    flips = np.stack(
        [
            (probabilities + targets)[np.argsort(-own)[:count]].mean(0) / 2
            for own, count in zip(probabilities.T, counts, strict=True)
        ]
    )
    lost = (1 - flips.diagonal()).clip(min=1e-12)[:, None]
    return np.eye(len(flips)) + (flips - np.eye(len(flips))) * np.minimum((1 - _LEAST_KEPT) / lost, 1)


@dataclass(frozen=True)
class Flips:
    probability: float  # that there are any
    matrix: Array  # if there are

    @property
    def are_clear(self) -> bool:
        return self.probability > 0.5

    @property
    def expected(self) -> Array:
        return np.eye(len(self.matrix)) + self.probability * (self.matrix - np.eye(len(self.matrix)))

    def undone_in(self, source: SourceModel) -> SourceModel:
        count, maps = len(self.matrix), source.mean.maps | {"unflipped": Unflipped(source.mean, self.matrix)}
        mean = Expansion(maps, {"unflipped/logits": np.eye(count)[:, None]}, np.zeros(count), source.mean.raw)
        return replace(source, mean=mean)


def weigh_flips(source: SourceModel, x: Array, classes: Array) -> Flips | None:
    """By trusted rows, of which there may be none. `classes` are places among the source model's, or -1."""
    if source.flips is None or not isinstance(source.labels, ClassLabels):
        return None
    same, probabilities = np.eye(len(source.flips)), source.labels.expected(source.mean(x[classes >= 0]))
    candidates = np.stack([same + strength * (source.flips - same) for strength in (0.0, *_STRENGTHS)])
    priors = np.log([1 - _PRIOR, *[_PRIOR / len(_STRENGTHS)] * len(_STRENGTHS)])
    fits = [_log_likelihood(np.log(unflipped(probabilities, each)), same[classes[classes >= 0]]) for each in candidates]
    logs = priors + fits
    return Flips(
        float(1 - scipy.special.softmax(logs)[0]), np.tensordot(scipy.special.softmax(logs[1:]), candidates[1:], 1)
    )


def _log_likelihood(logits: Array, targets: Array) -> float:
    """Under the most probable shift of the classes' shares and of the confidence."""

    def objective(z: Array) -> tuple[float, Array]:
        factor = np.exp((deviation := _SURER if z[0] > 0 else _LESS_SURE) * z[0])
        logs = scipy.special.log_softmax(factor * logits + _SHARES * z[1:], axis=1)
        errors = np.exp(logs) - targets
        gradient = np.r_[deviation * factor * (errors * logits).sum(), _SHARES * errors.sum(0)]
        return z @ z / 2 - (logs * targets).sum(), z + gradient

    return -float(scipy.optimize.minimize(objective, np.zeros(1 + logits.shape[1]), jac=True, method="L-BFGS-B").fun)
