import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import eigensieve as es
from eigensieve.serving.flips import unflipped
from eigensieve.stats.unrelated import Unrelated
from samples import brier, classifier, mse, regressor, table


def test_numbers_of_other_rows_are_found_and_allowed_for(tmp_path):
    (X, right), rng, new = table(2000), np.random.default_rng(1), table(1000, 2)
    is_wrong = rng.random(2000) < 0.3
    model = regressor(max_steps=300).fit(X, right.mask(is_wrong, rng.permutation(right)))
    assert mse(model, *new) < 1.35 * 0.3**2  # taken as right, they would about triple it
    assert model.report_.wrong_labels.verdict == "found"
    assert model.report_.wrong_labels.share == pytest.approx(0.3, abs=0.08)
    assert model.label_errors_.mean() == pytest.approx(0.3, abs=0.08)
    assert roc_auc_score(is_wrong, model.label_errors_) > 0.82
    assert model._source.summary.outliers.rows == ()
    es.save(model, tmp_path / "model")
    for copy in (es.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert not hasattr(copy, "label_errors_")


NOISES = {
    "a long tail": lambda mean, rng: np.exp(mean + rng.standard_t(2, len(mean)) / 3),
    "a hard problem": lambda mean, rng: mean + 4 * rng.normal(size=len(mean)),
    "counts": lambda mean, rng: rng.poisson(np.exp(mean - 1)),
    "many zeros": lambda mean, rng: (rng.random(len(mean)) < 0.6) * np.exp(mean + rng.normal(size=len(mean)) / 3),
    "growing noise": lambda mean, rng: mean + np.exp(mean) * rng.normal(size=len(mean)) / 2,
}


@pytest.mark.parametrize("noise", NOISES)
def test_right_numbers_are_not_accused(noise):
    rngs = map(np.random.default_rng, range(10))
    assert sum(Unrelated.of(mean := rng.normal(size=2000), NOISES[noise](mean, rng)).is_clear for rng in rngs) <= 1


def test_each_row_is_judged_without_its_label_and_keeps_its_place():
    X, y = table(300)
    y[17] = -y[17] - 5 * np.sign(y[17])
    X, y = pd.concat([X, X[17:18]]), pd.concat([y, y[17:18]])
    y.iloc[3] = np.nan
    errors = regressor().fit(X, y, X[40:60], y[40:60]).label_errors_
    assert not errors[40:60].any()
    assert np.flatnonzero(errors > 0.5).tolist() == [17, 300]
    assert np.flatnonzero(np.isnan(errors)).tolist() == [3]


def two_classes(rows, seed, flips=(0.0, 0.0), noise=0.1, cut=0.5):
    X, y = table(rows, seed, noise=noise)
    is_wrong = np.random.default_rng(seed + 50).random(rows) < np.where(y > cut, flips[1], flips[0])
    return X, (y > cut) ^ is_wrong, is_wrong


def test_trusted_rows_show_that_classes_were_flipped():
    X, y, is_wrong = two_classes(2000, 0, (0.1, 0.35))
    model, new = classifier(max_steps=200).fit(X, y), two_classes(1000, 2)[:2]
    before = brier(model, *new)
    assert model.report_.wrong_labels.verdict == "cannot tell"
    wrong = model.update(*two_classes(120, 1)[:2]).report_.wrong_labels
    assert brier(model, *new) < 0.6 * before
    assert (wrong.verdict, wrong.confusions[0].true, wrong.confusions[0].given) == ("found", "True", "False")
    assert wrong.share == pytest.approx(is_wrong.mean(), abs=0.07)
    assert roc_auc_score(is_wrong, model.label_errors_) > 0.9


@pytest.mark.parametrize("trusted", [{"noise": 2}, {"noise": 2, "cut": 2.5}], ids=["hard", "shifted"])
def test_right_classes_are_not_accused(trusted):
    model = classifier().fit(*two_classes(1500, 0, noise=2)[:2])
    for seed in range(1, 6):
        assert model.update(*two_classes(64, seed, **trusted)[:2], replace=True).report_.wrong_labels.verdict != "found"
    assert model.label_errors_.mean() < 0.1


def test_flips_are_undone_as_by_the_inverse_matrix():
    flips, true = (
        np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.1, 0, 0.9]]),
        np.random.default_rng(0).dirichlet([3] * 3, 20),
    )
    np.testing.assert_allclose(unflipped(true @ flips, flips), true, atol=0.015)
