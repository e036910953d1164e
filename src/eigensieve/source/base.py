"""The user's own model, the base, as a source model. Its predictions are columns of the table.

It comes without its training rows. So a pool, or else the trusted rows, give the columns' scales and the base's slopes.
The trusted rows alone show how large its errors are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch

from eigensieve.encoding.base_column import BaseColumn
from eigensieve.encoding.baseline import ROUNDING, class_meant
from eigensieve.encoding.dataset import Dataset
from eigensieve.encoding.encoder import Encoder
from eigensieve.encoding.labels import ClassLabels, Labels, NumberLabels, tamed
from eigensieve.encoding.profiles import Profile
from eigensieve.encoding.schema import learn_schema
from eigensieve.encoding.site_and_time import SiteAndTime
from eigensieve.errors import InputError
from eigensieve.reading.cells import Floats, count_spellings
from eigensieve.reading.columns import match_columns
from eigensieve.reading.frames import notices_of, source_of
from eigensieve.reading.spellings import find_spellings, listed
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array, Straightened
from eigensieve.source.linearized import LinearizedMaps, objective_of
from eigensieve.source.model import Fit, HeldOut, Replay, SourceModel, TrainingSummary
from eigensieve.source.preparation import TrustedData, labelled_rows
from eigensieve.source.structure import Structure, raw_maps
from eigensieve.source.training import (
    Validation,
    correction_maps,
    fits_of,
    held_out_means,
    local_means,
    slopes_of,
    stored_modes,
)
from eigensieve.stats.tails import Tail, inlier_probabilities

_WIDTH, _SAMPLE_ROWS, _TYPICAL_FROM = 128, 10_000, 500
_OTHER_SCALE, _SURE = 3.0, 4.0  # a factor on the base; standard errors
_TRUTH_PAIRS = ((False, True), (0, 1), ("no", "yes"))


@dataclass(frozen=True)
class Base:
    """Where its predictions are."""

    columns: Sequence[Any]
    classes: Sequence[Any] = ()  # of each column, if the user said


def base_source(
    base: Base,
    label_type: type[Labels],
    pool: pd.DataFrame | None,
    trusted: Dataset | None,
    seed: int,
    roles: SiteAndTime,
) -> SourceModel:
    """It needs a pool, or trusted rows, or both. `with_errors` completes it."""
    target_format, notices = None, list[str]()
    if trusted is not None:
        trusted, target_format = labelled_rows(trusted, label_type)
    table, where = _stand_in(pool, trusted, notices)
    named = match_columns(list(map(str, table.columns)), list(map(str, base.columns)), where)
    schema = learn_schema(
        table, where, None, notices, {f"base {at}": at for at in named} | roles.positions(table, where)
    )
    target = None if trusted is None or trusted.labels.name is None else str(trusted.labels.name)
    schema, positions = replace(schema, target=target, target_format=target_format), list(map(schema.used.index, named))
    table = schema.read(table, where, "The fit")
    trusted = trusted and replace(trusted, table=schema.read(trusted.table, trusted.where, "The fit"))

    link = "identity" if label_type is NumberLabels else "logit" if len(positions) == 1 else "log"
    columns = [BaseColumn(position, link) for position in positions]  # type: ignore[arg-type]
    predicted = _read(columns, table, where)
    on_trusted = predicted[:0] if trusted is None else _read(columns, trusted.table, trusted.where)
    if label_type is NumberLabels:
        labels, mix, offset = _number(predicted[:, 0], on_trusted[:, 0], trusted, notices)
        label = Profile(target or "the label", "numbers", ())
    else:
        labels, mix, label = _classes(base, predicted, on_trusted, trusted, notices)
        offset, label = np.zeros(labels.outputs), replace(label, name=target or "the label")

    spreads = [NumberLabels.of(column.linked(own)) for column, own in zip(columns, predicted.T, strict=True)]
    least = labels.unit / abs(mix.item()) / 100 if isinstance(labels, NumberLabels) else 1.0
    columns = [
        replace(each, centre=own.centre, scale=max(own.unit, least)) for each, own in zip(columns, spreads, strict=True)
    ]
    encoder = Encoder.learn(
        table, where, notices, roles.columns(table, where, notices) | dict(zip(positions, columns, strict=True))
    )
    if isinstance(labels, NumberLabels):
        mix, offset = mix / labels.unit, (offset - labels.centre) / labels.unit
    places, on_columns = (
        [encoder.layout.index((position, "value")) for position in positions],
        np.zeros((len(mix), encoder.width - encoder.raw)),
    )
    on_columns[:, places] = mix * [column.scale for column in columns]
    intercept = offset + mix @ [column.centre for column in columns]
    mean = Expansion({"base": Straightened(1e7)}, {"base/columns": on_columns[:, None]}, intercept)

    summary = TrainingSummary(0, None, encoder.profiles(table, where), label, None, tuple(notices))
    x = encoder.encode(table.sample(min(len(table), _TYPICAL_FROM), random_state=0), where)
    source = _around(
        mean, x[:, : on_columns.shape[1]], places, seed, schema=schema, encoder=encoder, labels=labels, summary=summary
    )
    maps = raw_maps(encoder, x, source.slopes, seed)
    structure = Structure(maps, {name: Replay() for name in ("sites", "drift") if name in maps})
    return replace(
        source,
        mean=replace(source.mean, maps=source.mean.maps | maps, raw=encoder.raw),
        summary=replace(summary, notices=(*notices, *structure.notices())),
        replays=structure.replays,
    )


def _around(mean: Expansion, x: Array, places: list[int], seed: int, **known: Any) -> SourceModel:
    """With all that a correction uses. The base is in the columns of `x` at these `places`."""
    generator, outputs = torch.Generator().manual_seed(seed), mean(x)
    maps = mean.maps | correction_maps(x.shape[1], known["encoder"].continuous, _WIDTH, generator)
    # A straight line in the other columns may carry over better than the base that it imitates.
    slopes = slopes_of(x * np.isin(np.arange(x.shape[1]), places, invert=True), outputs)
    line = Expansion(
        maps, {"linear/columns": np.pad(slopes, ((0, 0), (1, 0)))[:, None]}, outputs.mean(0) - slopes @ x.mean(0)
    )
    typical = local_means(torch.from_numpy(x), torch.from_numpy(x)).float()
    return SourceModel(
        **known,
        mean=replace(mean, maps=maps),
        alternatives={"line": line},
        slopes=slopes + mean.coefficients["base/columns"][:, 0],
        typical=typical.numpy(),
        modes=stored_modes(None, LinearizedMaps(maps, x.shape[1], 1, typical.device), typical),
        fits=(Fit(1.0, (), 1.0),),
        held_out=HeldOut(np.zeros(0), np.zeros((0, 1)), np.zeros((0, 1))),
    )


def with_errors(source: SourceModel, trusted: TrustedData) -> SourceModel:
    """The base never saw the trusted rows, so they stand in for the held-out rows of a training."""
    if isinstance(source.labels, ClassLabels):
        _check_classes(source.labels, trusted.dataset)
    rows, inliers = trusted.rows, np.ones(len(trusted.rows))
    rows, outputs, losses = replace(rows, weights=torch.from_numpy(inliers)), source.mean(rows.x.numpy()), None
    if isinstance(source.labels, NumberLabels):
        labels = rows.y[:, 0].numpy()
        outputs = outputs + np.median(labels - outputs[:, 0]) * (len(labels) > 1)
        residuals = labels - outputs[:, 0]
        inliers = inlier_probabilities([Tail.of(residuals, labels).log_odds(residuals)])
        losses = tuple(np.sort(np.square(residuals)).tolist())
    validation = Validation(rows, inliers, outputs, source.mean)
    fits = tuple(fits_of(validation, objective_of(source.labels)))
    return replace(
        source, fits=fits, held_out=held_out_means(validation, fits), summary=replace(source.summary, losses=losses)
    )


def _stand_in(pool: pd.DataFrame | None, trusted: Dataset | None, notices: list[str]) -> tuple[pd.DataFrame, str]:
    """The larger of the two tables, with the columns of the trusted rows."""
    if pool is None or (trusted is not None and len(pool) < len(trusted)):
        assert trusted is not None
        return trusted.table, trusted.where
    where = source_of(pool, "X_pool")
    notices += notices_of(pool)
    if trusted is not None:
        pool = pool.iloc[:, match_columns(list(map(str, pool.columns)), list(map(str, trusted.table.columns)), where)]
    return pool.sample(min(len(pool), _SAMPLE_ROWS), random_state=0).sort_index(), where


def _read(columns: Sequence[BaseColumn], table: pd.DataFrame, where: str) -> Floats:
    predicted = np.column_stack([column.read(table.iloc[:, column.position], where) for column in columns])
    if len(columns) > 1 and (wrong := np.abs(predicted.sum(1) - 1) > ROUNDING).any():
        raise InputError(
            f"{where}, row {table.index[wrong.argmax()] + 1}: the base's probabilities sum to "
            f"{predicted[wrong.argmax()].sum():.3g}, not 1 ({wrong.sum()} such). Name a column for every class."
        )
    return predicted


def _number(
    predicted: Floats, on_trusted: Floats, trusted: Dataset | None, notices: list[str]
) -> tuple[Labels, Floats, Floats]:
    """The labels' encoding, and the factor and the offset that take the base into their units."""
    values, factor, offset = np.zeros(0) if trusted is None else NumberLabels(0, 1).cells(trusted), 1.0, 0.0
    if len(values) > 2 and np.ptp(on_trusted) and np.ptp(values):
        line = scipy.stats.linregress(on_trusted, tamed(values))
        if (
            abs(line.slope - 1) > _SURE * line.stderr
            and line.slope
            and not 1 / _OTHER_SCALE < line.slope < _OTHER_SCALE
        ):
            factor, offset = line.slope, line.intercept
            notices.append(
                f"The base is on another scale than the labels, so it was multiplied by {factor:.3g} and moved to "
                "their level. If that is not meant, give both in one unit."
            )
    return NumberLabels.of(np.r_[values, factor * predicted + offset]), np.array([[factor]]), np.array([offset])


