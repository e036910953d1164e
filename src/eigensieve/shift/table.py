"""The ways in which a table's deployment may differ from its source model. A new one is a class and a line here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.linearized import LinearizedUpdate
from eigensieve.modes.landmarks import restated
from eigensieve.modes.modes import RowModes
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.raw_features import Drift, Sites, Words
from eigensieve.shift import hyperpriors
from eigensieve.shift.prior import ShiftPrior
from eigensieve.shift.sampled import SHIFTED_OR_NOT, shifted_or_not
from eigensieve.shift.terms import (
    GroupNoise,
    Intercept,
    Learned,
    MeanFunction,
    Noise,
    OpenModes,
    Points,
    SmoothKernel,
    TangentKernel,
    Term,
)
from eigensieve.shift.variation import Variation, noise_at_new_sites, variations
from eigensieve.source.linearized import ROUGH_FROM_ROWS, LinearizedMaps, equal_traces, objective_of
from eigensieve.source.model import SourceModel

_MOST_NEW_LANDMARKS = 500


@dataclass(frozen=True)
class TableFit(Learned):
    """One fit of a source model, on a device and with room for the columns and classes of some new rows."""

    model: LinearizedMaps
    alternatives: dict[str, LinearizedUpdate]
    slopes: Tensor  # (columns,), of its first output
    typical: Tensor
    ridge: float
    variations: tuple[Variation, ...]

    def in_modes(self, update: LinearizedUpdate) -> Tensor:
        """The (modes, outputs) coefficients that give a function's outputs at the landmarks."""
        outputs = update.at(self.model.outputs(self.modes.span.outputs), self.modes.span)
        return self.modes.basis.T @ self.objective.centred(outputs)

    @cached_property
    def kernels(self) -> dict[str, dict[str, float]]:
        """The weights of two that owe nothing to training."""
        norms = self.modes.span.squared_norms()
        return {name: dict(equal_traces(norms, name)) for name in ("untrained", "additive")}


def table_fits(source: SourceModel, labels: Labels, x: Tensor) -> list[TableFit]:
    """`labels` may have more classes or fewer scales than the source's. Some of the rows `x` join the landmarks."""
    places, is_new = np.eye(source.labels.outputs), 0.0
    if isinstance(labels, ClassLabels) and isinstance(source.labels, ClassLabels):
        places = np.equal.outer(np.array(labels.names, object), np.array(source.labels.names, object)) * 1.0
        is_new = 1 - places.sum(1)
    maps = {
        name: own.with_room_for(x.cpu().numpy()) if isinstance(own, Sites | Drift) else own
        for name, own in source.mean.maps.items()
    }
    each = [places] if isinstance(labels, ClassLabels) else [places[[scale]] for scale in range(labels.outputs)]
    model, stored = LinearizedMaps(maps, x.shape[1], len(each[0]), x.device, source.mean.raw), source.modes

    def tensor(array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=x.device)

    typical = pad(tensor(source.typical), (0, x.shape[1] - source.typical.shape[1]))
    span, eigenvalues = (
        model.jacobian(torch.cat([typical, x[:: len(x) // _MOST_NEW_LANDMARKS + 1]])),
        tensor(stored.eigenvalues),
    )
    known = RowModes(eigenvalues, 0 * eigenvalues, span.take(slice(len(typical))), stored.weights, tensor(stored.basis))
    modes = replace(restated(known, span), rough=source.summary.rows >= ROUGH_FROM_ROWS)

    def as_update(function: Expansion, mix: np.ndarray) -> LinearizedUpdate:
        own = function.mixed(mix)
        return model.as_update(replace(own, intercept=own.intercept + hyperpriors.NEW_CLASS_LOGIT * is_new))

    return [
        TableFit(
            model=model,
            objective=objective_of(labels),
            modes=modes,
            update=as_update(source.mean, mix),
            error=max(fit.error, noise_at_new_sites(source, index) if fit.tails else 0),
            tails=fit.tails,
            alternatives={name: as_update(other, mix) for name, other in source.alternatives.items()},
            slopes=pad(tensor((mix @ source.slopes)[0]), (0, x.shape[1] - model.raw - source.slopes.shape[1])),
            typical=typical,
            ridge=fit.ridge,
            variations=tuple(variations(source, index, not isinstance(labels, ClassLabels))),
        )
        for index, (fit, mix) in enumerate(zip(source.fits, each, strict=False))
    ]


def table_prior(fit: TableFit, has_hidden_groups: bool) -> ShiftPrior:
    """What the rows of a group share is noise, if no column tells the groups apart."""
    components = shifted_or_not(hyperpriors.NO_FURTHER_SHIFT_PROBABILITY) if fit.variations else SHIFTED_OR_NOT
    return ShiftPrior(fit, [*table_terms(fit), *([GroupNoise()] if has_hidden_groups else [])], components)


def table_terms(fit: TableFit) -> Iterator[Term]:
    yield MeanFunction("scale", hyperpriors.SCALE, fit.update)
    yield from (
        MeanFunction(name, hyperpriors.ALTERNATIVE, other - fit.update) for name, other in fit.alternatives.items()
    )
    yield OpenModes(hyperpriors.OPEN_BELOW)
    yield from (TangentKernel(f"{name} kernel", weights) for name, weights in fit.kernels.items())
    if words := {f"{name}/bag": 1.0 for name, each in fit.model.maps.items() if isinstance(each, Words)}:
        yield WordKernel("words", words)
    if fit.objective.has_noise:
        yield Slopes(1 + fit.slopes.square() / (fit.slopes.square().mean() + 1e-100))
    yield from fit.variations
    yield Intercept()
    yield Noise()


class WordKernel(TangentKernel):
    """Any word may have an effect that training missed, as it saw most words seldom or never."""

    hyperprior = hyperpriors.WORDS


@dataclass(frozen=True)
class Slopes(SmoothKernel):
    """A straight slope along any column. One that training found steep may change the more, so as to be dropped."""

    variances: Tensor
    name, hyperprior = "slopes", hyperpriors.UNTRAINED_KERNEL

    def kernel(self, points: Points, others: Points | None = None) -> Tensor:
        return self._columns(points) * self.variances @ self._columns(others or points).T

    def as_update(self, points: Points, duals: Tensor) -> LinearizedUpdate:
        return LinearizedUpdate(tangent={"slopes/columns": (duals.T @ self._columns(points) * self.variances)[:, None]})

    def _columns(self, points: Points) -> Tensor:
        (block,) = (each for each in points.jacobian.blocks if "slopes/columns" in each.names)
        return block.dense("slopes/columns").flatten(1)
