import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigensieve.stats.intervals import (
    allowing_for_tails,
    expected_brier_score,
    expected_squared_error,
    interval_half_width,
)


@pytest.mark.parametrize("rows", [2, 8, 32, 128])
def test_the_loss_interval_covers_the_true_mean(rows):
    draws = np.random.default_rng(0).normal(size=(300, rows))
    left_out = (draws - draws.mean(axis=1, keepdims=True)) * rows / (rows - 1)  # the errors of a fitted mean
    covered = [each.low <= rows / (rows - 1) <= each.high for each in map(expected_squared_error, left_out**2)]
    assert 0.87 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("rows", [32, 128])
def test_the_training_rows_tail_mends_the_interval_on_skewed_labels(rows):
    rng = np.random.default_rng(0)
    training, *samples = ((rng.lognormal(0, 1.2, size) - np.exp(0.72)) ** 2 for size in [20_000] + [rows] * 400)
    alone = list(map(expected_squared_error, samples))
    widened = [allowing_for_tails(each, losses, training) for each, losses in zip(alone, samples, strict=True)]
    truth = np.expm1(1.44) * np.exp(1.44)
    assert np.mean([each.low <= truth <= each.high for each in alone]) < 0.8
    assert np.mean([each.low <= truth <= each.high for each in widened]) >= 0.87


@pytest.mark.parametrize("rows", [16, 128])
@pytest.mark.parametrize("boldness", [0.3, 1, 4], ids=["timid", "calibrated", "overconfident"])
def test_the_brier_interval_covers_the_true_mean(rows, boldness):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(400, rows))
    y, p = rng.random(logits.shape) < 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-boldness * logits))
    truth = 2 * ((p - y) ** 2).mean()
    estimates = map(expected_brier_score, np.stack([p, 1 - p], -1), np.stack([y, ~y], -1) * 1.0)
    assert np.mean([each.low <= truth <= each.high for each in estimates]) >= 0.8


def test_a_perfect_score_on_few_rows_does_not_promise_perfection():
    assert expected_brier_score(np.eye(30), np.eye(30)).high == pytest.approx(3 / 30, rel=0.01)  # the rule of three


@given(st.lists(st.floats(0, 2, allow_subnormal=False), min_size=1, max_size=40))
def test_intervals_are_finite_and_hold_their_value(losses):
    p = np.array([losses, 2 - np.array(losses)]).T / 2
    for estimate in (expected_squared_error(np.array(losses)), expected_brier_score(p, np.eye(2)[[0] * len(p)])):
        assert 0 <= estimate.low <= estimate.value <= estimate.high < np.inf


@pytest.mark.parametrize("rows", [2, 3, 8, 9, 50])
def test_prediction_intervals_cover_nine_in_ten(rows):
    draws = np.random.default_rng(0).normal(size=(2000, rows + 1))
    errors = draws - draws[:, 1:].mean(axis=1, keepdims=True)  # a fitted mean, and one new row in column 0
    covered = [abs(error[0]) <= interval_half_width(error[1:] * rows / (rows - 1), 0.9) for error in errors]
    assert 0.88 <= np.mean(covered) <= 0.94


def test_more_coverage_is_never_narrower():
    residuals = np.random.default_rng(0).normal(size=6)
    widths = [interval_half_width(residuals, coverage) for coverage in np.linspace(0.01, 0.999, 50)]
    assert np.all(np.diff(widths) >= 0)


def test_copies_within_a_group_add_no_certainty():
    losses = np.random.default_rng(0).normal(size=12) ** 2
    alone, copied = expected_squared_error(losses), expected_squared_error(losses.repeat(10), np.arange(12).repeat(10))
    assert (copied.value, copied.high) == pytest.approx((alone.value, alone.high), rel=0.2)
    assert copied.high > 1.4 * expected_squared_error(losses.repeat(10)).high
