"""The feature maps that read raw columns: words, sites and time. Each counts its place back from the matrix's end."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from eigensieve.serving.features import Array, FeatureMap, Features

_WORD_PLACES = 4096
_KNOTS, _GRID = 64, 1 / 64  # the second in spans of training, like the next
_PASSING_WIDTH = 0.02


@dataclass(frozen=True, eq=False)
class Words(FeatureMap):
    """A text column's bag of words, folded into fewer places. Words that share a place have random signs."""

    reads_raw: ClassVar[bool] = True

    start: int  # of its raw columns: the hashes, and then their weights
    slots: int

    def __call__(self, x: Array, *, gradients: bool = True) -> dict[str, Features]:
        hashes, weights = np.hsplit(x[:, self.start :][:, : 2 * self.slots], 2)
        signs, places = np.divmod(hashes.astype(int) % (2 * _WORD_PLACES), _WORD_PLACES)
        bag = np.zeros((len(x), _WORD_PLACES), x.dtype)
        np.add.at(bag, (np.arange(len(x))[:, None], places), weights * (1 - 2 * signs))
        return {"bag": Features(bag)}


@dataclass(frozen=True, eq=False)
class Sites(FeatureMap):
    """Each site's own level, scale, slopes and curve. Every block has a mean square of about 1.

    The block "unknown" is a straight line that holds at the sites without any label.
    """

    reads_raw: ClassVar[bool] = True

    place: int
    deviations: Array  # (sites,): how much of each site's effects is still open, from 0 to 1
    centre: Array  # (columns,)
    spread: float  # the root mean square distance from it
    direction: Array  # (columns,): along which the label rises
    waves: Array  # (1 + columns, waves): phases and frequencies

    def __call__(self, x: Array, *, gradients: bool = True) -> dict[str, Features]:
        sites = ((x[:, [self.place]] == np.arange(1, len(self.deviations) + 1)) * self.deviations).astype(x.dtype)
        blocks = self.within_a_site(x)
        unknown = np.hstack([blocks["level"], blocks["slopes"]]) * (x[:, [self.place]] == 0)
        return {name: Features(each, sites) for name, each in blocks.items()} | {"unknown": Features(unknown)}

    def within_a_site(self, x: Array) -> dict[str, Array]:
        centred = (x[:, : len(self.centre)] - self.centre) / self.spread
        curve = np.cos(self.waves[0] + centred @ self.waves[1:]) * (2 / self.waves.shape[1]) ** 0.5
        blocks = {"level": np.ones((len(x), 1)), "scale": centred @ self.direction[:, None], "slopes": centred}
        return {name: each.astype(x.dtype) for name, each in (blocks | {"curve": curve}).items()}

    def with_room_for(self, x: Array) -> Self:
        new = max(int(x[:, self.place].max(initial=0)) - len(self.deviations), 0)
        return replace(self, deviations=np.r_[self.deviations, np.ones(new)])


@dataclass(frozen=True, eq=False)
class Drift(FeatureMap):
    """Changes over time, which counts in spans of training from its end.

    The level is Brownian motion, and so is the slope. Any slope fades over about one span, as in a damped trend.
    """

    reads_raw: ClassVar[bool] = True

    place: int
    start: float = 0.0
    end: float = _GRID

    def __call__(self, x: Array, *, gradients: bool = True) -> dict[str, Features]:
        blocks = self.at(x[:, self.place]) | {"past": x[:, [self.place]].clip(-1, 0)}
        return {name: Features(each.astype(x.dtype)) for name, each in blocks.items()}

    def at(self, times: Array) -> dict[str, Array]:
        step = (self.end - self.start) / _KNOTS
        after, width = times[:, None] - self.start - step * np.arange(_KNOTS), max(step, _PASSING_WIDTH)
        return {
            "trend": damped(times[:, None]),
            "level": after.clip(0, step) / step**0.5,
            "slope": damped(after) * step**0.5,
            "passing": np.exp(-np.square(after / width)) * (step / width / (np.pi / 2) ** 0.5) ** 0.5,
        }

    def with_room_for(self, x: Array) -> Self:
        """Its ends are rounded, so that they give away no row's date."""
        times = x[:, self.place].astype(float) / _GRID
        return replace(
            self, start=_GRID * np.floor(times.min(initial=0)), end=_GRID * np.ceil(times.max(initial=0) + 1)
        )


def damped(times: Array) -> Array:
    return -np.expm1(-times.clip(min=0))
