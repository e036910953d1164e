"""The loss to expect on rows that are unlike the scored ones: later, at other sites, or with new categories.

Each of those adds some loss. A row's factor is its expected loss over that of the scored rows.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from eigensieve.serving.features import Array
from eigensieve.stats.intervals import Estimate

_REACH = 1.8  # deviations: a little more than the normal's, as they come from few cases
_SHARED_SPREAD = 0.8  # of the log of a loss that comes from a few errors, which many rows share


@dataclass(frozen=True, eq=False)
class AtSites:
    """Each array starts with a new site, and goes on with the known ones."""

    place: int
    labels: Array  # how many each has
    excess: Array
    noise: Array  # a factor on its loss
    spread: float  # how much the loss varies between new sites, relative to its size
    cases: int  # the sites that this was learned from


@dataclass(frozen=True)
class Ahead:
    place: int
    now: float  # the time of the last labels
    steps: tuple[float, ...]  # how long after that
    excess: tuple[float, ...]
    spread: float  # of the log of the loss, between periods

    def excess_at(self, ahead: Array) -> Array:
        """Past the last step it grows in proportion, as the variance of a random walk does."""
        return np.interp(ahead, self.steps, self.excess) * np.maximum(ahead / self.steps[-1], 1)


class Unknown(NamedTuple):
    places: tuple[int, ...]  # these columns are all 0 for a new category
    excess: float


@dataclass(frozen=True)
class Exposure:
    """Totals over some rows. Those of a file's pieces add up."""

    rows: int = 0
    factor: float = 0.0
    ahead: float = 0.0  # rows that lie ahead; those that lie only just ahead count less
    shared: float = 0.0  # the excess of time and new categories, which no number of rows averages out
    by_site: Counter[float] = field(default_factory=Counter)  # rows, each counting less as its site has more labels

    def __add__(self, other: Self) -> "Exposure":
        return Exposure(*(own + vars(other)[name] for name, own in vars(self).items()))


@dataclass(frozen=True, eq=False)
class Outlook:
    """Losses are in the label's standard units."""

    loss: float = 1.0  # of the scored rows
    scored_excess: float = 0.0  # the part of that which they owe to these causes
    unknown: tuple[Unknown, ...] = ()
    sites: AtSites | None = None
    time: Ahead | None = None

    def unknown_excess(self, x: Array) -> Array:
        excess = np.zeros(len(x))
        for each in self.unknown:
            excess += each.excess * ~x[:, each.places].any(1)
        return excess

    def factors(self, x: Array) -> Array:
        excess, noise = self.unknown_excess(x), 1.0
        if self.sites is not None:
            codes = x[:, self.sites.place].astype(int)
            excess, noise = excess + self.sites.excess[codes], self.sites.noise[codes]
        # A row that is easier than the scored ones gains at most the share of their loss that the replay explains.
        gain = (excess - self.scored_excess) / np.where(
            excess > self.scored_excess, self.loss, self.loss + self.scored_excess
        )
        return noise * (1 + gain) + self._time_excess(x) / self.loss

    def exposure(self, x: Array) -> Exposure:
        ahead, by_site = 0.0, Counter[float]()
        if self.time is not None:
            ahead = float(np.sqrt((self._ahead(x) / self.time.steps[1]).clip(max=1)).sum())
        if self.sites is not None:
            hashes, first, rows = np.unique(x[:, self.sites.place + 1], return_index=True, return_counts=True)
            weights = rows / (1 + self.sites.labels[x[first, self.sites.place].astype(int)])
            by_site.update(dict(zip(hashes.tolist(), weights.tolist(), strict=True)))
        shared = float((self._time_excess(x) + self.unknown_excess(x)).sum())
        return Exposure(len(x), float(self.factors(x).sum()), ahead, shared, by_site)

    def expected_loss(self, scored: Estimate, exposure: Exposure, most: float = np.inf) -> Estimate:
        """From that of the scored rows, in its units. The doubts add in their logarithms."""
        factor, rows = exposure.factor / exposure.rows, exposure.rows
        variance = (_SHARED_SPREAD * min(exposure.shared / rows / self.loss / factor, 1)) ** 2
        if self.time is not None:
            variance = max(variance, (self.time.spread * exposure.ahead / rows) ** 2)
        if self.sites is not None:
            shares = np.array(list(exposure.by_site.values())) / rows
            variance += np.log1p(self.sites.spread**2 * (shares @ shares + shares.sum() ** 2 / self.sites.cases))
        if not scored.value:
            return scored
        own = np.log(np.maximum([scored.low, scored.high], 1e-300) / scored.value) * min(factor**-0.5, 1)
        low, high = np.exp(np.sqrt(own**2 + _REACH**2 * variance) * [-1, 1])
        return Estimate(*(min(float(scored.value * factor * each), most) for each in (1, low, high)))

    def shared_variance(self, exposure: Exposure) -> float:
        """Of the error that these rows share, over the scored rows' loss."""
        variance = exposure.shared / exposure.rows
        if self.sites is not None:
            shares = np.array(list(exposure.by_site.values())) / exposure.rows
            variance += self.sites.excess[0] * (shares @ shares + shares.sum() ** 2 / self.sites.cases)
        return float(variance / self.loss)

    def _ahead(self, x: Array) -> Array:
        assert self.time is not None
        return (x[:, self.time.place].astype(float) - self.time.now).clip(min=0)

    def _time_excess(self, x: Array) -> Array:
        return np.zeros(len(x)) if self.time is None else self.time.excess_at(self._ahead(x))
