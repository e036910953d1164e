"""One column's cells, typed in many ways."""

import csv
import io
import warnings

import pandas as pd
import pyarrow as pa
import pytest

import eigensieve as es

JANUARY_31, FEBRUARY_1 = pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01")


def in_utc(*times):
    return [pd.Timestamp(time, tz="UTC") for time in times]


@pytest.fixture
def column(read):
    def column(cells, name="c", beside="1", **hints):
        csv.writer(text := io.StringIO()).writerows([[name, "other"], *([cell, beside] for cell in cells)])
        table = read(text.getvalue(), **hints)
        return [None if pd.isna(cell) else cell for cell in table[name]], " ".join(table.attrs["eigensieve.notices"])

    return column


@pytest.mark.parametrize(
    ("cells", "values", "notice"),
    [
        (["1.234", "2.5e3", "+.5"], [1.234, 2500, 0.5], ""),
        (["1.234", "5.678"], [1.234, 5.678], ""),
        (["1,234", "1,234,567.5", "12,34,567"], [1234, 1234567.5, 1234567], "thousands mark"),
        (["1.234", "1.234,5"], [1234, 1234.5], "decimal mark"),
        (["1.234", "1.234.567"], [1234, 1234567], "thousands mark"),
        (["1,234", "0,125"], [1.234, 0.125], "decimal mark"),
        (["1\N{NO-BREAK SPACE}234,5", "1'234,5", "1,5E+03"], [1234.5, 1234.5, 1500], "decimal mark"),
        (["\N{MINUS SIGN}1.5", "(2.5)", "3.5-", "\N{FULLWIDTH DIGIT FOUR}"], [-1.5, -2.5, -3.5, 4], ""),
        (["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4], "currency"),
        (["12.5%", "7 %"], [0.125, 0.07], "fractions"),
        (["1", "?", "NA", "n/a", "", "-", ".", "None", "NaN", "null"], [1, *[None] * 9], ""),
        (["1", "#DIV/0!"], [1, None], "spreadsheet errors"),
        (["1", "-inf"], [1, float("-inf")], ""),
        ([*["1"] * 30_000, "0.5"], [*[1] * 30_000, 0.5], ""),
        (["9007199254740993", "1"], [9007199254740993, 1], ""),
        (["007", "12"], ["007", "12"], ""),
        (["TRUE", "false", ""], [True, False, None], ""),
        (["yes", "No"], ["yes", "No"], ""),
        (["None", "Mild", "-", "?", "NA"], ["None", "Mild", "-", None, None], ""),
        (["EU", "NA", "AS"], ["EU", "NA", "AS"], "took NA as a code"),
        (["1", "2", "1", "3+", "3+"], ["1", "2", "1", "3+", "3+"], "taken as categories"),
        (["1.2.10", "1.3.11", "10²"], ["1.2.10", "1.3.11", "10²"], ""),
        (["2024-01-31", "2024/2/1"], [JANUARY_31, FEBRUARY_1], ""),
        (["31/01/2024", "01/02/2024"], [JANUARY_31, FEBRUARY_1], "day first"),
        (["1/31/24", "2/1/24 12:00 AM"], [JANUARY_31, FEBRUARY_1], "month first"),
        (["01.02.2024"], [FEBRUARY_1], ""),
        (["31 Jan 2024", "February 1, 2024", "01-Feb-24"], [JANUARY_31, FEBRUARY_1, FEBRUARY_1], ""),
        (["2024-01-31T01:00:00+01:00", "2024-02-01 00:00:00Z"], in_utc(JANUARY_31, FEBRUARY_1), ""),
        (["2024-01-31 10:00+05:30", "2024-02-01 10:00"], in_utc("2024-01-31 04:30", "2024-02-01 10:00"), "as UTC"),
        (["Tue, 30 Jan 2024 7:00:00 PM -0500"], in_utc(JANUARY_31), ""),
        (["15-Mar-72", "15/03/72", "Mar 15, 72", "15.03.72"], [pd.Timestamp("1972-03-15")] * 4, "day first"),
        (["15-Mar-55", "15/03/55"], [pd.Timestamp("2055-03-15")] * 2, "two-digit years as 1969 to 2068"),
        (["Feb-24", "2024-02", "February 2024", "feb-2024"], [FEBRUARY_1] * 4, ""),
        (["4-Jan", "19-Oct", "May 10"], ["4-Jan", "19-Oct", "May 10"], ""),
        (["31/12/9999", "31/01/2024"], [pd.Timestamp("9999-12-31"), JANUARY_31], "day first"),
        (["9", "10", "11", "12"] * 100 + ["other"] * 2, ["9", "10", "11", "12"] * 100 + ["other"] * 2, "categories"),
        (["9:30", "1:05 pm"], [pd.Timedelta("9h30m"), pd.Timedelta("13h5m")], ""),
    ],
    ids=lambda value: "|".join(map(str, value[:2])) if isinstance(value, list) else "",
)
def test_cells_read_as_they_were_meant(column, cells, values, notice):
    found, notices = column(cells)
    assert found == values
    assert notice in notices if notice else not notices


def test_another_column_settles_a_doubtful_one(column):
    assert column(["1,234"], beside="0,5")[0] == [1.234]
    assert column(["1,234"], beside="0.5")[0] == [1234]
    assert column(["01/02/2024"], beside="31/01/2024")[0] == [FEBRUARY_1]


def test_a_hint_does_not_overrule_a_column_that_is_clear(column):
    assert column(["1.5", "1.234"], decimal=",")[0] == [1.5, 1.234]


@pytest.mark.parametrize("cell", ["45322", "20240131"])
def test_dates_that_lost_their_format_are_known_by_the_columns_name(column, cell):
    assert column([cell], name="saleDate")[0] == [JANUARY_31]
    assert column([cell], name="updates")[0] == [int(cell)]


def test_a_number_can_stand_for_missing(column, read):
    stored = pd.DataFrame({"a": [-9, 1], "b": [-9.0, 0.5], "c": pd.Categorical(["-9", "x"])})
    assert read(stored.to_parquet(), missing=[-9]).isna().to_numpy().tolist() == [[True] * 3, [False] * 3]
    assert column(["-9", "-9.0", "-9.5"], missing=[-9])[0] == [None, None, -9.5]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.5", "about 3"],
        [*"12121212", "two"],
        [*map(str, range(20)), *["unknown"] * 30],
        ["2024-01-31", "2024-02-01", "2024-02-30"],
        ["1", "2", "1,23,4"],
        [*["0.5", "1.5"] * 200, "some", "some"],
    ],
)
def test_a_stray_word_is_never_a_silent_category(column, cells):
    row = cells.index(cells[-1]) + 1
    with pytest.raises(es.InputError, match=rf"t.csv, row {row} \(line {row + 1}\), column 'c': '{cells[-1]}' is not"):
        column(cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3/25/75", "3/25/01", "3/25/55"], "row 3.*century is in doubt"),
        (["$5", "7", "€6"], "row 3.*another unit than the cells with [$]"),
        (["20%", "0.3", "40"], "row 3.*lacks the %"),
        (["1:02:10", "1:10:45", "59:30"], "row 3.*minutes and seconds"),
        ([*map(str, range(20)), "<1", "<2", "<0.5", ">50"], "row 21.*'<1' is not a number"),
    ],
)
def test_cells_that_may_be_on_another_scale_than_their_column_are_refused(column, cells, message):
    with pytest.raises(es.InputError, match=message):
        column(cells)


@pytest.mark.parametrize("fraction", ["997", "999999", "9999999"])
def test_the_last_moment_of_9999_stays_in_that_year(column, fraction):
    last, other = column([f"9999-12-31 23:59:59.{fraction}", "2024-01-31 00:00:00.000001"])[0]
    assert (last.floor("s"), other) == (pd.Timestamp("9999-12-31 23:59:59"), JANUARY_31 + pd.Timedelta("1us"))


def test_threads_leave_the_warning_filters_alone(read, monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 4)
    days = pd.date_range("1990-01-01", periods=10_000)
    before = list(warnings.filters)
    table = read(pd.DataFrame(dict.fromkeys("abcd", days.strftime("%d %b %Y"))).to_csv(index=False))
    assert (table["d"] == days).all()
    assert warnings.filters == before
