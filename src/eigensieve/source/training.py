"""From prepared rows to a source model, whatever learns from them."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from eigensieve.encoding.labels import Labels, NumberLabels
from eigensieve.encoding.site_and_time import SiteColumn, TimeColumn
from eigensieve.labelled import Encoded
from eigensieve.modes.landmarks import restated
from eigensieve.modes.modes import RowModes
from eigensieve.objective.objective import Objective
from eigensieve.parallel.group import gathered
from eigensieve.parallel.shares import Shard, agreed, pooled, summed
from eigensieve.privacy import FEWEST_SHARING
from eigensieve.progress import Progress
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Additive, Array, FeatureMap, Linear, Straightened
from eigensieve.source.ensemble import Ensemble
from eigensieve.source.flips import possible_flips
from eigensieve.source.leaks import copied_label_notices
from eigensieve.source.learner import Learner, Learning, TrainingRows
from eigensieve.source.linearized import LinearizedMaps, equal_traces, objective_of
from eigensieve.source.model import Fit, HeldOut, SourceModel, StoredModes, TrainingSummary
from eigensieve.source.outliers import Outliers
from eigensieve.source.preparation import TrainingData
from eigensieve.source.sketch import RowSketch, row_hashes
from eigensieve.source.strata import strata
from eigensieve.source.structure import Structure, learn_structure, unknown_losses, word_maps
from eigensieve.stats.intervals import TrainingGap
from eigensieve.stats.tails import OUTLIER_BELOW, Tail

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 4000
_ENOUGH_HELD_OUT = 100  # a small table holds out a larger share, up to a quarter, to come near this
_STRUCTURE_ROWS, _BLANKED_ROWS = 100_000, 400
_MOST_MEANS, _SEEN_ROWS, _KEPT_LOSSES = 200, 3000, 500
_ONE_ROW_S_SHARE = 0.3  # of all training losses: past it, not even they show where the tail ends


@dataclass(frozen=True)
class Validation:
    """The held-out rows themselves, which a model is scored on until it has trusted rows. They are never saved."""

    rows: Encoded  # on the CPU
    inliers: Array  # the probability that each label is no outlier
    outputs: Array  # without their labels
    unseen: Expansion  # a model that did not see them


def train_source(
    data: TrainingData,
    learner: Learner,
    width: int,
    landmarks: int,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> tuple[SourceModel, Validation, Encoded]:
    """Every process passes its share of the rows, and gets the same model. `width` is that of the untrained kernel.

    Last come this process's rows as the learner got them, with less weight on the labels that look wrong.
    """
    encoder, labels = data.encoder, data.labels
    ordinary = replace(data.rows, x=data.rows.x[:, : encoder.width - encoder.raw].contiguous())
    rows = training_rows(ordinary.to(device), labels, encoder.continuous, width, landmarks, seed, progress)
    whole = replace(data.rows, weights=rows.own.to("cpu").weights)
    structure, sampled = _structure(data, rows, whole, seed)
    rows = replace(rows, own=structure.levelled(rows.own, whole.x.numpy()))

    learning = learner.learn(rows)
    inliers = np.ones(len(whole)) if learning.inliers is None else learning.inliers
    counted = rows.reweighted(inliers).own.to("cpu")

    def completed(shared: Expansion, places: Tensor) -> Expansion:
        shown_by = pooled(replace(whole, weights=counted.weights).take(places))
        return structure.added_to(replace(shared, raw=encoder.raw), shown_by, labels)

    held_out, unseen = pooled(whole.take(rows.held)), completed(learning.unseen, sampled)
    outputs = (unseen if learning.held_out is None else structure.part_of(unseen))(held_out.x.numpy())
    outputs = outputs if learning.held_out is None else outputs + learning.held_out
    validation = Validation(held_out, np.concatenate(gathered(inliers[rows.held.numpy()])), outputs, unseen)

    maps = learning.mean.maps | rows.maps
    maps |= {name: each for other in learning.alternatives.values() for name, each in other.maps.items()}
    mean = completed(replace(learning.mean, maps=maps), torch.cat([sampled, rows.held]))
    own = structure.part_of(mean).coefficients
    typical, some = local_means(rows.landmarks, rows.landmarks).float(), rows.landmarks.cpu().numpy()
    fits, on_some = tuple(fits_of(validation, rows.objective, learning.ridges)), learning.unseen(some)
    served, summary = (
        data.rows.x if data.served is None else data.served,
        _summary(data, rows, learning, inliers, validation),
    )
    source = SourceModel(
        schema=data.schema,
        encoder=encoder,
        labels=labels,
        mean=mean,
        alternatives={
            name: replace(mean, coefficients=other.coefficients | own, intercept=other.intercept)
            for name, other in learning.alternatives.items()
        },
        slopes=slopes_of(some, on_some),
        typical=typical.cpu().numpy(),
        modes=stored_modes(learning.modes, LinearizedMaps(maps, typical.shape[1], 1, device), typical),
        fits=fits,
        held_out=held_out_means(validation, fits),
        summary=replace(summary, notices=(*summary.notices, *structure.notices())),
        sketch=RowSketch.of(np.concatenate(gathered(row_hashes(served.numpy(), data.rows.y.numpy()))), seed),
        replays=structure.replays,
        site_rows=structure.site_rows(whole.x.numpy()),
        unknown_losses=unknown_losses(encoder, labels, mean, pooled(whole.take(rows.others(_BLANKED_ROWS))).x.numpy()),
        flips=None
        if isinstance(labels, NumberLabels)
        else possible_flips(labels.expected(outputs), held_out.y.numpy()),
    )
    return source, validation, counted


def _structure(data: TrainingData, rows: TrainingRows, whole: Encoded, seed: int) -> tuple[Structure, Tensor]:
    """With the places of the rows that it was learned from."""
    if not (data.encoder.column_of(SiteColumn) or data.encoder.column_of(TimeColumn)):
        return Structure(word_maps(data.encoder), {}), rows.held[:0]
    rows.progress("Replaying sites and periods", 0, 1)
    sampled = rows.others(_STRUCTURE_ROWS)
    structure = agreed(learn_structure(data.encoder, data.labels, pooled(whole.take(sampled)), seed))
    rows.progress("Replaying sites and periods", 1, 1)
    return structure, sampled


def training_rows(
    own: Encoded, labels: Labels, continuous: int, width: int, landmarks: int, seed: int, progress: Progress
) -> TrainingRows:
    shard, generator = Shard.of(len(own)), torch.Generator().manual_seed(seed)
    weights = own.y.new_ones(len(own)) if own.weights is None else own.weights
    own = replace(own, weights=weights * shard.total / summed(weights.sum()))
    count = max(int(_HELD_OUT_SHARE * shard.total), min(_ENOUGH_HELD_OUT, shard.total // 4), 1)
    held = shard.draw(min(count, _MOST_HELD_OUT), generator)
    chosen = pooled(own.take(shard.draw(landmarks, generator))).x.to(own.x.device)
    maps = correction_maps(own.x.shape[1], continuous, width, generator)
    return TrainingRows(own, held, shard, objective_of(labels), continuous, chosen, maps, generator, progress)


def correction_maps(columns: int, continuous: int, width: int, generator: torch.Generator) -> dict[str, FeatureMap]:
    """Those that every correction uses, whatever the source model."""
    untrained = Ensemble(1, [columns, 2 * width, width, 1], 0, [], False, generator).exported("", np.ones((1, 1)))
    maps: dict[str, FeatureMap] = {"linear": Linear(), "additive": Additive(continuous), "slopes": Straightened()}
    (maps["untrained"],) = untrained.maps.values()
    return maps


def fits_of(validation: Validation, objective: Objective, ridges: tuple[float, ...] = ()) -> Iterator[Fit]:
    held_out, outputs = validation.rows, torch.from_numpy(validation.outputs)
    assert held_out.weights is not None
    weights, count = held_out.weights * torch.from_numpy(validation.inliers), outputs.shape[1]
    for index, ridge in enumerate(ridges or [1.0] * (count if objective.has_noise else 1)):
        own = slice(index, index + 1) if objective.has_noise else slice(None)
        labels, predicted = held_out.y[:, own], outputs[:, own]
        tails = (Tail.of((labels - predicted)[:, 0].numpy(), labels[:, 0].numpy()),) if objective.has_noise else ()
        yield Fit(objective.mean_squared_error(predicted, labels, weights) / labels.shape[1], tails, ridge)


def slopes_of(x: Array, outputs: Array) -> Array:
    """By a ridge of one row's worth."""
    centred = x - x.mean(0, dtype=float)
    gram = centred.T @ centred
    return np.linalg.solve(gram + (np.trace(gram) / len(x) or 1.0) * np.eye(len(gram)), centred.T @ outputs).T


