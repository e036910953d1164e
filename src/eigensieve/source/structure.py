"""What a source model learns from its raw columns, whatever learns from the others.

The learner gets numbers without their sites' levels or their trend, and so learns what all sites and periods share.
Each site's own effects, and the trend, are added to its result.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold

from eigensieve.encoding.encoder import Encoder
from eigensieve.encoding.labels import ClassLabels, Labels, NumberLabels
from eigensieve.encoding.site_and_time import SiteColumn, TimeColumn
from eigensieve.encoding.text import WORD_SLOTS, TextColumn
from eigensieve.labelled import Encoded
from eigensieve.parallel.group import gathered
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array, FeatureMap
from eigensieve.serving.raw_features import Drift, Sites, Words
from eigensieve.source.linearized import objective_of
from eigensieve.source.model import Replay
from eigensieve.source.replay import Line, Rows, logit_slope, replay_periods, replay_sites

ENOUGH_CASES = 5
_WAVES, _LEAST_OPEN = 64, 0.3  # even a site that training knew well may have changed
_MOST_DEVIATIONS = 6.0  # of a label in a replay
_NEWTON_STEPS = 3
_GUESS_RIDGES = np.array([0.001, 0.01, 0.1, 1, 10])  # for each row
_NEW_CATEGORY = 2.0  # times what the known ones add: their effects are shrunk, and a new one may be of a new sort


@dataclass(frozen=True)
class Structure:
    maps: dict[str, FeatureMap]
    replays: dict[str, Replay]
    levels: Array | None = None  # (1 + sites, outputs), of numbers
    past_trend: Array | None = None  # (outputs,), of numbers
    trend: Array | None = None  # (outputs,): what carries on
    guess: Array | None = None  # (outputs, features): the level of an unknown site, from a row's columns

    def notices(self) -> Iterator[str]:
        for name, what in (("sites", "sites"), ("drift", "periods")):
            if name in self.replays and self.replays[name].cases < ENOUGH_CASES:
                yield (
                    f"There are too few training {what} to learn how {what} differ. A wide prior stands in, so the "
                    f"intervals for new {what} are cautious guesses."
                )

    def levelled(self, rows: Encoded, x: Array) -> Encoded:
        """`x` is their whole matrix."""
        known = np.zeros(rows.y.shape)
        if self.levels is not None and isinstance(sites := self.maps["sites"], Sites):
            known += self.levels[x[:, sites.place].astype(int)]
        if self.past_trend is not None and isinstance(drift := self.maps["drift"], Drift):
            known += x[:, [drift.place]].clip(-1, 0) * self.past_trend
        return replace(rows, y=rows.y - rows.y.new_tensor(known))

    def site_rows(self, x: Array) -> tuple[int, ...]:
        """How many rows each site has, in all processes."""
        if not isinstance(sites := self.maps.get("sites"), Sites):
            return ()
        own = np.bincount(x[:, sites.place].astype(int), minlength=len(sites.deviations) + 1)
        return tuple(np.sum(gathered(own), axis=0)[1:].tolist())

    def part_of(self, function: Expansion) -> Expansion:
        own = {name: each for name, each in function.coefficients.items() if name.split("/")[0] in self.maps}
        return replace(function, coefficients=own, intercept=0 * function.intercept)

    def added_to(self, mean: Expansion, rows: Encoded, labels: Labels) -> Expansion:
        """With the effects that these rows' sites show, and the trend."""
        trends = {"drift/past": self.past_trend, "drift/trend": self.trend}
        coefficients = mean.coefficients | {
            name: each[:, None, None] for name, each in trends.items() if each is not None
        }
        mean = replace(mean, maps=mean.maps | self.maps, coefficients=coefficients.copy())
        if isinstance(sites := self.maps.get("sites"), Sites) and (variances := self.replays["sites"].variances):
            coefficients |= _site_effects(sites, variances, rows, mean(rows.x.numpy()), labels)
        if self.guess is not None:
            coefficients["sites/unknown"] = self.guess[:, None]
        return replace(mean, coefficients=coefficients)


def word_maps(encoder: Encoder) -> dict[str, FeatureMap]:
    texts = [column for column in encoder.columns if isinstance(column, TextColumn)]
    return {f"words.{column.position}": Words(encoder.first_raw(column), WORD_SLOTS) for column in texts}


def raw_maps(encoder: Encoder, x: Array, slopes: Array, seed: int) -> dict[str, FeatureMap]:
    """`x` are some encoded rows, and the label rises along the (outputs, columns) `slopes`."""
    maps = word_maps(encoder)
    if time := encoder.column_of(TimeColumn):
        maps["drift"] = Drift(encoder.first_raw(time))
    if site := encoder.column_of(SiteColumn):
        x, rng = x[:, : slopes.shape[1]].astype(float), np.random.default_rng([seed, 3])
        spread, direction = float(x.var(0).sum() ** 0.5) or 1.0, np.linalg.svd(slopes, full_matrices=False)[2][0]
        waves = np.vstack([rng.uniform(0, 2 * np.pi, _WAVES), 2**0.5 * rng.normal(size=(x.shape[1], _WAVES))])
        direction = direction * spread / ((x @ direction).std() or np.inf)
        maps["sites"] = Sites(encoder.first_raw(site), np.ones(len(site.levels)), x.mean(0), spread, direction, waves)
    return maps


