"""Gathering a correction's report."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from eigensieve.encoding.baseline import Baseline
from eigensieve.encoding.labels import ClassLabels, NumberLabels
from eigensieve.kernel.defaults import own_defaults
from eigensieve.parallel.group import alone
from eigensieve.phrases import count, row_list
from eigensieve.reading.cells import Floats
from eigensieve.report import checks, metrics
from eigensieve.report.checks import Scored
from eigensieve.report.comparison import compare_fits, corrected_baseline
from eigensieve.report.forecasts import Forecasts
from eigensieve.report.importance import Predict, importances
from eigensieve.report.record import Alternative, ColumnShift, Confusion, ModeGains, WrongLabels
from eigensieve.report.report import Report
from eigensieve.report.scoring import Scorer
from eigensieve.report.shifts import compare, rank_shifts
from eigensieve.serving.flips import unflipped
from eigensieve.shift.correction import Correction, counted_weights
from eigensieve.shift.pairs import WithoutPairs
from eigensieve.source.model import TrainingSummary
from eigensieve.source.preparation import TrustedData
from eigensieve.stats.intervals import Estimate
from eigensieve.stats.tails import OUTLIER_BELOW

_FEW_SCORED_ROWS = 10
_FEW_WRONG, _MOST_CONFUSIONS = 0.03, 10
_TOO_FAR = "for lying too far from what the other rows imply."


@own_defaults()
@alone()
def build_report(correction: Correction, threshold: float | None) -> Report:
    """One process may ask for it without the others."""
    labels, trusted, training = correction.predictor.labels, correction.trusted, correction.source.summary
    scorer = Scorer(labels, None if training.losses is None else np.array(training.losses), threshold)
    rows, comparison = _scored(correction, correction.expected), compare_fits(correction)
    own, classes = rows.counted, labels.names if isinstance(labels, ClassLabels) else None
    alternatives, baseline_metrics, spectrum = {}, dict[str, Estimate](), None
    if (baseline := _baseline(correction)) is not None:
        alternatives["baseline"], baseline_metrics = scorer.beside(baseline, rows)
    if trusted is not None and trusted.baseline is not None and not trusted.baseline.answers_only:
        corrected = replace(rows, predicted=corrected_baseline(trusted, trusted.baseline))
        alternatives["corrected"] = Alternative(scorer.loss(corrected), checks.excess_loss(corrected, rows))
    if comparison is not None:
        spectrum = ModeGains(_rounded(comparison.eigenvalues), _rounded(comparison.gains), comparison.scale)
        for name, expected in comparison.alternatives.items():
            other = _scored(correction, expected)
            alternatives[name] = Alternative(scorer.loss(other), checks.excess_loss(other, rows))
    numbers = np.zeros(0, dtype=int) if trusted is None else trusted.dataset.table.index.to_numpy() + 1
    discounted = (correction.inliers < OUTLIER_BELOW)[: len(numbers)]
    label_shift, column_shifts = (None, ()) if comparison is None or trusted is None else _shifts(trusted, training)
    measured, positive = scorer.metrics(rows), labels.positive if isinstance(labels, ClassLabels) else None
    notices = [*training.notices, *(trusted.notices if trusted else ())]
    notices += [*_scored_row_notices(rows, numbers[discounted].tolist()), *_outlier_notices(correction)]
    forecasts = Forecasts(correction, expected_loss := scorer.loss(rows))
    return Report(
        expected_loss=expected_loss,
        metric=labels.metric,
        target=correction.source.schema.target,
        scored_on="training" if trusted is None else "trusted",
        scored_rows=len(rows.targets),
        training_rows=training.rows,
        trusted_rows=len(numbers),
        trusted_groups=None if rows.groups is None else rows.sample.groups,
        accuracy=measured.get("accuracy"),
        commonest_class_share=None if classes is None else float((own.shares @ own.targets).max()),
        constant_loss=checks.constant_loss(own),
        alternatives=alternatives,
        label_shift=label_shift,
        column_shifts=column_shifts,
        spectrum=spectrum,
        training_gap=training.gap,
        calibration=checks.calibration(own, classes is not None),
        residuals=checks.residual_histogram(own) if classes is None else None,
        suspects=checks.suspects(rows, numbers, classes, discounted),
        notices=tuple(dict.fromkeys(notices)),
        metrics=measured,
        baseline_metrics=baseline_metrics,
        positive_class=labels.positive_name if isinstance(labels, ClassLabels) else None,
        importances=_importances(correction),
        rows_to_halve=None if trusted is None else metrics.rows_to_halve(rows, scorer.loss),
        threshold=None if threshold is None else float(threshold),
        thresholds=() if positive is None else metrics.thresholds(own, positive, threshold),
        sites=forecasts.by_site(),
        new_site=forecasts.by_labels(),
        ahead=forecasts.ahead(),
        time_unit=forecasts.time_unit(),
        wrong_labels=_wrong_labels(correction),
    )


def _wrong_labels(correction: Correction) -> WrongLabels | None:
    source, flips = correction.source, correction.flips
    if flips is None or not isinstance(source.labels, ClassLabels):
        if source.is_given or source.sketch is None:
            return None
        return WrongLabels("found" if source.summary.wrong_share else "not found", source.summary.wrong_share)
    counts, names = np.array(source.summary.label.counts[1:]), source.labels.names
    mistaken = flips.matrix * (1 - np.eye(len(names)))
    rows = unflipped(counts[None] / counts.sum(), flips.matrix).T * mistaken
    if rows.sum() < _FEW_WRONG or not flips.are_clear:
        is_open = rows.sum() >= _FEW_WRONG and flips.probability > _FEW_WRONG
        return WrongLabels("cannot tell", float(rows.sum())) if is_open else WrongLabels("not found", 0.0)
    pairs = zip(*np.unravel_index(np.argsort(-rows, axis=None)[:_MOST_CONFUSIONS], rows.shape), strict=True)
    found = (Confusion(names[a], names[b], float(mistaken[a, b])) for a, b in pairs if mistaken[a, b] >= _FEW_WRONG)
    return WrongLabels("found", float(rows.sum()), tuple(found))


def _baseline(correction: Correction) -> Baseline | None:
    """The one that was given, or else a corrected model's base."""
    trusted, source = correction.trusted, correction.source
    if trusted is None or trusted.baseline is not None or not source.is_given:
        return None if trusted is None else trusted.baseline
    return Baseline(source.labels.decode(source.labels.expected(source.mean(trusted.rows.x.numpy()))))


