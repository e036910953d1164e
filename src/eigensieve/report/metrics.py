"""The usual measures of a prediction, each with a 90% interval for its value on many new rows.

A row of weight 0 was discounted as a likely mistake. It counts only in the pessimistic end of an interval.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score, roc_auc_score

from eigensieve.report.checks import UNKNOWN, Scored, accuracy, share_of
from eigensieve.report.record import Threshold
from eigensieve.stats.intervals import (
    Estimate,
    Floats,
    allowing_for_tails,
    deviations_for,
    expected_brier_score,
    expected_squared_error,
    rows_worth,
    skewed_mean,
)

_LEAST_PROBABILITY = 1e-15
_UNSEEN_MISTAKES = 2.3  # with none among the rows, so many are still plausible
_GRID = np.linspace(0, 1, 2001)
_MOST_TIMES_THE_ROWS = 8
_THRESHOLDS = (0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02)


def squared_error(rows: Scored, training_losses: Floats | None = None) -> Estimate:
    """`training_losses` are squared errors on many rows, which show how long the tail is."""
    counted = rows.counted
    estimate = expected_squared_error(
        counted.losses, counted.groups, counted.weights, counted.predicted - counted.targets
    )
    return estimate if training_losses is None else allowing_for_tails(estimate, rows.losses, training_losses)


def brier_score(rows: Scored) -> Estimate:
    counted = rows.counted
    return expected_brier_score(counted.predicted, counted.targets, counted.groups, counted.weights)


def number_metrics(rows: Scored, training_losses: Floats | None = None) -> dict[str, Estimate]:
    loss, counted = squared_error(rows, training_losses), rows.counted
    mae = skewed_mean(np.sqrt(counted.losses), counted.groups, counted.weights)
    if training_losses is not None:
        mae = allowing_for_tails(mae, np.sqrt(rows.losses), np.sqrt(training_losses))
    metrics = {"mae": mae, "rmse": Estimate(loss.value**0.5, loss.low**0.5, loss.high**0.5)}
    return metrics | ({"r2": _r2(counted, loss)} if np.ptp(counted.targets) else {})


def _r2(rows: Scored, loss: Estimate) -> Estimate:
    """By the logarithm of the error over the labels' variance. Large errors that the rows missed add to both."""
    sample, labels = rows.sample, rows.targets[:, 0]
    value = float(r2_score(labels, rows.predicted[:, 0], sample_weight=rows.shares))
    if loss.value == 0:
        return Estimate(1.0, 1.0, 1.0)
    squares = np.square(labels - sample.mean(labels))
    spread, worth = sample.mean(squares), rows_worth(rows.losses, rows.groups, rows.weights)
    variance = sample.variance_of_mean(rows.losses / loss.value - squares / spread)
    reach = deviations_for(sample.groups) * max(variance, 4 * np.clip(value, 0.1, 1) / worth) ** 0.5
    low, high = 1 - (1 - value) * np.exp(np.clip([reach, -reach], -10, 10))
    return Estimate(value, float(min(low, 1 - loss.high / (spread + loss.high - loss.value))), float(high))


def class_metrics(rows: Scored, positive: int | None, answers: NDArray[np.intp] | None = None) -> dict[str, Estimate]:
    """Precision, recall and AUC are those of the class `positive`, or else the mean over the rows' classes.

    `answers` are the classes that were named, if not the most probable ones.
    """
    answers = rows.predicted.argmax(1) if answers is None else answers
    classes = np.flatnonzero(rows.targets.any(0)) if positive is None else np.array([positive])
    named, held = answers[:, None] == classes, rows.targets[:, classes] > 0
    right = (named & held).any(1)
    return {
        "accuracy": accuracy(rows, answers),
        "log_loss": _log_loss(rows),
        "roc_auc": _auc(rows, classes),
        "precision": _mean_share(right, named, rows),
        "recall": _mean_share(right, held, rows),
    }


def thresholds(rows: Scored, positive: int, own: float | None) -> tuple[Threshold, ...]:
    """From the highest down."""
    held, found = rows.targets[:, [positive]] > 0, []
    for value in sorted({*_THRESHOLDS, own or 0.5}, reverse=True):
        named = rows.predicted[:, [positive]] >= value
        shares = (_mean_share((named & held)[:, 0], among, rows) for among in (named, held))
        found.append(Threshold(value, float(rows.shares @ named[:, 0]), *shares))
    return tuple(found)


def _log_loss(rows: Scored) -> Estimate:
    """A few rows may hold no sure mistake, so the upper end is at least what some unseen ones would cost."""
    losses = -np.log((rows.predicted * rows.targets).sum(1).clip(_LEAST_PROBABILITY))
    estimate, count = skewed_mean(losses, rows.groups, rows.weights), rows.sample.independent
    return replace(estimate, high=max(estimate.high, float(_UNSEEN_MISTAKES * np.log(2 * count) / count)))


def _mean_share(right: NDArray[np.bool_], among: NDArray[np.bool_], rows: Scored) -> Estimate:
    """Of right answers, in each column's rows and then over the columns. A column without rows counts as 0."""
    counts = rows.shares @ among
    if not counts.any():
        return UNKNOWN
    weights = (among / np.where(counts > 0, counts, 1)).sum(1) * rows.shares
    kept = np.flatnonzero(weights)
    share, seen = share_of(right[kept], replace(rows, weights=weights).take(kept)), float((counts > 0).mean())
    return Estimate(share.value * seen, share.low * seen, share.high * seen + 1 - seen)


def _auc(rows: Scored, classes: NDArray[np.intp]) -> Estimate:
    """Every value that the rows are within reach of, under Hanley and McNeil's variance for that value.

    Leaving a row out makes its class rarer, and so ranks it too low. The upper end gives the row its share back.
    """
    classes = classes[np.ptp(rows.targets[:, classes], axis=0) > 0]
    if not len(classes):
        return replace(UNKNOWN, value=0.5)
    held, scores = rows.targets[:, classes], rows.predicted[:, classes]
    value, restored = (
        float(roc_auc_score(held.squeeze(), each.squeeze(), sample_weight=rows.shares))
        for each in (scores, scores + held / rows.sample.independent)
    )
    worth, shares = rows_worth(rows.losses, rows.groups, rows.weights), rows.shares @ held
    pairs = np.mean(1 / (worth**2 * shares * (1 - shares))) / len(classes)
    shared_rows = max(worth / 2 - 1, 0) * ((1 - _GRID) / (2 - _GRID) + _GRID / (1 + _GRID))
    reach = deviations_for(rows.sample.groups) * np.sqrt(pairs * _GRID * (1 - _GRID) * (1 + shared_rows))
    within = np.r_[value, _GRID[(_GRID + reach >= value) & (_GRID - reach <= restored)]]
    return Estimate(value, float(within.min()), float(within.max()))


def rows_to_halve(rows: Scored, expected_loss: Callable[[Scored], Estimate]) -> int | None:
    """How many rows in all, with errors like these, would make the expected loss's interval half as wide."""
    rows = rows.counted

    def width(times: int) -> float:
        more = rows.take(np.tile(np.arange(len(rows.targets)), times))
        if rows.groups is not None:
            more = replace(more, groups=np.add.outer(np.arange(times) * rows.sample.groups, rows.sample.codes).ravel())
        loss = expected_loss(more)
        return loss.high - loss.low

    if not (first := width(1)):
        return None
    times = next((each for each in range(2, _MOST_TIMES_THE_ROWS) if width(each) <= first / 2), _MOST_TIMES_THE_ROWS)
    return int(float(f"{times * len(rows.targets):.2g}"))
