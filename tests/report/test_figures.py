"""The report's numbers, against what was planted in the data or worked out the long way."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import eigensieve as es
from eigensieve.report import checks, words
from eigensieve.report.record import Alternative
from eigensieve.report.shifts import Profile, compare, rank_shifts
from eigensieve.stats.intervals import Estimate
from samples import TINY, classifier, regressor, table


@pytest.fixture(scope="module")
def shifted():
    """Column `spare` and the label have moved, row 3 has no label, and row 8 has a wrong one."""
    X, y = table(60, seed=1, shift=1)
    y[2], y[7] = np.nan, y[7] + 4
    return regressor().fit(*table(300), X.assign(spare=X["spare"] + 2), y)


def test_it_finds_what_shifted(shifted):
    report = shifted.report_
    assert [shift.name for shift in report.column_shifts if shift.clear] == ["spare"]
    assert report.column_shifts[0].trusted - report.column_shifts[0].training == pytest.approx(2, abs=0.4)
    assert report.label_shift.clear
    assert words.verdict(report.alternatives["training"], report) == "worse"


def test_it_names_a_mislabelled_row_by_its_place_in_the_table(shifted):
    first = shifted.report_.suspects[0]
    assert (first.row, first.surprise > 4) == (8, True)


def test_honest_labels_are_rarely_suspected():
    draws = np.random.default_rng(0).normal(size=(200, 40, 1))
    found = (checks.suspects(checks.Scored(0 * each, each), np.arange(40), None, np.zeros(40, bool)) for each in draws)
    assert sum(map(bool, found)) <= 20


def test_the_report_survives_the_model_file(shifted, tmp_path):
    es.save(shifted, tmp_path / "model")
    assert es.load(tmp_path / "model").report_ == shifted.report_


def test_a_classifiers_report(tmp_path):
    (X, y), (X_trusted, y_trusted), (X_test, y_test) = table(300), table(80, seed=3), table(1000, seed=2)
    labels, wrong = y_trusted > 0, y_trusted.argmax()
    labels[wrong] = False
    model = classifier().fit(X, y > 0, X_trusted, labels)
    report = model.report_
    assert report.accuracy.low < model.score(X_test, y_test > 0) < report.accuracy.high
    assert report.commonest_class_share == pytest.approx(max(labels.mean(), 1 - labels.mean()))
    assert (report.suspects[0].row, report.suspects[0].likelier_class) == (wrong + 1, "True")
    assert not any(shift.clear for shift in report.column_shifts)
    assert words.verdict(report.alternatives["training"], report) != "worse"
    es.save(model, tmp_path / "model")
    assert es.load(tmp_path / "model").report_ == report


def test_one_trusted_rows_cells_are_not_in_the_report():
    X, y = table(1, seed=1)
    report = regressor(**TINY).fit(*table(60), X.assign(a=123.456, colour="secret"), y * 0 + 654.321).report_
    assert not any(cell in json.dumps(report.to_dict()) for cell in ("123.4", "secret", "654.3"))


@pytest.mark.parametrize(
    ("excess", "opening"),
    [
        ((-0.5, -0.9, -0.1), "No, they did harm"),
        ((0.01, -0.1, 0.1), "Not so far"),
        ((0.3, -0.1, 0.7), "Probably"),
        ((0.3, 0.1, 0.5), "Yes"),
    ],
)
def test_it_says_whether_the_trusted_rows_helped(shifted, excess, opening):
    far = Alternative(Estimate(3, 2, 4), Estimate(2, 1, 3))
    near = Alternative(Estimate(1 + excess[0], 0, 2), Estimate(*excess))
    alternatives = {"training": near, "trusted": far, "pooled": near}
    report = replace(shifted.report_, expected_loss=Estimate(1, 0.5, 2), alternatives=alternatives)
    assert words.worth(report).startswith(opening)
    assert "all rows together" in words.simpler_fits(report)


def test_the_size_of_a_shift_in_numbers_is_the_kolmogorov_smirnov_distance():
    before, after = np.random.default_rng(0).normal([[0], [0.5]], size=(2, 500)).round(2)
    profile, exact = Profile.of_numbers("x", before), stats.ks_2samp(before, after).statistic
    assert exact - 0.01 <= compare(profile, profile.counting(after)).shift.size <= exact + 1e-12  # a mark every 1%
    assert (profile.counting(after[:70]) + profile.counting(after[70:])).counts == profile.counting(after).counts


def test_chance_differences_are_rarely_called_clear():
    def any_clear(rng):
        pairs = [(Profile.of_numbers("x", rng.normal(size=200)), rng.normal(size=30)) for _ in range(10)]
        pairs.append((Profile.of_categories("c", rng.integers(0, 4, 200), list("abcd")), rng.integers(0, 4, 30)))
        return rank_shifts([compare(profile, profile.counting(cells)) for profile, cells in pairs])[0].clear

    assert sum(any_clear(np.random.default_rng(seed)) for seed in range(100)) <= 8


def test_paired_and_constant_losses_equal_the_long_way():
    own, other, targets = np.random.default_rng(0).normal(size=(3, 12, 1))
    own, other = checks.Scored(own, targets), checks.Scored(other, targets)
    excess = checks.excess_loss(other, own)
    differences = other.losses - own.losses
    reach = 2 * stats.sem(differences) * np.array([-1, 1]) + np.array([differences.min(), differences.max()]) / 12
    assert (excess.low, excess.high) == pytest.approx(differences.mean() + reach)
    groups = np.arange(12) // 5
    misses = [targets[row] - targets[groups != groups[row]].mean() for row in range(12)]
    assert checks.constant_loss(replace(own, groups=groups)) == pytest.approx(np.mean(np.square(misses)))


def test_repeating_rows_within_groups_does_not_narrow_the_accuracy():
    rows = checks.Scored(np.eye(2)[[0] * 20], np.eye(2)[[0] * 15 + [1] * 5], groups=np.arange(20))
    once, fivefold = (checks.accuracy(rows.take(np.repeat(np.arange(20), times))) for times in (1, 5))
    exact = stats.binomtest(15, 20).proportion_ci(0.9)
    assert (once.value, once.low, once.high) == pytest.approx((0.75, exact.low, exact.high))
    assert once.low - 0.01 < fivefold.low <= once.low  # a little wider, as the groups' worth is an estimate
    assert once.high <= fivefold.high < once.high + 0.01
