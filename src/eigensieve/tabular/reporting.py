"""Gathering a fit's report."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eigensieve.parallel.group import gathered
from eigensieve.posterior.beliefs import DISCOUNTED_BELOW
from eigensieve.posterior.intervals import Estimate
from eigensieve.posterior.pairs import WithoutPairs
from eigensieve.reading.cells import Floats
from eigensieve.report import checks, metrics, words
from eigensieve.report.checks import Scored
from eigensieve.report.record import Alternative, ColumnShift, ModeGains, TrainingGap
from eigensieve.report.report import Report
from eigensieve.report.shifts import compare, rank_shifts
from eigensieve.tabular.background import Background
from eigensieve.tabular.comparison import compare as compare_fits
from eigensieve.tabular.comparison import training_gap
from eigensieve.tabular.fitting import Fitted
from eigensieve.tabular.importance import Predict, importances
from eigensieve.tabular.inputs import Examples
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.later import Later
from eigensieve.tabular.leaks import copied_label_notices
from eigensieve.tabular.outliers import Outliers
from eigensieve.tabular.preparation import Prepared, Site
from eigensieve.tabular.profiles import cells_for, label_cells, profile_columns
from eigensieve.tabular.scoring import Scorer
from eigensieve.tabular.training import TrainedOnRows

_FEW_SCORED_ROWS = 10
_ONE_ROW_S_SHARE = 0.3  # of all training losses: past it, not even they show where the tail ends
_TOO_FAR = "for lying too far from what the other rows imply."


def describe_training(data: Prepared[Any], trained: TrainedOnRows, fitted: Fitted) -> Background:
    losses, fit = None, trained.fits[fitted.updated.lead]
    if (scales := fitted.updated.scales) is not None:
        outputs, labels = (
            torch.cat([fit.left_out, fit.at(trained.seen.x)]),
            torch.cat([trained.held_out.y, trained.seen.y]),
        )
        losses = (labels[:, 0] - scales.decode(outputs[:, 0], fitted.updated.lead)).square().cpu().numpy()
    columns = profile_columns(data.training.table, data.training.where, data.encoding)
    notices = (
        *data.notices,
        *copied_label_notices(data.training, columns, data.encoding, data.labels),
        *_tail_notices(losses),
    )
    own = (data.row_numbers[(trained.chances < DISCOUNTED_BELOW).cpu().numpy()], *trained.outliers.numpy())
    outliers = Outliers.of(*map(np.concatenate, zip(*gathered(own), strict=True)))
    unit = data.labels.unit**2
    gap = Later(lambda: TrainingGap(*(loss * unit for loss in astuple(training_gap(trained.fits[0], trained.seen)))))
    return Background(trained.rows, gap, columns, data.label, losses, notices, outliers)


def _outlier_notices(outliers: Outliers, labels: NumberLabels | ClassLabels, fitted: Fitted) -> Iterator[str]:
    rows = words.row_list(list(outliers.rows))
    if fitted.updated.scales is not None and (added := fitted.updated.scales.outliers * labels.unit):
        yield (
            f"Both tables have labels that lie far from what the other rows imply, as in training {rows}. So they were "
            f"taken as real, and move every prediction by {added:+.3g}. If they are typos, correct them."
        )
    elif outliers.rows:
        yield (
            f"The fit discounted training {rows}, {_TOO_FAR} The upper end of the expected loss allows for such rows. "
            "They count in the predictions once trusted rows show the like."
        )


def _tail_notices(losses: Floats | None) -> Iterator[str]:
    if losses is not None and len(losses) > 10 / _ONE_ROW_S_SHARE and losses.max() > _ONE_ROW_S_SHARE * losses.sum():
        yield (
            f"One training row makes up {losses.max() / losses.sum():.0%} of the squared error on {len(losses):,}. "
            "With such a tail no interval for the expected loss can be relied on, as one new row may outweigh all "
            "others. The prediction intervals do not depend on it."
        )


def left_out_rows(labels: NumberLabels | ClassLabels, fitted: Fitted, predicted: Tensor | None = None) -> Scored:
    """The scored rows, with the fit's predictions or with others like them. Discounted rows have a weight of 0."""
    rows, predicted = fitted.updated.scored.to("cpu"), fitted.updated.predicted if predicted is None else predicted
    groups, chances = None if rows.groups is None else rows.groups.numpy(), fitted.updated.chances.cpu().numpy()
    weights = np.where(chances < DISCOUNTED_BELOW, 0, 1.0 if rows.weights is None else rows.weights.numpy())
    if isinstance(labels, NumberLabels):
        return Scored(labels.decode(predicted), labels.decode(rows.y[:, :1]), groups, weights)
    return Scored(predicted.cpu().numpy(), rows.y.numpy(), groups, weights)