def stored_modes(modes: RowModes | None, model: LinearizedMaps, typical: Tensor) -> StoredModes:
    span = model.jacobian(typical)
    if modes is None:
        return StoredModes(dict(equal_traces(span.squared_norms(), "untrained")), np.zeros(0), np.zeros((len(span), 0)))
    modes = restated(modes, span)
    return StoredModes(dict(modes.weights or {}), modes.eigenvalues.cpu().numpy(), modes.basis.cpu().numpy())


def local_means(values: Tensor, places: Tensor) -> Tensor:
    """Of rows whose `places` are near each other. Too few rows for one mean give a row of zeros."""
    if not (count := min(len(values) // FEWEST_SHARING, _MOST_MEANS)):
        return values.new_zeros(1, values.shape[1])
    return values[strata(places, count)].mean(1)


def held_out_means(validation: Validation, fits: tuple[Fit, ...]) -> HeldOut:
    """Of rows that are alike in prediction and in error."""
    kept = torch.from_numpy(validation.inliers >= OUTLIER_BELOW)
    rows, outputs = validation.rows.take(kept), torch.from_numpy(validation.outputs)[kept]
    if not fits[0].tails or len(rows) < 2 * FEWEST_SHARING:  # an error of the usual size, on either side
        errors = np.outer([1, -1], [fit.error**0.5 for fit in fits])
        return HeldOut(np.ones(2), 0 * errors, errors)
    assert rows.weights is not None
    places = torch.column_stack([outputs[:, -1], (rows.y - outputs)[:, -1]])
    places = places / (places.std(0) + 1e-100) * places.new_tensor([1, 3])
    means = local_means(torch.column_stack([rows.weights, outputs, rows.y]), places).numpy()
    return HeldOut(means[:, 0] * len(rows) / len(means), *np.hsplit(means[:, 1:], 2))


def _summary(
    data: TrainingData, rows: TrainingRows, learning: Learning, inliers: Array, validation: Validation
) -> TrainingSummary:
    sample, labels, gap = data.sample, data.labels, learning.gap
    columns = data.encoder.profiles(sample.table, sample.where)
    notices = [*data.notices, *copied_label_notices(sample, columns, data.encoder, labels)]
    if not isinstance(labels, NumberLabels):
        return TrainingSummary(rows.shard.total, gap, columns, data.label, None, tuple(notices))

    def residuals(some: Encoded, outputs: Array) -> Array:
        return some.y[:, 0].numpy() - labels.scales.decode(outputs[:, 0], 0)

    seen, is_outlier = rows.sample(_SEEN_ROWS).to("cpu"), inliers < OUTLIER_BELOW
    losses = np.r_[residuals(validation.rows, validation.outputs), residuals(seen, learning.mean(seen.x.numpy()))] ** 2
    if learning.wrong_share:  # they are no part of the tail, and too many to name
        right = np.square(residuals(validation.rows, validation.outputs))[validation.inliers >= OUTLIER_BELOW]
        losses, is_outlier = right, np.zeros_like(is_outlier)
    if len(losses) > 10 / _ONE_ROW_S_SHARE and losses.max() > _ONE_ROW_S_SHARE * losses.sum():
        notices.append(
            f"One training row makes up {losses.max() / losses.sum():.0%} of the squared error on {len(losses):,}. "
            "With such a tail no interval for the expected loss can be relied on, as one new row may outweigh all "
            "others. The prediction intervals do not depend on it."
        )
    totals = np.r_[0.0, np.sort(losses).cumsum()] * _KEPT_LOSSES / len(losses)
    slices = np.diff(np.interp(np.linspace(0, 1, _KEPT_LOSSES + 1), np.linspace(0, 1, len(totals)), totals)).clip(min=0)

    far = rows.own.to("cpu").take(torch.from_numpy(is_outlier))
    assert far.weights is not None
    own = (
        data.table.index.to_numpy()[is_outlier] + 1,
        residuals(far, learning.mean(far.x.numpy())),
        far.weights.numpy() / rows.shard.total,
    )
    outliers = Outliers.of(*map(np.concatenate, zip(*gathered(own), strict=True)))
    gap = gap and TrainingGap(*(loss * labels.unit**2 for loss in astuple(gap)))
    return TrainingSummary(
        rows.shard.total,
        gap,
        columns,
        data.label,
        tuple(slices.tolist()),
        tuple(notices),
        outliers,
        learning.wrong_share,
    )
