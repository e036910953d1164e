"""Which rows of a pool to label.

They should be the pool in miniature, so that the expected loss needs no weights. The pool is split into as many equal
groups of similar rows as there are labels to spend, and one row is drawn from each. Each is then swapped for the one in
its group that brings the whole sample nearest to the pool, by energy distance.

Among three classes or more, a label teaches its neighbours their class and says little of other rows. There the groups
follow the prior's kernel alone, and the swap leans to a row that is typical of its group.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from eigensieve.encoding.labels import ClassLabels
from eigensieve.errors import InputError
from eigensieve.estimators.arguments import usable_device
from eigensieve.kernel.defaults import own_defaults
from eigensieve.modes.modes import decompose
from eigensieve.reading.frames import source_of
from eigensieve.report import words
from eigensieve.serving.predictor import Predictor
from eigensieve.serving.raw_features import Sites
from eigensieve.shift.table import TableFit, table_fits, table_terms
from eigensieve.shift.terms import Points, SmoothKernel
from eigensieve.source.model import SourceModel
from eigensieve.source.preparation import MOST_TRUSTED_ROWS
from eigensieve.source.strata import strata, tightened

_CANDIDATES, _CANDIDATES_A_LABEL = 2000, 4
_ANCHORS, _CHUNK_ROWS, _SWEEPS = 300, 1024, 3
# How much each way in which rows differ counts, beside the prior's kernel.
_ALTERNATIVES, _PREDICTION, _FORESEEN_LOSS = 0.5, 0.7, 0.7
_LEAN_TO_TYPICAL = 0.15
_FEW_OF_A_CLASS, _ENOUGH_OF_A_CLASS = 5, 10


class Lottery:
    """An even sample of a pool that may come in pieces. It does not depend on where they end."""

    def __init__(self, labels: int, seed: int) -> None:
        if labels > MOST_TRUSTED_ROWS:
            raise InputError(
                f"{labels:,} rows were asked for, and a model takes at most {MOST_TRUSTED_ROWS:,}. Ask for fewer."
            )
        self._size = max(_CANDIDATES, _CANDIDATES_A_LABEL * labels)
        self._rng, self._tickets = np.random.default_rng([seed, 1]), np.zeros(0)

    def draw(self, more: int) -> NDArray[np.intp]:
        """The places of the rows that stay in, among those that had stayed followed by `more` new ones."""
        tickets = np.r_[self._tickets, self._rng.random(more)]
        staying = np.sort(np.argsort(tickets)[: self._size])
        self._tickets = tickets[staying]
        return staying


@own_defaults()
def suggest(
    predictor: Predictor, source: SourceModel, pool: pd.DataFrame, where: str, count: int, seed: int, device: str
) -> tuple[NDArray[np.intp], list[str]]:
    """Places among the rows of `pool`, and notices."""
    assert predictor.reference is not None
    table, where = predictor.schema.read(pool, where, "The model"), source_of(pool, where)
    rng, encoded = np.random.default_rng(seed), predictor.encoder.encode(table, where)
    labelled = predictor.reference.is_labelled(encoded)
    if len(order := rng.permutation(np.flatnonzero(~labelled))) < count:
        rows = words.count(len(order), "row") + (f" besides {labelled.sum():,} trusted ones" if labelled.any() else "")
        raise InputError(f"{where} has {rows}, and {count:,} were asked for. Ask for fewer, or give a larger pool.")
    x = torch.from_numpy(source.encoder.extended(table, where, []).encode(table, where)[order]).to(
        usable_device(device)
    )
    fit = table_fits(source, source.labels, x[:_ANCHORS])[0]
    parts = _features(fit, x)
    features = torch.cat(parts, dim=1)
    many_classes = isinstance(predictor.labels, ClassLabels) and len(predictor.labels.names) > 2
    groups, handicaps = _clusters(parts[0], count) if many_classes else (strata(features, count), torch.zeros(count))
    if isinstance(sites := fit.model.maps.get("sites"), Sites):
        groups, handicaps = _site_by_site(x[:, sites.place].cpu(), features, count), torch.zeros(count)
    chosen = np.sort(order[_miniature(features, groups, handicaps, rng).numpy()])
    if not isinstance(predictor.labels, ClassLabels):
        return chosen, []
    shares, trusted = predictor.expected(encoded).mean(0), predictor.reference.labelled
    if not trusted:  # until they correct it, a model may shun a class that is not rare at all
        in_training = np.array(source.summary.label.counts[1:])
        shares = np.maximum(shares, in_training / in_training.sum())
    return chosen, list(_rare_class_notices(predictor.labels.names, shares.tolist(), count + len(trusted)))


def _clusters(features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Tight groups, and a handicap for each of their rows that grows with its distance from the rest."""
    groups = tightened(features, strata(features, count))
    return groups, _LEAN_TO_TYPICAL * torch.cdist(features[groups], features[groups]).mean(2)