def build_report(site: Site[Any], background: Background, fitted: Fitted) -> Report:
    labels, trusted, update = site.labels, site.examples, compare_fits(fitted)
    scorer, rows = Scorer(labels, background.losses), left_out_rows(labels, fitted)
    own, classes = rows.counted, labels.names if isinstance(labels, ClassLabels) else None
    alternatives, baseline_metrics = {}, dict[str, Estimate]()
    if site.baseline is not None:
        alternatives["baseline"], baseline_metrics = scorer.beside(site.baseline, rows)
    for name, predicted in ({} if update is None else update.alternatives).items():
        other = left_out_rows(labels, fitted, predicted)
        alternatives[name] = Alternative(scorer.loss(other), checks.excess_loss(other, rows))
    numbers = np.zeros(0, dtype=int) if trusted is None else trusted.table.index.to_numpy() + 1
    discounted = (fitted.updated.chances < DISCOUNTED_BELOW).cpu().numpy()[: len(numbers)]
    label_shift, column_shifts = (None, ()) if trusted is None else _shifts(site, trusted, background)
    measured, groups = scorer.metrics(rows), None if rows.groups is None else rows.sample.groups
    notices = [*background.notices, *site.notices, *_scored_row_notices(rows, numbers[discounted].tolist())]
    notices += _outlier_notices(background.outliers, labels, fitted)
    return Report(
        expected_loss=scorer.loss(rows),
        metric=labels.metric,
        target=site.schema.target,
        scored_on="training" if trusted is None else "trusted",
        scored_rows=len(rows.targets),
        training_rows=background.rows,
        trusted_rows=len(numbers),
        trusted_groups=groups,
        accuracy=measured.get("accuracy"),
        commonest_class_share=None if classes is None else float((own.shares @ own.targets).max()),
        constant_loss=checks.constant_loss(own),
        alternatives=alternatives,
        label_shift=label_shift,
        column_shifts=column_shifts,
        spectrum=None
        if update is None
        else ModeGains(_rounded(update.eigenvalues), _rounded(update.gains), update.scale),
        training_gap=background.gap(),
        calibration=checks.calibration(own, classes is not None),
        residuals=checks.residual_histogram(own) if classes is None else None,
        suspects=checks.suspects(rows, numbers, classes, discounted),
        notices=tuple(dict.fromkeys(notices)),
        metrics=measured,
        baseline_metrics=baseline_metrics,
        positive_class=None if classes is None else labels.positive_name,
        importances=_importances(site, background, fitted),
        rows_to_halve=None if trusted is None else metrics.rows_to_halve(rows, scorer.loss),
    )


def _importances(site: Site[Any], background: Background, fitted: Fitted) -> dict[str, Estimate]:
    """On the leading scale. Without a posterior to take labels out of, they are those of a fit that never saw them."""
    updated, fit = fitted.updated, fitted.trained.fits[fitted.updated.lead]
    usual = (updated.chances >= DISCOUNTED_BELOW).nonzero()[:, 0]

    def without(pairs: Tensor) -> Predict:
        if not updated.posteriors:
            return lambda x, _: fitted.decoded(fit.network.outputs(x) if site.trusted is None else fit.at(x))
        posterior = WithoutPairs(updated.posteriors[updated.lead], usual[pairs])
        return lambda x, pair: fitted.decoded(posterior.outputs(x, pair))

    found = importances(updated.scored.take(usual), site.encoding.sources, without, site.labels.unit)
    positions = [each.position for each in site.encoding.numbers] + [each.position for each in site.encoding.categories]
    names = {position: profile.name for position, profile in zip(positions, background.columns, strict=True)}
    return {names[position]: estimate for position, estimate in found.items()}


def _scored_row_notices(rows: Scored, discounted: list[int]) -> Iterator[str]:
    if (count := rows.sample.groups) < _FEW_SCORED_ROWS:
        unit = "row" if rows.groups is None else "group"
        yield f"The expected loss rests on only {words.count(count, unit)}: go by its interval."
    if discounted:
        yield (
            f"The fit discounted trusted {words.row_list(discounted)}, {_TOO_FAR} The expected loss leaves such rows "
            "out, and the upper end of its interval counts them in full. Correct any typo."
        )


def _shifts(site: Site[Any], trusted: Examples, training: Background) -> tuple[ColumnShift, tuple[ColumnShift, ...]]:
    cells = cells_for(training.columns, trusted.table, trusted.where, site.encoding)
    columns = [
        compare(profile, profile.counting(each), trusted.independent)
        for profile, each in zip(training.columns, cells, strict=True)
    ]
    label = training.label
    if isinstance(site.labels, ClassLabels):  # an update may have added some
        counts = dict(zip(label.marks, label.counts[1:], strict=True))
        names = tuple(site.labels.names)
        label = replace(label, marks=names, counts=(0, *(counts.get(name, 0) for name in names)))
    shift = rank_shifts([compare(label, label.counting(label_cells(trusted, site.labels)), trusted.independent)])[0]
    positive = site.labels.positive_name if isinstance(site.labels, ClassLabels) else None
    if positive not in (None, shift.level) and shift.training is not None and shift.trusted is not None:
        shift = replace(shift, level=positive, training=1 - shift.training, trusted=1 - shift.trusted)
    return shift, rank_shifts(columns)


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values.tolist())
