"""Copies of a row count as one row, and must not flatter the expected loss."""

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from samples import TINY, classifier, mse, regressor, table

TRAIN, TRUSTED = table(300, noise=1), table(30, 1, shift=1, noise=1)


def joined(*tables):
    return [pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True)]


@pytest.mark.parametrize("decimals", [16, 3])
def test_repeated_trusted_rows_count_once(decimals):
    once = regressor().fit(*TRAIN, *TRUSTED)
    twice = regressor().fit(*TRAIN, *joined(TRUSTED, (TRUSTED[0].round(decimals), TRUSTED[1])))
    assert (twice.report_.expected_loss, twice.report_.trusted_rows) == (once.report_.expected_loss, 30)
    np.testing.assert_array_equal(twice.left_out_predictions_, np.tile(once.left_out_predictions_, 2))
    assert "Left out trusted rows 31, 32," in twice.report_.notices[0]


def test_trusted_rows_among_the_training_rows_are_not_trained_on():
    model, test = regressor(max_steps=300).fit(*TRAIN, TRAIN[0][:80], TRAIN[1][:80]), table(2000, 2, noise=1)
    assert (model.report_.training_rows, model.report_.trusted_rows) == (220, 80)
    assert model.report_.expected_loss.value == pytest.approx(mse(model, *test), rel=0.3)


def test_the_same_rows_in_both_tables_are_refused():
    with pytest.raises(es.InputError, match="300 of the 300 training rows are trusted rows too"):
        regressor().fit(*TRAIN, *TRAIN)


def test_a_saved_model_refuses_its_training_rows_but_not_their_corrected_labels(tmp_path):
    (X, y), path = TRAIN, tmp_path / "model"
    es.save(regressor(**TINY).fit(X, y), path)
    with pytest.raises(es.InputError, match="Many rows of X_trusted are training rows"):
        es.load(path).update(X[:40], y[:40])
    assert es.load(path).update(X[:40], y[:40] + 1).report_.trusted_rows == 40


def test_oversampled_training_rows_do_not_flatter():
    model = regressor(max_steps=300).fit(*joined(*[table(200, noise=1)] * 4))
    assert model.report_.training_rows == 200
    assert model.report_.expected_loss.value == pytest.approx(mse(model, *table(2000, 2, noise=1)), rel=0.35)


def test_rows_that_agree_by_chance_all_count():
    def answers(rows, seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame(rng.choice(["u", "v", "w"], (rows, 3)), columns=list("abc")), rng.random(rows) < 0.3

    fitted = classifier(**TINY).fit(*answers(400, 0), *answers(100, 1))
    updated = classifier(**TINY).fit(*answers(400, 0)).update(*answers(100, 1))
    assert (fitted.report_.training_rows, fitted.report_.trusted_rows, updated.report_.trusted_rows) == (400, 100, 100)
