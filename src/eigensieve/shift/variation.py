"""How sites and periods vary, as terms of the prior and as a predictor's outlook.

Both come from the source model's replays. Where those had too few cases, a wide prior is added to them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from eigensieve.encoding.encoder import Encoder
from eigensieve.labelled import Encoded
from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import Floats
from eigensieve.serving.features import Array
from eigensieve.serving.outlook import Ahead, AtSites, Outlook, Unknown
from eigensieve.serving.raw_features import Drift, Sites
from eigensieve.shift import hyperpriors
from eigensieve.shift.hyperpriors import Hyperprior, Normal
from eigensieve.shift.terms import TangentKernel
from eigensieve.source.model import Replay, SourceModel
from eigensieve.source.structure import ENOUGH_CASES

_NOISE_WORTH, _MOST_LOSS = 20.0, 10.0  # labels that a site needs to show its own noise; times the mean loss
_LEAST_TIME_SPREAD = 0.25


@dataclass(frozen=True)
class Variation(TangentKernel):
    """The kernel of the sites, or of time. The replay gave its blocks' variances, and the trusted rows a factor."""

    hyperprior: Hyperprior = field(default_factory=dict)

    def size(self, kernel: Tensor, rows: int) -> Tensor:
        return kernel.new_ones(())


def variations(source: SourceModel, fit: int, has_noise: bool) -> Iterator[Variation]:
    for name, replay in source.replays.items():
        unit, is_wide = source.fits[fit].error if has_noise else hyperpriors.WIDE_LOGITS, replay.cases < ENOUGH_CASES
        learned = replay.variances[fit] if replay.variances else {}
        weights = {
            f"{name}/{block}": learned.get(block, 0) + is_wide * unit * wide + 1e-100
            for block, wide in hyperpriors.WIDE[name].items()
        }
        own = Normal(0.0, hyperpriors.VARIATION_DEVIATIONS[is_wide])
        as_indicators = own._replace(centre=-2 * math.log(hyperpriors.LOGITS_PER_INDICATOR))
        yield Variation(name, weights, {"shifted": own, "unshifted": own, "alone": own, "indicators": as_indicators})


def noise_at_new_sites(source: SourceModel, fit: int) -> float:
    """It may well be larger than at the sites that were trained on."""
    variances = source.replays.get("sites", Replay()).variances
    return variances[fit]["noise"] if variances else 0.0


def outlook_of(
    source: SourceModel, encoder: Encoder, scored: Encoded, losses: Floats, weights: Floats, are_trusted: bool
) -> Outlook:
    """`losses` are the scored rows', without their labels and in standard units."""
    x, loss = scored.x.numpy(), float(np.average(losses, weights=weights)) + 1e-100
    unknown = tuple(
        Unknown(tuple(encoder.places(column, column.levels_shown)), source.unknown_losses[column.position])
        for column in encoder.columns
        if source.unknown_losses.get(column.position, 0) > loss / 100
    )
    outlook = Outlook(loss, unknown=unknown)
    excess = outlook.unknown_excess(x)
    if isinstance(sites := source.mean.maps.get("sites"), Sites):
        codes, replay = x[:, sites.place].astype(int), source.replays["sites"]
        labels = np.zeros(1 + len(sites.with_room_for(x).deviations))
        labels[1 : 1 + len(source.site_rows)] = source.site_rows
        labels[1:] += np.bincount(codes, minlength=len(labels))[1:] * are_trusted
        groups = np.arange(len(codes)) if scored.groups is None else scored.groups.numpy()
        _, together, sizes = np.unique(
            np.column_stack([codes, groups]), axis=0, return_inverse=True, return_counts=True
        )
        excess = excess + site_excess(replay, loss, (labels[codes] - sizes[together] * are_trusted).clip(min=0))
        relative = np.minimum(losses / loss, _MOST_LOSS)
        relative = relative / (np.average(relative, weights=weights) + 1e-100)
        totals, counts = (np.bincount(codes, each * (weights > 0), len(labels)) for each in (relative, 1.0))
        noise = np.where(
            (counts >= FEWEST_SHARING) & (labels > 0), (totals + _NOISE_WORTH) / (counts + _NOISE_WORTH), 1
        )
        spread = max(replay.spread, hyperpriors.WIDE_SPREAD * (replay.cases < ENOUGH_CASES))
        at_sites = AtSites(sites.place, labels, site_excess(replay, loss, labels), noise, spread, max(replay.cases, 2))
        outlook = replace(outlook, sites=at_sites)
    if isinstance(drift := source.mean.maps.get("drift"), Drift):
        now = (
            float(np.sort(x[:, drift.place])[-FEWEST_SHARING:].mean())
            if are_trusted and len(x) >= FEWEST_SHARING
            else 0.0
        )
        outlook = replace(
            outlook, time=_ahead(source.replays["drift"], drift.place, now if source.is_given else max(now, 0), loss)
        )
    return replace(outlook, scored_excess=float(np.average(excess, weights=weights)))


def site_excess(replay: Replay, loss: float, labels: Array) -> Array:
    """At sites with so many labels. Past the replay's last step it falls as the variance of a mean does."""
    steps, excess = replay.steps or (0,), replay.excess or (0.0,)
    learned = np.interp(labels, steps, excess) * np.minimum((steps[-1] + 1) / (labels + 1), 1)
    return learned + (replay.cases < ENOUGH_CASES) * loss / (1 + labels)


def _ahead(replay: Replay, place: int, now: float, loss: float) -> Ahead:
    steps, excess = np.array(replay.steps or (0, 0.25)), np.array(replay.excess or (0.0, 0.0))
    if replay.cases >= ENOUGH_CASES:
        spread = max(replay.spread * (1 + 1 / replay.cases) ** 0.5, _LEAST_TIME_SPREAD)
        return Ahead(place, now, replay.steps, replay.excess, spread)
    excess += loss * hyperpriors.WIDE["drift"]["level"] * steps
    return Ahead(
        place, now, tuple(steps.tolist()), tuple(excess.tolist()), max(replay.spread, hyperpriors.WIDE_SPREAD / 2)
    )
