"""Values far outside their column, which may be codes or quantities."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigensieve.encoding.numbers import NumberColumn
from samples import mse, regressor, table


def damaged(X, value, seed, columns=("a", "b")):
    X = X.copy()
    for place, name in enumerate(columns):
        X.loc[np.random.default_rng([seed, place]).random(len(X)) < 0.04, name] = value
    return X


@pytest.fixture(scope="module")
def model():
    return regressor().fit(*table(300))


@pytest.mark.parametrize("value", [-999, 9999.99, 1e30])
def test_a_code_gives_the_fit_of_a_blank(value):
    (X, y), (X_trusted, y_trusted), (X_test, _) = table(300), table(40, 1, shift=1), table(200, 2)
    coded, blank = (regressor().fit(damaged(X, v, 0), y, damaged(X_trusted, v, 1), y_trusted) for v in (value, np.nan))
    np.testing.assert_array_equal(coded.predict(damaged(X_test, value, 2)), blank.predict(damaged(X_test, np.nan, 2)))


@pytest.mark.parametrize("day", ["9999-12-31", "1900-01-01"])
def test_a_date_that_stands_for_none_gives_the_fit_of_a_blank(day):
    X, y = table(300)
    X["when"] = (np.datetime64("2024-01-01") + (100 * X.pop("b")).to_numpy().astype("timedelta64[D]")).astype(str)
    coded, blank = (damaged(X, value, 0, ["when"]) for value in (day, None))
    np.testing.assert_array_equal(regressor().fit(coded, y).predict(coded), regressor().fit(blank, y).predict(blank))


@pytest.mark.parametrize("only_trusted", [False, True])
def test_far_quantities_each_have_their_own_effect(only_trusted):
    def boxes(rows, seed, sizes):
        X, y = table(rows, seed)
        X["items"] = np.random.default_rng(seed).choice(sizes, rows)
        return X, y + X["items"] / 100

    bulk = [*range(1, 11), 500, 500, 500, 900, 900, 900]
    model = regressor(max_steps=150).fit(*boxes(300, 0, range(1, 11) if only_trusted else bulk), *boxes(80, 1, bulk))
    assert mse(model, *boxes(500, 2, bulk)) < 0.5  # taken as one value, the two would cost 1.5


def test_no_value_is_special_for_its_digits(model):
    rows = table(20, 1)[0]
    at_98, at_99, beyond, at_1 = (model.predict(rows.assign(b=value)) for value in (98, 99, 1e9, 1))
    np.testing.assert_array_equal([at_99, beyond], [at_98, at_98])
    assert at_1.mean() < at_98.mean() < 15


@pytest.mark.parametrize("b", [-400, -8, 5, 12, 1e6])
def test_intervals_hold_a_line_that_goes_on_past_the_training_rows(model, b):
    X, y = table(100, 1)
    low, high = model.predict_interval(X.assign(b=b)).T
    assert np.mean((low < y - X["b"] + b) & (y - X["b"] + b < high)) > 0.85


def test_intervals_stay_narrow_among_the_training_rows_and_at_a_far_value_that_they_have():
    X, y = table(300)
    X = damaged(X, -999, 0, ["spare"])
    assert np.diff(regressor().fit(X, y).predict_interval(X)).max() < 3


def test_one_far_cell_does_not_spoil_the_fit():
    (X, y), trusted, test = table(300), table(30, 1, shift=1), table(500, 2, shift=1)
    clean = mse(regressor().fit(X, y, *trusted), *test)
    trusted[0].loc[4, "spare"] = 123456.0
    model = regressor().fit(X, y, *trusted)
    assert mse(model, *test) < 1.1 * clean
    assert "'spare' is far outside its usual range in row 5." in model.report_.notices[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(30), *[-999, -99, 9999] * 5], (-999, -99, 9999)),
        ([0, 1] * 9 + [-999] * 5, (-999,)),
        ([*range(30), *[-999] * 4], ()),  # too few rows to learn from, or to name it
        ([*range(90), *[99] * 9], ()),
    ],
)
def test_which_values_get_an_indicator(values, expected):
    assert NumberColumn.of(0, np.array(values, dtype=float), dates=False).far_values == expected


@given(
    st.integers(0, 10_000), st.sampled_from(["normal", "lognormal", "poisson", "exponential"]), st.integers(20, 2000)
)
def test_ordinary_columns_have_none(seed, law, rows):
    values = pd.Series(getattr(np.random.default_rng(seed), law)(size=rows)).round(1).to_numpy(float)
    assert NumberColumn.of(0, values, dates=False).far_values == ()