def learn_structure(encoder: Encoder, labels: Labels, sample: Encoded, seed: int) -> Structure:
    site, time = encoder.column_of(SiteColumn), encoder.column_of(TimeColumn)
    order = np.random.default_rng([seed, 4]).permutation(len(sample))
    x, y = sample.x.numpy()[order], sample.y.numpy()[order].clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    codes, times = (np.zeros(len(x)) if each is None else x[:, encoder.first_raw(each)] for each in (site, time))
    columns, count = x[:, : encoder.width - encoder.raw].astype(float), 0 if site is None else len(site.levels)
    if time is not None and time.scale:
        columns[:, encoder.places(time, ["value"])] = 0
    rows = Rows(columns, y, codes.astype(int), times.astype(float), isinstance(labels, ClassLabels))
    line = Line(rows, count)
    structure = Structure(maps := raw_maps(encoder, x, line.slopes, seed), {})

    if isinstance(sites := maps.get("sites"), Sites):
        structure.replays["sites"] = replay = replay_sites(rows, sites, x)
        sizes = np.bincount(rows.sites, minlength=count + 1)[1:]
        ratio = replay.variances[0]["level"] / replay.variances[0]["noise"] if replay.variances else 0.0
        maps["sites"] = replace(sites, deviations=np.maximum((1 + sizes * ratio) ** -0.5, _LEAST_OPEN))
        if replay.variances and isinstance(labels, NumberLabels):
            guess = _guessed_levels(sites.within_a_site(x)["slopes"], line.levels[rows.sites], rows.sites, labels)
            structure = replace(structure, levels=line.levels, guess=guess)
    if time is not None:
        structure.replays["drift"], share = replay_periods(rows, count)
        unit = logit_slope(line(rows)) ** 0.5 if rows.are_classes else 1.0
        structure = replace(
            structure, trend=share * line.trend / unit, past_trend=None if rows.are_classes else line.trend
        )
    return structure


def _guessed_levels(columns: Array, levels: Array, codes: Array, labels: NumberLabels) -> Array:
    """A site's columns may hint at its level. Only sites that the ridge did not see can show how far."""
    folds = GroupKFold(min(len(np.unique(codes)), ENOUGH_CASES))
    ridge = RidgeCV(
        len(codes) * _GUESS_RIDGES, cv=list(folds.split(columns, groups=codes)), scoring="neg_mean_squared_error"
    )
    missed = levels - ridge.fit(columns, levels).predict(columns).reshape(levels.shape)
    guess = np.column_stack([np.atleast_1d(ridge.intercept_), ridge.coef_.reshape(levels.shape[1], -1)])
    if (log := labels.scales.log) is not None:  # Duan's smearing, for what stays unknown of the level
        guess[1, 0] += np.log(np.exp(missed[:, 1] * log.unit).mean()) / log.unit
    return guess


def _site_effects(
    sites: Sites, variances: tuple[dict[str, float], ...], rows: Encoded, outputs: Array, labels: Labels
) -> dict[str, Array]:
    """The most probable coefficients of each site, by Newton's method."""
    x, objective = rows.x.numpy(), objective_of(labels)
    members = pd.Series(codes := x[:, sites.place].astype(int)).groupby(codes).indices
    blocks, found = sites.within_a_site(x.astype(float)), []
    features, widths = np.hstack(list(blocks.values())), [each.shape[1] for each in blocks.values()]
    for fit, own in enumerate(variances):
        some = slice(fit, fit + 1) if objective.has_noise else slice(None)
        prior = np.repeat([own[name] for name in blocks], widths) / (own["noise"] if objective.has_noise else 1)
        effects, moved = (
            np.zeros((len(sites.deviations) + 1, len(prior), outputs[:, some].shape[1])),
            0 * outputs[:, some],
        )
        for _ in range(1 if objective.has_noise else _NEWTON_STEPS):
            density = objective.log_density(torch.from_numpy(outputs[:, some] + moved), rows.y[:, some], rows.weights)
            roots, gradient = density.curvature.numpy() ** 0.5 + 1e-100, density.gradient.numpy()
            for code, at in members.items():
                scaled = features[at] * roots[at] * prior**0.5
                effects[code] = prior[:, None] ** 0.5 * _ridge(scaled, moved[at] * roots[at] + gradient[at] / roots[at])
                moved[at] = features[at] @ effects[code]
        found.append(effects[1:] / sites.deviations[:, None, None])
    parts = np.split(
        np.concatenate(found, axis=2).transpose(2, 0, 1).astype(np.float32), np.cumsum(widths[:-1]), axis=2
    )
    return {f"sites/{name}": each for name, each in zip(blocks, parts, strict=True)}


def _ridge(features: Array, values: Array) -> Array:
    """With a penalty of 1, by the smaller of the two systems."""
    if len(features) < features.shape[1]:
        return features.T @ np.linalg.solve(features @ features.T + np.eye(len(features)), values)
    return np.linalg.solve(features.T @ features + np.eye(features.shape[1]), features.T @ values)


def unknown_losses(encoder: Encoder, labels: Labels, mean: Expansion, x: Array) -> dict[int, float]:
    """By column: the loss that these rows would add if their categories were new to the model."""
    losses = {}
    if not (columns := [column for column in encoder.columns if column.levels_shown]):
        return {}
    known = labels.expected(mean(x))
    for column in columns:
        blank = x.copy()
        blank[:, encoder.places(column, [name for name in column.outputs if name not in column.raw])] = 0
        losses[column.position] = _NEW_CATEGORY * float(np.square(labels.expected(mean(blank)) - known).sum(1).mean())
    return losses
