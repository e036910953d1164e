"""New rows are read as the training rows were, or refused."""

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from eigensieve.estimators.base import predictor_of
from eigensieve.reading.frames import read_frame
from eigensieve.reading.hints import ColumnFormat, Hints
from samples import TINY, regressor

CLOCK = pd.Series(pd.date_range("2024-03-01", periods=60, freq="5h"), name="at")
ZONED = CLOCK.dt.tz_localize("Asia/Tokyo")


def fitted(X):
    return regressor(**TINY).fit(X.to_frame() if isinstance(X, pd.Series) else X, np.arange(60.0))


@pytest.mark.parametrize(("first", "last"), [(1925, 2010), (1880, 1930), (2020, 2075)])
def test_two_digit_years_take_the_century_of_the_fit(first, last, read, tmp_path):
    days = pd.Series(pd.date_range(f"{first}-03-25", f"{last}-03-25", periods=60), name="day").dt.floor("D")
    es.save(fitted(days.mask(days.index == 30, pd.Timestamp("9999-12-31"))), tmp_path / "model")
    model = es.load(tmp_path / "model")
    for form in ("%m/%d/%y", "%d-%b-%y"):
        short = days.iloc[[0, -1]].dt.strftime(form).to_frame()
        np.testing.assert_array_equal(model.predict(short), model.predict(days.iloc[[0, -1]].to_frame()))
    assert model.predict(read(short[:1].to_csv(index=False))) == model.predict(days[:1].to_frame())
    assert predictor_of(model).schema.formats[0].first_year % 10 == 0


def test_a_reading_from_an_older_model_file_takes_what_it_took():
    cells = pd.DataFrame({"a": ["3/25/55"], "b": ["2024-01-31 09:00+09:00"], "c": ["20%"]})
    formats = [ColumnFormat("dates"), ColumnFormat("dates"), ColumnFormat("numbers", unit="")]
    row = read_frame(cells, "X", Hints(), formats)[0].iloc[0].tolist()
    assert row == [pd.Timestamp("2055-03-25"), pd.Timestamp("2024-01-31", tz="UTC"), 0.2]


@pytest.mark.parametrize("form", ["typed", "text", "file"])
@pytest.mark.parametrize(
    ("training", "other", "message"),
    [(ZONED, CLOCK, "has no time zone"), (CLOCK, ZONED, "has a time zone")],
    ids=["zoned", "local"],
)
def test_times_must_have_a_zone_just_if_the_fits_had(read, form, training, other, message):
    def given(times):
        table = times.to_frame()
        return table if form == "typed" else table.astype(str) if form == "text" else read(table.to_csv(index=False))

    model = fitted(given(training))
    np.testing.assert_array_equal(model.predict(given(training)), model.predict(training.to_frame()))
    for call in (model.predict, lambda table: model.update(table, np.arange(60.0))):
        with pytest.raises(es.InputError, match=f"row 1.*{message}"):
            call(given(other))


def test_another_zone_is_the_same_moment():
    model, elsewhere = fitted(ZONED), ZONED.dt.tz_convert("America/Lima")
    np.testing.assert_array_equal(model.predict(elsewhere.to_frame()), model.predict(ZONED.to_frame()))


def test_a_zone_may_be_added_between_reading_and_fitting(read):
    table = read(CLOCK.to_csv(index=False))
    table["at"] = table["at"].dt.tz_localize("Asia/Tokyo")
    np.testing.assert_array_equal(fitted(table).predict(table), fitted(ZONED).predict(table))


def test_a_fit_refuses_a_column_in_which_only_some_times_have_a_zone(read):
    table = pd.concat([CLOCK[:30].astype(str), ZONED[30:].astype(str)]).to_frame()
    for given in (table, read(table.to_csv(index=False))):
        with pytest.raises(es.InputError, match="with a time zone and times without"):
            fitted(given)


@pytest.mark.parametrize("frequency", ["Y", "Q", "Q-MAR", "M", "2M", "W", "D", "h"])
def test_periods_count_as_the_time_at_which_they_start(read, frequency):
    periods = pd.Series(pd.period_range("1990-01-01", periods=60, freq=frequency), name="when")
    periods = periods.mask(periods.index == 5)
    table, starts = periods.to_frame(), periods.dt.start_time
    model, expected = fitted(table), fitted(starts).predict(starts.to_frame())
    for given in (table, read(table.to_parquet()), table.to_dict("records")):
        np.testing.assert_array_equal(model.predict(given), expected)


@pytest.mark.parametrize(
    ("cells", "new", "message"),
    [
        ([f"${n}" for n in range(60)], "€20", "is in €, and the training rows had [$]"),
        (list(range(60)), "20%", "is in %, and the training rows had bare numbers"),
        (CLOCK, 2024, "is not a date"),
    ],
)
def test_another_unit_is_refused(cells, new, message):
    with pytest.raises(es.InputError, match=message):
        fitted({"date": cells} if cells is CLOCK else {"x": cells}).predict({"date": new, "x": new})


def test_fractions_may_come_back_as_percentages():
    model = fitted({"x": np.linspace(0, 1, 60)})
    assert model.predict({"x": "20%"}) == model.predict({"x": 0.2})
