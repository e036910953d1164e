"""How sites and periods differ, learned by replaying a deployment on the training rows.

A quick model is trained without some sites, or up to an earlier date. Its errors on the other rows show how large the
differences are, and how much loss they add.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from eigensieve.serving.features import Array
from eigensieve.serving.raw_features import Drift, Sites, damped
from eigensieve.source.model import Replay
from eigensieve.stats.components import Groups

_FOLDS, _MOST_GROUPS, _SITE_ROWS, _ROWS_A_SITE = 5, 120, 2000, (40, 200)
_LABELS = (0, 1, 2, 5, 10, 20)
_ORIGINS = np.linspace(0.35, 0.85, 6)  # quantiles of the training rows' times
_WINDOW, _REACH, _ROWS_A_PERIOD, _HORIZONS = 0.05, 0.3, 200, 3  # the first two in quantiles too
_FEWEST_ROWS, _TREE_ROWS = 8, 4000
_BACKFITS = 6
_FLATTENING = 3.0  # on the variances of logits: a site's large effects level off in its probabilities


@dataclass(frozen=True)
class Rows:
    x: Array  # without the time's own value
    y: Array  # numbers on each scale, or classes as indicators
    sites: Array  # codes from 1; 0 for none
    times: Array  # in spans of training
    are_classes: bool

    def __getitem__(self, some: Array) -> Self:
        return replace(self, x=self.x[some], y=self.y[some], sites=self.sites[some], times=self.times[some])

    @property
    def fits(self) -> list[slice]:
        return [slice(None)] if self.are_classes else [slice(at, at + 1) for at in range(self.y.shape[1])]

    def losses(self, residuals: Array) -> Array:
        return np.square(residuals[..., self.fits[0]]).sum(-1)


class Line:
    """A ridge on the columns and the time, beside a shrunk level for each site."""

    def __init__(self, rows: Rows, sites: int) -> None:
        self.end, self.levels = rows.times.max(), np.zeros((sites + 1, rows.y.shape[1]))
        inputs, counts = self._inputs(rows), np.bincount(rows.sites, minlength=sites + 1)[:, None]
        for _ in range(_BACKFITS if rows.sites.any() else 1):
            self._ridge = Ridge(3.0).fit(inputs, rows.y - self.levels[rows.sites])
            residuals = rows.y - self._ridge.predict(inputs).reshape(rows.y.shape)
            means = (
                pd.DataFrame(residuals).groupby(rows.sites).mean().reindex(range(sites + 1), fill_value=0).to_numpy()
            )
            within = np.square(residuals - means[rows.sites]).sum(0) / max(len(residuals) - np.count_nonzero(counts), 1)
            between = (np.square(means) - within / counts.clip(1))[counts[:, 0] > 0].mean(0).clip(min=1e-12)
            self.levels = means * counts / (counts + within / between + 1e-12) * (np.arange(sites + 1) > 0)[:, None]
        weights = self._ridge.coef_.reshape(rows.y.shape[1], -1)
        self.slopes, self.trend = weights[:, :-1], weights[:, -1] * 3

    def __call__(self, rows: Rows) -> Array:
        """Flat after the last time that it saw."""
        return self._ridge.predict(self._inputs(rows)).reshape(rows.y.shape) + self.levels[rows.sites]

    def _inputs(self, rows: Rows) -> Array:
        return np.column_stack([rows.x, 3 * np.minimum(rows.times, self.end)])  # of about unit spread


def quick_residuals(known: Rows, new: Rows, sites: int) -> tuple[Array, Line]:
    """Of a line, with trees on what it misses."""
    line, known = Line(known, sites), known[np.arange(min(len(known.y), _TREE_ROWS))]
    trees = ExtraTreesRegressor(
        30, min_samples_leaf=5, max_features=min(0.7, 30 / (known.x.shape[1] + 1)), random_state=0
    )
    missed = known.y - line(known)
    trees.fit(np.column_stack([known.x, known.times]), missed if missed.shape[1] > 1 else missed[:, 0])
    predicted = line(new) + trees.predict(np.column_stack([new.x, new.times])).reshape(new.y.shape)
    return new.y - (predicted.clip(0, 1) if new.are_classes else predicted), line


def replay_sites(rows: Rows, features: Sites, x: Array) -> Replay:
    """The rows are in random order, and `x` is their whole matrix."""
    count, codes = len(features.deviations), pd.unique(rows.sites[rows.sites > 0])
    if len(codes) < 2 or len(rows.y) < 4 * _FEWEST_ROWS:
        return Replay()
    most = int(np.clip(_SITE_ROWS // len(codes), *_ROWS_A_SITE))
    members, residuals = (
        [np.flatnonzero(rows.sites == code)[:most] for code in codes[:_MOST_GROUPS]],
        np.zeros_like(rows.y),
    )
    for fold in range(min(_FOLDS, len(codes))):
        new = np.concatenate(members[fold::_FOLDS])
        residuals[new] = quick_residuals(rows[~np.isin(rows.sites, codes[fold::_FOLDS])], rows[new], count)[0]
    groups = Groups([features.within_a_site(x[own]) for own in members], [residuals[own] for own in members])
    variances = [groups.most_probable(fit) for fit in rows.fits]

    is_new = np.arange(len(rows.y)) % _FOLDS == 0
    at_known_sites = rows.losses(quick_residuals(rows[~is_new], rows[is_new], count)[0]).mean()
    excess = np.array(list(_losses_after_labels(groups, variances[0], rows))) - at_known_sites
    by_site, sizes = np.array([rows.losses(residuals[own]).mean() for own in members]), groups.is_row.sum(1)
    spread = np.average(np.square(by_site / (np.average(by_site, weights=sizes) + 1e-100) - 1), weights=sizes) ** 0.5
    every = np.concatenate(members)
    in_outputs = _in_outputs(variances, rows[every], residuals[every], _FLATTENING)
    steps, excess = _LABELS[: len(excess)], np.minimum.accumulate(excess).clip(min=0)
    return Replay(len(members), in_outputs, steps, tuple(excess.tolist()), float(spread))


def _losses_after_labels(groups: Groups, variances: dict[str, float], rows: Rows) -> Iterator[float]:
    """On a site's other rows, once it has so many labels. Only larger sites can show that, so it goes by ratios."""
    factor, before = np.linalg.cholesky(groups.covariance(variances)), rows.losses(groups.residuals)
    surprises = np.linalg.solve(factor, groups.residuals)
    for labels in _LABELS:
        if (rest := groups.is_row[:, labels:]).sum() < _FEWEST_ROWS and labels:
            return
        after = rows.losses(groups.residuals[:, labels:] - factor[:, labels:, :labels] @ surprises[:, :labels])
        yield before[groups.is_row].mean() * after[rest].sum() / (before[:, labels:][rest].sum() + 1e-100)


