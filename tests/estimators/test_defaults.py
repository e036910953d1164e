"""Fits with no argument but the seed, on tables whose best possible loss is known."""

import numpy as np
import pytest

import eigensieve as es
from samples import brier, mse, table


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def test_a_shifted_number():
    model, (X, y) = es.SieveRegressor(random_state=0).fit(*table(1500), *table(60, 1, shift=1)), table(3000, 2, shift=1)
    assert mse(model, X, y) < 1.6 * 0.3**2  # the noise; without the trusted rows it is over 20 times that
    assert model.report_.expected_loss.low < mse(model, X, y) < model.report_.expected_loss.high
    assert 0.85 < covered(model, X, y) < 0.96


def test_prices_that_have_risen():
    def prices(rows, seed, rise):
        X, y = table(rows, seed, noise=0)
        means = 100 * rise * np.exp(y / 2)
        return X, means * np.random.default_rng(seed + 9).lognormal(-0.02, 0.2, rows), means

    model, (X, y, means) = es.SieveRegressor(random_state=0).fit(*prices(1500, 0, 1)[:2]), prices(3000, 2, 1.4)
    found = []
    for seed in range(1, 6):
        expected = model.update(*prices(60, seed + 2, 1.4)[:2], replace=True).report_.expected_loss
        loss = mse(model, X, y)
        found.append((loss, model.predict(X).mean(), np.log(expected.value / loss), covered(model, X, y)))
    loss, level, log_ratio, rows_covered = np.mean(found, axis=0)
    assert loss < 1.5 * np.mean((means - y) ** 2)
    assert level == pytest.approx(y.mean(), rel=0.05)
    assert 0.5 < np.exp(log_ratio) < 1.5  # 60 rows mostly miss the dearest, so the expected loss flatters
    assert 0.85 < rows_covered < 0.96


def test_classes_whose_shares_have_moved():
    def cases(rows, seed, shift):
        X, logits = table(rows, seed, noise=0)
        p = 1 / (1 + np.exp(-2 * logits - shift))
        return X, np.random.default_rng(seed + 9).random(rows) < p, np.mean(2 * p * (1 - p))

    model = es.SieveClassifier(random_state=0).fit(*cases(1500, 0, 0)[:2], *cases(100, 1, -2)[:2])
    X, y, least = cases(3000, 2, -2)
    assert brier(model, X, y) < 1.15 * least
    assert model.report_.expected_loss.low < brier(model, X, y) < model.report_.expected_loss.high
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.06)
