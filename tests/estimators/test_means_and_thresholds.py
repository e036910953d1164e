from dataclasses import astuple

import numpy as np
import pytest
import scipy

import eigensieve as es
from eigensieve.report import words
from eigensieve.serving.means import Bias
from samples import classifier, graded, regressor, table


def test_the_bias_is_students_interval_for_the_mean_error():
    predicted, labels = np.random.default_rng(0).normal(size=(2, 25))
    errors = labels - predicted
    low, high = scipy.stats.t.interval(0.9, 24, errors.mean(), scipy.stats.sem(errors))
    found = Bias.of(predicted, labels, None, np.ones(25), False).applied(predicted.mean(), np.inf)
    np.testing.assert_allclose(astuple(found), predicted.mean() + np.array([errors.mean(), low, high]))


def test_the_mean_holds_and_is_sharper_than_the_labels_own():
    model, (X, y), held = regressor().fit(*table(400)), table(3000, 99, shift=1), []
    for seed in range(1, 13):
        rows, labels = table(40, seed, shift=1)
        mean = model.update(rows, labels, replace=True).estimate_mean(X)
        held.append(mean.low < y.mean() < mean.high)
        assert mean.high - mean.low < 0.5 * 2 * 1.68 * scipy.stats.sem(labels)
    assert sum(held) >= 9
    few = model.estimate_mean(X[:3])
    assert few.high - few.low > 2 * (mean.high - mean.low)


def test_the_shares_of_classes_sum_to_one():
    (X, y), (new, truth), held = table(400), table(2000, 99, shift=1), []
    model = classifier().fit(X, graded(y))
    for rows, labels in (table(80, seed, shift=1) for seed in range(1, 7)):
        shares = model.update(rows, graded(labels), replace=True).estimate_mean(new)
        assert sum(each.value for each in shares.values()) == pytest.approx(1)
        held += [each.low < (graded(truth) == name).mean() < each.high for name, each in shares.items()]
    assert np.mean(held) > 0.75


@pytest.fixture(scope="module")
def loans():
    X, y = table(1500, noise=2)
    return X[:1200], y[:1200] > 4, X[1200:], y[1200:] > 4


def test_a_threshold_is_used_reported_and_saved(loans, tmp_path):
    es.save(classifier(threshold=0.15).fit(*loans), tmp_path / "model")
    model = es.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(loans[2]), model.predict_proba(loans[2])[:, 1] >= 0.15)
    left_out = model.update(*loans[2:]).left_out_predictions_[:, 1]
    for each in model.report_.thresholds:
        assert each.recall.value == pytest.approx(np.mean(left_out[loans[3]] >= each.value))
        assert each.share_positive == pytest.approx(np.mean(left_out >= each.value))
    assert model.report_.metrics["recall"].value == pytest.approx(np.mean(left_out[loans[3]] >= 0.15))


def test_the_report_says_when_almost_no_row_is_called_positive(loans):
    assert "calls almost no row 'True'" in words.about_threshold(classifier().fit(*loans).report_)


@pytest.mark.parametrize(("threshold", "message"), [(1.5, "from 0 to 1"), ("low", "from 0 to 1"), (0.2, "has 3")])
def test_a_threshold_that_cannot_be_used_is_refused(threshold, message):
    X, y = table(60)
    with pytest.raises(es.InputError, match=message):
        classifier(threshold=threshold).fit(X, graded(y))
