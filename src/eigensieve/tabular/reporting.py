"""Gathering a fit's report."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import numpy as np
from scipy import stats
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.parallel.group import gathered
from eigensieve.posterior.intervals import Estimate, expected_loss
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


def build_report(data: Prepared[Any], fitted: Fitted) -> Report:
    labels: NumberLabels | ClassLabels = data.labels
    trusted = data.sets[1] if data.trusted is not None else None
    groups = None if data.trusted is None or data.trusted.groups is None else data.trusted.groups.numpy()

    def scored(outputs: Tensor) -> Scored:
        predicted, targets = labels.objective.predict(outputs).numpy(), fitted.scored.y.numpy()
        if isinstance(labels, NumberLabels):
            predicted, targets = (each * labels.unit + labels.centre for each in (predicted, targets))
        return Scored(
            predicted, targets, groups, None if fitted.scored.weights is None else fitted.scored.weights.numpy()
        )

    def expected(rows: Scored) -> Estimate:
        return expected_loss(labels.objective, rows.predicted, rows.targets, rows.groups, rows.weights)

    own, update = scored(fitted.left_out), fitted.comparison
    classes = labels.names if isinstance(labels, ClassLabels) else None
    others = {} if update is None else {name: scored(outputs) for name, outputs in update.alternatives.items()}
    label_shift, column_shifts = (None, ()) if trusted is None else _shifts(data)
    return Report(
        expected_loss=expected(own),
        metric=labels.metric,
        target=data.schema.target,
        scored_on="training" if trusted is None else "trusted",
        scored_rows=len(fitted.scored.y),
        training_rows=fitted.training_rows,
        trusted_rows=0 if trusted is None else len(trusted),
        trusted_groups=None if groups is None else len(np.unique(groups)),
        accuracy=None if classes is None else checks.accuracy(own),
        commonest_class_share=None if classes is None else float((own.shares @ own.targets).max()),
        constant_loss=checks.constant_loss(own),
        alternatives={
            name: Alternative(expected(rows), checks.excess_loss(rows, own)) for name, rows in others.items()
        },
        label_shift=label_shift,
        column_shifts=column_shifts,
        spectrum=None
        if update is None
        else ModeGains(_rounded(update.eigenvalues), _rounded(update.gains), update.scale),
        training_gap=TrainingGap(*(loss * labels.unit**2 for loss in astuple(fitted.gap))),
        calibration=checks.calibration(own, classes is not None),
        residuals=checks.residual_histogram(own) if classes is None else None,
        suspects=() if trusted is None else checks.suspects(own, trusted.table.index.to_numpy() + 1, classes),
        notices=tuple(dict.fromkeys(_notices(data, own))),
    )


def residual_sizes(fitted: Fitted, labels: NumberLabels | ClassLabels) -> Floats:
    """Sorted and unsigned, so that they say nothing about any one row."""
    squares = labels.objective.squared_errors(fitted.left_out, fitted.scored.y).numpy()
    if len(squares) < _FEW_SCORED_ROWS:  # so few may all be lucky, so the training error counts as three more
        squares = squares + max(fitted.training_error - squares.mean(), 0) * 3 / (len(squares) + 3)
    return np.sort(np.sqrt(squares)) * labels.unit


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