def _classes(
    base: Base, predicted: Floats, on_trusted: Floats, trusted: Dataset | None, notices: list[str]
) -> tuple[Labels, Floats, Profile]:
    """The labels' encoding, the matrix from the base's logits to theirs, and their counts as the base expects them."""
    if predicted.shape[1] > 1:
        labels = _labels_of(base.classes, trusted)
        if labels.outputs < len(base.classes):
            raise InputError(
                f"The base names a class twice, among {listed(list(map(str, base.classes)))}. Name each once."
            )
        mix = labels.encode(Dataset("The base", pd.DataFrame(), pd.Series(list(base.classes)))).T
        counts, mix = mix @ predicted.sum(0), mix - mix.mean(0)
    else:
        labels, meant = _two_classes(base, on_trusted[:, 0], trusted, notices)
        is_meant = np.arange(2) == meant
        mix, counts = is_meant[:, None] - 0.5, np.where(is_meant, predicted.sum(), (1 - predicted).sum())
    whole = [int(each) + 1 for each in counts]
    return labels.with_positive(whole), mix, Profile("", "text", tuple(labels.names), (0, *whole))


def _two_classes(
    base: Base, probabilities: Floats, trusted: Dataset | None, notices: list[str]
) -> tuple[ClassLabels, int]:
    """With the place of the one whose probability the base gives."""
    if trusted is None:
        return ClassLabels.of(np.array([0, 1])), 1
    labels = _labels_of([*trusted.labels, *base.classes], None)
    if labels.outputs == 1:
        pairs = (pair for pair in _TRUTH_PAIRS if labels.values[0] in pair and type(labels.values[0]) is type(pair[0]))
        labels = _labels_of(next(pairs, labels.values), None)
    if labels.outputs != 2:
        raise InputError(
            f"The base is one column, which is for two classes, and {trusted.where} has {labels.outputs}: "
            f"{listed(labels.names)}. Name a column of probabilities for each class."
        )
    if base.classes:
        return labels, int(labels.cells(replace(trusted, labels=pd.Series(list(base.classes))))[0])
    return labels, class_meant(probabilities, trusted, labels, "The base", notices)


def _labels_of(classes: Sequence[Any], trusted: Dataset | None) -> ClassLabels:
    labels = ClassLabels.learn(Dataset("The base", pd.DataFrame(), pd.Series(list(classes))), [], "linear")
    if trusted is not None:
        ClassLabels.learn(trusted, [], "linear")  # it refuses labels that are no classes at all
        _check_classes(labels, trusted)
    return labels


def _check_classes(labels: ClassLabels, trusted: Dataset) -> None:
    texts = [text for text in count_spellings(trusted.labels) if text]
    if unknown := [text for text, place in zip(texts, find_spellings(texts, labels.names), strict=True) if place < 0]:
        raise InputError(
            f"{trusted.where} has classes that the base does not know: {listed(unknown)}. Its classes are "
            f"{listed(labels.names)}. Write the labels as the base names them."
        )