def _site_by_site(codes: Tensor, features: Tensor, count: int) -> Tensor:
    """Equal groups along the rows in the order of their sites, so that each site gets its share of the labels."""
    size = len(codes) // count
    order = strata(features[: count * size], count).flatten()
    return order[codes[order].argsort(stable=True)].view(count, size)


def _miniature(features: Tensor, groups: Tensor, handicaps: Tensor, rng: np.random.Generator) -> Tensor:
    """A place from each group, among rows that are in random order."""
    count = len(groups)
    chosen = groups[torch.arange(count), torch.from_numpy(rng.integers(groups.shape[1], size=count))]
    to_pool = torch.cat([torch.cdist(chunk, features[:_CANDIDATES]).mean(1) for chunk in features.split(_CHUNK_ROWS)])
    for _ in range(_SWEEPS):
        for place, group in enumerate(groups):
            apart = torch.cdist(features[group], features[chosen])
            to_others = (apart.sum(1) - apart[:, place]) / count
            chosen[place] = group[(to_pool[group] - to_others + handicaps[place]).argmin()]
    return chosen


def _features(fit: TableFit, x: Tensor) -> list[Tensor]:
    """Rows are near if a shift would move them alike, and if the fit predicts alike. The kernel's part is first."""
    anchors = Points(fit, x[:_ANCHORS])
    terms = list(table_terms(fit))
    departures = [other - fit.update for other in fit.alternatives.values()]
    shapes = [
        (term, term.size(term.kernel(anchors), len(anchors.outputs)))
        for term in terms
        if isinstance(term, SmoothKernel) and term not in fit.variations
    ]

    def kernel(points: Points) -> Tensor:
        return torch.stack([term.kernel(points, anchors) / size for term, size in shapes]).sum(0)

    def parts(points: Points) -> tuple[Tensor, ...]:
        predicted = fit.objective.predict(points.under(fit.update))
        foreseen = predicted if fit.objective.has_noise else predicted.square().sum(1, keepdim=True)
        moves = torch.cat([predicted[:, :0], *map(points.under, departures)], dim=1)
        return kernel(points) @ axes / strengths.sqrt(), moves, predicted, foreseen

    strengths, axes = decompose(kernel(anchors))
    each = map(torch.cat, zip(*(parts(Points(fit, chunk)) for chunk in x.split(_CHUNK_ROWS)), strict=True))
    weights = (1.0, _ALTERNATIVES, _PREDICTION, _FORESEEN_LOSS)
    return [weight * _of_unit_spread(part).cpu() for weight, part in zip(weights, each, strict=True)]


def _of_unit_spread(features: Tensor) -> Tensor:
    centred = features - features.mean(0)
    return centred / (centred.square().sum(1).mean().sqrt() + 1e-9)


def _rare_class_notices(names: list[str], shares: list[float], rows: int) -> Iterator[str]:
    share, name = min(zip(shares, names, strict=True))
    if share * len(names) < 0.5 and share * rows < _FEW_OF_A_CLASS:
        enough = float(f"{_ENOUGH_OF_A_CLASS / max(share, 1e-6):.2g}")
        yield (
            f"Class {name!r} is rare: {rows:,} labelled rows should hold about {share * rows:.1f} of it, and the "
            f"chance of none is {(1 - share) ** rows:.0%}. Its precision and recall will be vague until there are "
            f"about {_ENOUGH_OF_A_CLASS}, which takes some {enough:,.0f} labels. Do not pick likely ones by hand: the "
            "figures would no longer be those of the pool."
        )
