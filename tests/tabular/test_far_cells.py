"""Sentinels, and other cells far outside their column."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigensieve.tabular.sentinels import find_sentinels
from samples import mse, regressor, table


def damaged(X, value, seed, columns=("a", "b")):
    X = X.copy()
    for place, name in enumerate(columns):
        X.loc[np.random.default_rng([seed, place]).random(len(X)) < 0.04, name] = value
    return X


@pytest.mark.parametrize("value", [-999, 9999.99, 1e30, -5000])
def test_a_sentinel_gives_the_fit_of_a_blank_and_a_notice(value):
    (X, y), (X_trusted, y_trusted), (X_test, _) = table(300), table(40, 1, shift=1), table(200, 2)
    coded, blank = (regressor().fit(damaged(X, v, 0), y, damaged(X_trusted, v, 1), y_trusted) for v in (value, np.nan))
    np.testing.assert_array_equal(coded.predict(damaged(X_test, value, 2)), blank.predict(damaged(X_test, np.nan, 2)))
    assert sum("code for missing" in notice for notice in coded.report_.notices) == 2
    assert not blank.report_.notices


@pytest.mark.parametrize("day", ["9999-12-31", "1900-01-01", "1970-01-01"])
@pytest.mark.parametrize("typed", [False, True], ids=["text", "dates"])
def test_a_date_that_stands_for_none_is_a_blank(day, typed):
    X, y = table(300)
    X["when"] = (np.datetime64("2024-01-01") + (100 * X.pop("b")).to_numpy().astype("timedelta64[D]")).astype(str)
    coded, blank = (damaged(X, value, 0, ["when"]) for value in (day, None))
    if typed:
        coded, blank = (
            each.assign(when=each["when"].fillna("NaT").to_numpy("datetime64[s]")) for each in (coded, blank)
        )
    model = regressor().fit(coded, y)
    np.testing.assert_array_equal(model.predict(coded), regressor().fit(blank, y).predict(blank))
    assert f"holds {day} in" in model.report_.notices[0]


def test_far_cells_first_met_in_prediction_stay_near_the_labels():
    X, y = table(300)
    model, rows = regressor().fit(X, y), X[:20]
    for absurd in (-999, 1e6):
        np.testing.assert_array_equal(model.predict(rows.assign(b=absurd)), model.predict(rows.assign(b=np.nan)))
    usual, far, farther = (model.predict(rows.assign(b=value)).mean() for value in (1, 20, 40))
    assert usual < far == farther < 2 * y.max()


def test_one_wild_cell_does_not_spoil_the_fit():
    (X, y), trusted, test = table(300), table(30, 1, shift=1), table(500, 2, shift=1)
    clean = mse(regressor().fit(X, y, *trusted), *test)
    trusted[0].loc[4, "spare"] = 123456.0
    model = regressor().fit(X, y, *trusted)
    assert mse(model, *test) < 1.1 * clean
    assert "such as 123,456" in model.report_.notices[0]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([[*range(30), -999, -99, 9999]], (-999, -99, 9999)),
        ([[0, 1, 1, 0, -999]], (-999,)),
        ([[*range(0, 50_000, 100), -999]], (-999,)),  # near, but nothing else is negative
        ([[*range(90), 99]], ()),
        ([[0, 0, 1, 2, 30, 30]], ()),
        ([[*range(1990, 2002)], [2060, 2060]], ()),  # the trusted rows' year
    ],
)
def test_which_values_are_sentinels(parts, expected):
    assert find_sentinels([np.array(part, dtype=float) for part in parts], dates=False) == expected


@given(
    st.integers(0, 10_000), st.sampled_from(["normal", "lognormal", "poisson", "exponential"]), st.integers(20, 2000)
)
def test_ordinary_columns_have_none(seed, law, rows):
    values = pd.Series(getattr(np.random.default_rng(seed), law)(size=rows)).round(1).to_numpy(float)
    assert find_sentinels([values], dates=False) == ()