def replay_periods(rows: Rows, sites: int) -> tuple[Replay, float]:
    """Also the share of a trend that carries on. The rows are in random order."""
    periods = list(_periods(rows, sites))
    if not periods:
        return Replay(), 0.5
    # Labels of the first days would correct any level, so only the changes after them count.
    moves, missed = (
        np.concatenate([each - each.mean(0) for each in part])
        for part in zip(*((p.trend, p.residuals) for p in periods), strict=True)
    )
    share = float(np.clip((moves * missed).sum() / (np.square(moves).sum() + 1e-100), 0, 1))
    share = (len(periods) * share + 0.5) / (len(periods) + 1)
    periods = [replace(each, residuals=each.residuals - share * each.trend) for each in periods]

    drift, some = Drift(0, 0.0, float(max(each.times.max() for each in periods))), slice(_ROWS_A_PERIOD)
    groups = Groups([drift.at(each.times[some]) for each in periods], [each.residuals[some] for each in periods])
    variances = [groups.most_probable(fit) for fit in rows.fits]

    tests = [each.tested(rows) for each in periods]
    horizons, added = (
        np.concatenate(part) for part in zip(*((ahead, later - own) for own, ahead, later in tests), strict=True)
    )
    bands = np.array_split(horizons.argsort(), _HORIZONS)
    steps = np.array([0.0, *(horizons[band].mean() for band in bands)])
    excess = np.maximum.accumulate([0.0, *(added[band].mean() for band in bands)])
    misses = [
        np.log((later.mean() + 1e-100) / (own + np.interp(ahead, steps, excess).mean() + 1e-100))
        for own, ahead, later in tests
    ]
    in_outputs = _in_outputs(variances, rows[periods[-1].places], periods[-1].residuals)
    spread = float(np.sqrt(np.mean(np.square(misses))))
    return Replay(len(periods), in_outputs, tuple(steps.tolist()), tuple(excess.tolist()), spread), share


@dataclass(frozen=True)
class _Period:
    """The rows after an earlier date."""

    places: Array
    times: Array  # since then
    residuals: Array
    trend: Array  # what the trend until then would add to each prediction
    are_early: Array  # these stand for the trusted rows

    def tested(self, rows: Rows) -> tuple[float, Array, Array]:
        """With the early rows' level: their own loss, and how far after them each other row is, and its loss."""
        early = self.residuals[self.are_early]
        losses = rows.losses(self.residuals - early.mean(0))
        own = losses[self.are_early].mean() * (len(early) + 1) / (len(early) - 1)
        return float(own), self.times[~self.are_early] - self.times[self.are_early].max(), losses[~self.are_early]


def _periods(rows: Rows, sites: int) -> Iterator[_Period]:
    distinct = np.unique(rows.times)

    def at(share: float, after: float) -> float:
        """That quantile of the times, but at least the next time."""
        following = distinct[min(int(distinct.searchsorted(after, "right")), len(distinct) - 1)]
        return max(np.quantile(rows.times, min(share, 1), method="lower"), following)

    for origin, share in {at(share, -np.inf): share for share in _ORIGINS}.items():
        window = at(share + _WINDOW, origin)
        places = np.flatnonzero((rows.times > origin) & (rows.times <= at(share + _REACH, window)))[:_TREE_ROWS]
        are_early = rows.times[places] <= window
        if min(are_early.sum(), (~are_early).sum(), (rows.times <= origin).sum() // 4) >= _FEWEST_ROWS:
            residuals, line = quick_residuals(rows[rows.times <= origin], rows[places], sites)
            times = rows.times[places] - origin
            yield _Period(places, times, residuals, damped(times[:, None]) * line.trend, are_early)


def logit_slope(probabilities: Array) -> float:
    """The mean square change of a class's probability, when each logit changes with a variance of 1."""
    p = probabilities.clip(0.02, 1) / probabilities.clip(0.02, 1).sum(1, keepdims=True)
    return float(np.mean(p**2 * (1 - 2 * p + np.square(p).sum(1, keepdims=True)))) + 1e-6


def _in_outputs(
    variances: Sequence[dict[str, float]], rows: Rows, residuals: Array, on_logits: float = 1.0
) -> tuple[dict[str, float], ...]:
    unit = logit_slope(rows.y - residuals) / on_logits if rows.are_classes else 1.0
    return tuple({name: each / unit for name, each in own.items()} for own in variances)
