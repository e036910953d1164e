import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from eigensieve.encoding.encoder import Encoder
from eigensieve.files import to_csv


def encoded(column, other=None):
    encoder = Encoder.learn(pd.DataFrame({"c": column}), "train", [])
    return encoder.encode(pd.DataFrame({"c": column if other is None else other}), "other")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_is_one_hot_with_a_level_for_missing_and_none_for_new(dtype):
    column = pd.Series(["a", "a", "a", None, None, "b", "b"], dtype=dtype)
    assert encoded(column, ["b", pd.NA, "new", "a"]).tolist() == [[0, 0, 1], [0, 1, 0], [0, 0, 0], [1, 0, 0]]


def test_a_code_is_the_same_level_as_text_or_as_a_number():
    assert encoded(["1", "1", "1", "x", "x"], [1.0]).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    "retype", [lambda c: c.astype("Float64"), lambda c: c.astype(object), lambda c: c.astype("string")]
)
def test_numbers_encode_alike_in_any_dtype(retype):
    column = pd.Series([1.5, np.nan, -2, 7])
    np.testing.assert_array_equal(encoded(retype(column)), encoded(column))


def test_dates_count_in_days():
    days = [0, 2, np.nan, 8, 3, 9, 5]
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    np.testing.assert_allclose(encoded(dates), encoded(days), atol=1e-6)


def test_dates_as_text_encode_as_dates_do():
    dates = pd.Series(pd.date_range("2020-01-01", periods=60, freq="250h"))
    dates[1] = dates[0] + pd.Timedelta("3h")  # even steps that long could follow neither the day nor the week
    assert encoded(dates).shape == (60, 7)  # the trend, and a circle each for the day, the week and the year
    np.testing.assert_array_equal(encoded(dates.dt.strftime("%d/%m/%Y %H:%M")), encoded(dates))


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (["High", "High", "high", "High.", "\N{FULLWIDTH LATIN CAPITAL LETTER H}igh"], 1),
        (["no", "NO", "No", "n\u00e9 ici", "ne\u0301\N{NO-BREAK SPACE}ici"], 2),
        (["Aa", "Aa", "AA", "AA", "aa", "aa"], 3),
        (pd.Categorical(["AaBb", "AaBb", "AABB", "AABB"]), 2),
    ],
)
def test_one_category_may_be_typed_in_several_ways(column, levels):
    matrix = encoded(column)
    assert matrix.shape[1] == levels
    assert (matrix.sum(axis=1) == 1).all()


def test_one_outlier_does_not_flatten_the_rest():
    assert encoded(np.r_[np.linspace(-1, 1, 99), 1e12])[:99, 0].std() > 0.7


def test_a_stray_word_does_not_turn_numbers_into_categories():
    with pytest.raises(es.InputError, match="train, row 31, column 'c': 'oops' is not a number"):
        encoded([*map(str, range(30)), "oops"])


def test_written_text_is_not_a_formula():
    table = pd.DataFrame({"=name": ["=1+1", "-1", "@x", "-", "plain"], "number": -1.5})
    assert to_csv(table).split() == ["'=name,number", "'=1+1,-1.5", "-1,-1.5", "'@x,-1.5", "-,-1.5", "plain,-1.5"]


@pytest.mark.parametrize("header", [True, False])
def test_numbers_are_written_alike_with_and_without_text_beside_them(header):
    numbers = pd.DataFrame({"=a,b": [0.1, np.nan, -1e-300, 3.0], "c": [np.inf, np.nan, 1 / 3, 1e22]})
    beside = to_csv(numbers.assign(text="text"), header).replace(",text", "")
    assert to_csv(numbers, header) == beside
    assert "0.3333333333333333\n" in beside