def _scored(correction: Correction, expected: Floats) -> Scored:
    """The scored rows with these left-out predictions. Discounted rows have a weight of 0."""
    rows, labels = correction.scored, correction.predictor.labels
    weights = counted_weights(rows, correction.inliers)
    targets, groups = rows.y.numpy()[:, : expected.shape[1]], None if rows.groups is None else rows.groups.numpy()
    return Scored(labels.decode(expected), labels.decode(targets), groups, weights)


def _importances(correction: Correction) -> dict[str, Estimate]:
    """On the leading scale. Without a posterior to take labels out of, they are those of a model that saw none."""
    predictor, kept = correction.predictor, np.flatnonzero(correction.inliers >= OUTLIER_BELOW)

    def without(pairs: Tensor) -> Predict:
        if not correction.posteriors:
            return lambda x, _: predictor.labels.expected(correction.unseen(x.numpy()))
        device = correction.fits[0].model.device
        posterior = WithoutPairs(correction.posteriors[correction.leading], pairs.new_tensor(kept)[pairs].to(device))
        return lambda x, pair: correction.expected_from(posterior.outputs(x.to(device), pair.to(device)))

    profiles = zip(predictor.encoder.columns, correction.source.summary.columns, strict=True)
    names = [name for _, name in sorted((column.position, profile.name) for column, profile in profiles)]
    return importances(correction.scored.take(correction.scored.x.new_tensor(kept).long()), predictor, names, without)


def _scored_row_notices(rows: Scored, discounted: list[int]) -> Iterator[str]:
    if (groups := rows.sample.groups) < _FEW_SCORED_ROWS:
        unit = "row" if rows.groups is None else "group"
        yield f"The expected loss rests on only {count(groups, unit)}: go by its interval."
    if discounted:
        yield (
            f"The fit discounted trusted {row_list(discounted)}, {_TOO_FAR} The expected loss leaves such rows "
            "out, and the upper end of its interval counts them in full. Correct any typo."
        )


def _outlier_notices(correction: Correction) -> Iterator[str]:
    labels, rows = correction.predictor.labels, list(correction.source.summary.outliers.rows)
    if isinstance(labels, NumberLabels) and (added := labels.scales.outliers * labels.unit):
        yield (
            f"Both tables have labels that lie far from what the other rows imply, as in training {row_list(rows)}. So "
            f"they were taken as real, and move every prediction by {added:+.3g}. If they are typos, correct them."
        )
    elif rows:
        yield (
            f"The fit discounted training {row_list(rows)}, {_TOO_FAR} The upper end of the expected loss allows for "
            "such rows. They count in the predictions once trusted rows show the like."
        )


def _shifts(trusted: TrustedData, training: TrainingSummary) -> tuple[ColumnShift, tuple[ColumnShift, ...]]:
    rows, labels, label = trusted.dataset, trusted.labels, training.label
    cells = trusted.encoder.counted(training.columns, rows.table, rows.where)
    columns = [
        compare(profile, profile.counting(each), rows.independent)
        for profile, each in zip(training.columns, cells, strict=True)
    ]
    if isinstance(labels, ClassLabels):  # the trusted rows may have added some
        counts = dict(zip(label.marks, label.counts[1:], strict=True))
        label = replace(label, marks=tuple(labels.names), counts=(0, *(counts.get(name, 0) for name in labels.names)))
    shift = rank_shifts([compare(label, label.counting(labels.cells(rows)), rows.independent)])[0]
    positive = labels.positive_name if isinstance(labels, ClassLabels) else None
    if positive not in (None, shift.level) and shift.training is not None and shift.trusted is not None:
        shift = replace(shift, level=positive, training=1 - shift.training, trusted=1 - shift.trusted)
    return shift, rank_shifts(columns)


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values.tolist())
