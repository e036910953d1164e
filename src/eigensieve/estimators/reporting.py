"""Gathering a fit's report."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import numpy as np
from torch import Tensor

from eigensieve.estimators.copies import copy_notices
from eigensieve.estimators.labels import ClassLabels, NumberLabels
from eigensieve.estimators.predictor import FEW_SCORED_ROWS
from eigensieve.estimators.preparation import Prepared
from eigensieve.report import checks, words
from eigensieve.report.checks import Scored
from eigensieve.report.record import Alternative, ColumnShift, ModeGains, Report
from eigensieve.report.shifts import Tested, compare_categories, compare_numbers, rank_shifts
from eigensieve.sieve.fitting import Fitted
from eigensieve.sieve.training_gap import TrainingGap
from eigensieve.tables.cells import as_numbers


def build_report(data: Prepared[Any], fitted: Fitted) -> Report:
    labels: NumberLabels | ClassLabels = data.labels
    trusted = data.sets[1] if data.trusted is not None else None
    groups = None if data.trusted is None or data.trusted.groups is None else data.trusted.groups.numpy()

    def scored(outputs: Tensor) -> Scored:
        predicted, targets = labels.likelihood.predict(outputs).numpy(), fitted.targets.numpy()
        if isinstance(labels, NumberLabels):
            predicted, targets = (each * labels.unit + labels.centre for each in (predicted, targets))
        return Scored(predicted, targets, groups, None if fitted.weights is None else fitted.weights.numpy())

    own, update = scored(fitted.left_out), fitted.comparison
    classes = labels.names if isinstance(labels, ClassLabels) else None
    others = {} if update is None else {name: scored(outputs) for name, outputs in update.alternatives.items()}
    label_shift, column_shifts = (None, ()) if trusted is None else _shifts(data)
    return Report(
        expected_loss=labels.expected_loss(own),
        metric=labels.metric,
        target=data.schema.target,
        scored_on="training" if trusted is None else "trusted",
        scored_rows=len(fitted.targets),
        training_rows=fitted.training_rows,
        trusted_rows=0 if trusted is None else len(trusted),
        trusted_groups=None if groups is None else len(np.unique(groups)),
        accuracy=None if classes is None else checks.accuracy(own),
        commonest_class_share=None if classes is None else float((own.shares @ own.targets).max()),
        constant_loss=checks.constant_loss(own),
        alternatives={
            name: Alternative(labels.expected_loss(rows), checks.excess_loss(rows, own))
            for name, rows in others.items()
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


def _notices(data: Prepared[Any], own: Scored) -> Iterator[str]:
    """The gravest first."""
    if data.trusted is not None:
        yield from copy_notices(data.train, data.trusted)
    count, unit = (len(own.targets), "row") if own.groups is None else (len(np.unique(own.groups)), "group")
    if count < FEW_SCORED_ROWS:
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
