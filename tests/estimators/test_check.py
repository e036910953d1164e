"""Notices about rows that the model does not know, and about columns that know too much."""

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from samples import TINY, classifier, graded, regressor, table


def dated(rows, seed, start, days=90):
    (X, y), rng = table(rows, seed), np.random.default_rng(seed)
    when = pd.Timestamp("2023-01-01") + pd.to_timedelta(start + rng.integers(days, size=rows), "D")
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(20_000, size=rows), "D")
    return X.assign(when=when, born=born, metres=rng.lognormal(3, 0.3, rows), year=2024), y


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / "model"
    es.save(regressor(**TINY).fit(*dated(300, 0, 0, 365), *dated(40, 1, 365)), path)
    return es.load(path)


def test_rows_like_the_trusted_ones_rarely_get_a_notice(model):
    samples = [dated(rows, seed, 365)[0] for seed in range(2, 22) for rows in (1, 20, 500)]
    assert sum(bool(model.check(X)) for X in samples) <= 2


def test_dates_may_move_on_a_little(model):
    assert model.check(dated(300, 2, 365 + 90, days=14)[0]) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"metres": lambda X: X["metres"] * 3.28}, "'metres' .* same unit"),
        ({"metres": lambda X: X["metres"] / 1000}, "'metres' .* same unit"),
        ({"when": lambda X: X["when"] + pd.Timedelta(days=365)}, "'when' has 100% of its dates long after .* 2025-0"),
        ({"when": lambda X: X["when"] - pd.Timedelta(days=365)}, "'when' has 100% of its dates long before"),
        ({"b": lambda X: X["b"] + 1.5}, "'b' has clearly shifted"),
        ({"b": np.nan}, "'b' .* share missing is 100% here and 0% in the trusted rows"),
        ({"colour": "red"}, "'colour' .* share of 'red' is 100% here"),
        ({"year": 2023}, "'year' has clearly shifted"),
    ],
)
def test_a_change_is_named(model, change, expected):
    (notice,) = model.check(dated(300, 2, 365)[0].assign(**change))
    assert pd.Series([notice]).str.contains(expected).all(), notice


def test_one_row_can_be_too_late_or_too_large(model):
    X = dated(1, 2, 365)[0]
    assert "long after" in model.check(X.assign(when=pd.Timestamp("2025-06-01")))[0]
    assert "far outside" in model.check(X.assign(metres=900.0))[0]


def test_without_trusted_rows_it_goes_by_the_training_rows():
    model, X = regressor(**TINY).fit(*table(300)), table(300, seed=1)[0]
    assert model.check(X) == []
    assert "in the training rows" in model.check(X.assign(a=X["a"] + 1))[0]


@pytest.mark.parametrize(
    ("classes", "copy"),
    [
        (False, lambda y: y),
        (False, lambda y: (np.exp(y) * 120).round()),
        (True, lambda y: graded(y).str.upper()),
        (True, lambda y: y),
    ],
)
def test_a_column_that_copies_the_label_gets_a_notice_that_an_update_keeps(classes, copy):
    (X, y), estimator = table(300), (classifier if classes else regressor)(**TINY)
    labels = graded(y) if classes else y
    assert estimator.fit(X, labels).report_.notices == ()
    X = X.assign(after=copy(y))
    for fitted in (lambda: estimator.fit(X, labels), lambda: estimator.update(X[:30].assign(a=0.0), labels[:30])):
        assert any("Column 'after' alone gives the label" in notice for notice in fitted().report_.notices)
