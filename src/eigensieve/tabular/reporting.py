"""Gathering a fit's report."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import numpy as np
from scipy import stats
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.parallel.group import gathered, processes
from eigensieve.posterior.beliefs import DISCOUNTED_BELOW
from eigensieve.posterior.intervals import Codes, Estimate, allowing_for_tails, expected_loss
from eigensieve.reading.cells import Floats, as_numbers
from eigensieve.report import checks, words
from eigensieve.report.checks import Scored
from eigensieve.report.record import Alternative, ColumnShift, ModeGains, TrainingGap
from eigensieve.report.report import Report
from eigensieve.report.shifts import Tested, compare_categories, compare_numbers, rank_shifts
from eigensieve.tabular.fitting import Fitted
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.preparation import Prepared

_FEW_SCORED_ROWS = 10
_BY_CHANCE = 1e-3
_ONE_ROW_S_SHARE = 0.3  # of all training losses: past it, not even they show where the tail ends


def build_report(data: Prepared[Any], fitted: Fitted) -> Report:
    labels: NumberLabels | ClassLabels = data.labels
    trusted = None if data.trusted is None else data.sets[1]
    rows, update = fitted.updated.scored.to("cpu"), fitted.comparison
    groups, chances = None if rows.groups is None else rows.groups.numpy(), fitted.updated.chances.cpu().numpy()
    discounted = chances < DISCOUNTED_BELOW
    weights = np.where(discounted, 0, 1.0 if rows.weights is None else rows.weights.numpy())
    training_losses = None if fitted.training_residuals is None else fitted.training_residuals.square().cpu().numpy()

    def scored(predicted: Tensor) -> Scored:
        if isinstance(labels, NumberLabels):
            return Scored(labels.decode(predicted), labels.decode(rows.y[:, :1]), groups, weights)
        return Scored(predicted.cpu().numpy(), rows.y.numpy(), groups, weights)

    def expected(all_rows: Scored) -> Estimate:
        counted = all_rows.take(np.flatnonzero(weights))
        estimate = expected_loss(labels.objective, counted.predicted, counted.targets, counted.groups, counted.weights)
        return estimate if training_losses is None else allowing_for_tails(estimate, all_rows.losses, training_losses)

    all_rows = scored(fitted.updated.predicted)
    own, classes = all_rows.take(np.flatnonzero(weights)), labels.names if isinstance(labels, ClassLabels) else None
    others = {} if update is None else {name: scored(outputs) for name, outputs in update.alternatives.items()}
    numbers = np.zeros(0, dtype=int) if trusted is None else trusted.table.index.to_numpy() + 1
    notices = _wild_label_notices(data, fitted, numbers[discounted[: len(numbers)]], training_losses)
    label_shift, column_shifts = (None, ()) if trusted is None else _shifts(data)
    return Report(
        expected_loss=expected(all_rows),
        metric=labels.metric,
        target=data.schema.target,
        scored_on="training" if trusted is None else "trusted",
        scored_rows=len(rows),
        training_rows=fitted.trained.fits[0].rows,
        trusted_rows=0 if trusted is None else len(trusted),
        trusted_groups=None if groups is None else len(np.unique(groups)),
        accuracy=None if classes is None else checks.accuracy(own),
        commonest_class_share=None if classes is None else float((own.shares @ own.targets).max()),
        constant_loss=checks.constant_loss(own),
        alternatives={
            name: Alternative(expected(other), checks.excess_loss(other.take(np.flatnonzero(weights)), own))
            for name, other in others.items()
        },
        label_shift=label_shift,
        column_shifts=column_shifts,
        spectrum=None
        if update is None
        else ModeGains(_rounded(update.eigenvalues), _rounded(update.gains), update.scale),
        training_gap=TrainingGap(*(loss * labels.unit**2 for loss in astuple(fitted.gap))),
        calibration=checks.calibration(own, classes is not None),
        residuals=checks.residual_histogram(own) if classes is None else None,
        suspects=() if trusted is None else checks.suspects(all_rows, numbers, classes, discounted),
        notices=tuple(dict.fromkeys([*_notices(data, all_rows), *notices])),
    )


def _wild_label_notices(data: Prepared[Any], fitted: Fitted, trusted: Codes, losses: Floats | None) -> Iterator[str]:
    """`trusted` are the numbers of the discounted trusted rows, and `losses` those of some training rows."""
    why = "for lying too far from what the other rows imply."
    counted = "The expected loss leaves such rows out, and the upper end of its interval counts them in full."
    if len(trusted):
        yield f"The fit discounted trusted {words.row_list(trusted.tolist())}, {why} {counted} Correct any typo."
    own = data.row_numbers[(fitted.trained.chances < DISCOUNTED_BELOW).cpu().numpy()]
    if training := [row for share in gathered(own.tolist()) for row in share]:
        rows = words.row_list(training) + ("" if processes() == 1 else " of the processes' shares")
        allowed = counted if data.trusted is None else "The upper end of the expected loss allows for such rows."
        yield f"The fit discounted training {rows}, {why} {allowed}"
    if losses is not None and len(losses) > 10 / _ONE_ROW_S_SHARE and losses.max() > _ONE_ROW_S_SHARE * losses.sum():
        yield (
            f"One training row makes up {losses.max() / losses.sum():.0%} of the squared error on {len(losses):,}. "
            "With such a tail no interval for the expected loss can be relied on, as one new row may outweigh all "
            "others. The prediction intervals do not depend on it."
        )


def _notices(data: Prepared[Any], own: Scored) -> Iterator[str]:
    """The gravest first."""
    if data.trusted is not None:
        yield from _copy_notices(data.train, data.trusted)
    count, unit = (len(own.targets), "row") if own.groups is None else (len(np.unique(own.groups)), "group")
    if count < _FEW_SCORED_ROWS:
        yield f"The expected loss rests on only {words.count(count, unit)}: go by its interval."
    yield from data.notices


def _shifts(data: Prepared[Any]) -> tuple[ColumnShift, tuple[ColumnShift, ...]]:
    sets, (train, trusted) = data.sets, data.sets
    independent = 1.0 if trusted.groups is None else len(np.unique(trusted.groups)) / len(trusted)

    def name(position: int) -> str:
        given = train.table.columns[position]
        return given if isinstance(given, str) else f"column {given}"

    comparisons: list[Tested] = []
    for number in data.encoding.numbers:
        before, after = (number.read(each.table.iloc[:, number.position], each.where) for each in sets)
        comparisons.append(compare_numbers(name(number.position), before, after, independent, dates=number.dates))
    for category in data.encoding.categories:
        codes = [category.read(each.table.iloc[:, category.position]) for each in sets]
        comparisons.append(
            compare_categories(name(category.position), codes[0], codes[1], category.levels, independent)
        )

    target = data.schema.target or "the label"
    if isinstance(data.labels, ClassLabels):
        codes = [data.labels.encode(each).argmax(axis=1) for each in sets]
        label = compare_categories(target, codes[0], codes[1], data.labels.names, independent)
    else:
        before, after = (as_numbers(each.labels, each.where) for each in sets)
        label = compare_numbers(target, before, after, independent, dates=False)
    return rank_shifts([label])[0], rank_shifts(comparisons)


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values.tolist())


def _copy_notices(train: Encoded, trusted: Encoded) -> list[str]:
    """Of trusted rows that are no new evidence. Coarse tables repeat rows by chance, as the training rows show."""
    known, keys = Counter(_keys(train)), _keys(trusted)
    own = (sum(count for count in known.values() if count > 1), len(train), [key in known for key in keys])
    repeated, rows, found = zip(*gathered(own), strict=True)
    chance, copies = sum(repeated) / sum(rows), sum(map(any, zip(*found, strict=True)))
    notices = []
    if _too_many(copies, len(keys), chance):
        notices.append(
            f"{copies:,} of the {len(keys):,} trusted rows are copies of training rows, label and all. The model has "
            "seen their answers, so the expected loss will flatter it. Remove them from the training rows."
        )
    if trusted.groups is None and _too_many(repeats := len(keys) - len(set(keys)), len(keys), chance):
        notices.append(
            f"{repeats:,} of the {len(keys):,} trusted rows repeat another trusted row, so the expected loss will "
            "flatter the model. Remove the repeats, or put them in one group with --group (trusted_groups)."
        )
    return notices


def _keys(rows: Encoded) -> list[int]:
    return [hash(x.tobytes() + y.tobytes()) for x, y in zip(rows.x.numpy(), rows.y.numpy(), strict=True)]


def _too_many(found: int, rows: int, chance: float) -> bool:
    return found > 0 and bool(stats.binom.sf(found - 1, rows, chance) < _BY_CHANCE)
