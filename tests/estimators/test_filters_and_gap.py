"""A filter in place of the posterior, and the report's own gap."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

import eigensieve as es
from eigensieve.report.record import TrainingGap
from eigensieve.report.words import overfitting
from samples import brier, classifier, graded, mse, regressor, table


def keep_all(evidence):
    return torch.ones_like(evidence.eigenvalues)


def test_gains_of_one_give_the_training_fit():
    X, y = table(200)
    plain, kept = regressor().fit(X, y), regressor(filter=keep_all).fit(X, y)
    np.testing.assert_allclose(kept.predict(X), plain.predict(X), atol=1e-9)
    assert kept.report_.expected_loss.value == pytest.approx(plain.report_.expected_loss.value)


def test_gains_of_zero_give_a_constant():
    X, y = table(200)
    model = regressor(filter=es.filters.KeepLargest(0), n_landmarks=200).fit(X, y)
    assert model.predict(X).std() < 1e-3 * y.std()
    assert model.report_.expected_loss.value == pytest.approx(y.var(), rel=0.4)


@pytest.mark.parametrize(("make", "labels", "loss"), [(regressor, lambda y: y, mse), (classifier, graded, brier)])
def test_trusted_rows_that_disagree_overrule_training(make, labels, loss, tmp_path):
    (X, y), (X_trusted, y_trusted), (X_test, y_test) = table(300), table(80, 1), table(500, 2)
    filters = (keep_all, es.filters.Agreement(), es.filters.Ideal())
    models = [make(filter=each, n_landmarks=300).fit(X, labels(-y), X_trusted, labels(y_trusted)) for each in filters]
    believing, agreeing, ideal = (loss(model, X_test, labels(y_test)) for model in models)
    assert ideal < agreeing < 0.7 * believing
    assert models[1].report_.expected_loss.value == pytest.approx(agreeing, rel=0.35)

    es.save(models[1], tmp_path / "model.safetensors")
    assert loss(es.load(tmp_path / "model.safetensors"), X_test, labels(y_test)) == agreeing


def test_a_filter_that_needs_trusted_rows_says_so():
    with pytest.raises(es.InputError, match="trusted rows"):
        regressor(filter=es.filters.Agreement()).fit(*table(50))


def test_the_reported_gap_is_near_the_gap_on_new_rows():
    (X, y), (X_test, signal) = table(300, noise=1), table(5000, 1, noise=0)
    noise = ((y - table(300, noise=0)[1]) ** 2).mean()
    found = []
    for seed in range(3):  # where the warm-up stops moves a single fit's gap by a factor of three
        model = regressor(n_landmarks=300, max_steps=200).set_params(random_state=seed).fit(X, 10 * y)
        gap = model.report_.training_gap
        assert gap.training_loss + gap.held_out == pytest.approx(model.report_.expected_loss.value)
        found.append([*astuple(gap)[:3], mse(model, X, 10 * y), mse(model, X_test, 10 * signal) + 100 * noise])
    training_loss, functional_variance, leave_one_out, on_all_rows, on_new_rows = np.mean(found, axis=0)
    assert training_loss == pytest.approx(on_all_rows, rel=0.2)
    assert 0 < functional_variance < 1.3 * leave_one_out < training_loss
    true_gap = on_new_rows - training_loss
    assert true_gap / 2 < leave_one_out < 2 * true_gap


@pytest.mark.parametrize(("gap", "warned"), [((0.003, 0.003, 0.002, 0.39), True), ((0.33, 0.13, 0.15, 0.22), False)])
def test_the_page_says_when_the_approximate_gaps_miss(gap, warned):
    assert ("far smaller" in overfitting(TrainingGap(*gap))) == warned
