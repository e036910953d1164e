"""What suggest writes comes back to update as it was in the pool."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigensieve as es
from eigensieve.files import escaped, unescaped
from samples import TINY, classifier, regressor, shrink_defaults

ROWS = 40
STEPS = np.arange(ROWS)
AWKWARD = ["+ve", "=A1", "'=A1", "'t Zand", "Málaga", "1-4", "007", "@b"]
both_formats = pytest.mark.parametrize("out", ["sheet.csv", "sheet.xlsx"])


@pytest.fixture(autouse=True)
def tiny_fits(monkeypatch):
    shrink_defaults(monkeypatch, **TINY)


def cells_of(name):
    if name.endswith(".xlsx"):
        return [["" if cell is None else cell for cell in row] for row in openpyxl.load_workbook(name).active.values]
    text = Path(name).read_text("utf-8-sig")
    return list(csv.reader(text.splitlines(), delimiter=text[len("pool_row")]))


def fill_in(name, labels):
    """Returns the rows' places in the pool."""
    header, *rows = cells_of(name)
    places = [int(row[0]) - 1 for row in rows]
    if name.endswith(".xlsx"):
        book = openpyxl.load_workbook(name)
        for line, place in enumerate(places, 2):
            book.active.cell(line, len(header), labels[place])
        book.save(name)
    else:
        first, *lines = Path(name).read_text("utf-8").splitlines()
        filled = [f"{line}{labels[place]}" for line, place in zip(lines, places, strict=True)]
        Path(name).write_text("\n".join([first, *filled, ""]), "utf-8")
    return places


def assert_round_trip(run, model, X, out, flags="", pool="pool.csv", target=""):
    """`X` is what the pool means."""
    es.save(model, "model")
    result = run(f"suggest model {pool} --rows 8 --out {out} {flags}")
    assert result.status == 0, result.err
    places = fill_in(out, labels := (2 * STEPS).tolist())
    result = run(f"update model --trusted {out} --out updated {target}")
    assert result.status == 0, result.err
    expected = model.update(X.take(places, axis=0), np.take(labels, places)).predict(X)
    np.testing.assert_allclose(es.load("updated").predict(X), expected, rtol=1e-9)
    return places


def fitted(X):
    return regressor(**TINY).fit(X, pd.Series(STEPS, name="y"))


@given(st.text("'=+-@1,a\t", max_size=5))
def test_an_escape_can_be_undone(text):
    assert unescaped(escaped(text)) == text
    assert not escaped(text).startswith(("=a", "+a", "-a", "@a"))


@both_formats
def test_awkward_cells_and_names_come_back(run, out):
    X = pd.DataFrame({"=a": AWKWARD * 5, "'=a": (STEPS - 30) / 10, "'b": AWKWARD[::-1] * 5})
    X.to_csv("pool.csv", index=False, sep=";", decimal=",")
    places = assert_round_trip(run, fitted(X), X, out)
    assert es.read_table(out).iloc[:, 1:-1].to_dict("list") == X.iloc[places].to_dict("list")
    if out.endswith(".csv"):
        assert Path(out).read_text("utf-8").startswith("\N{BYTE ORDER MARK}pool_row;'=a;''=a;'b;y\n")
        assert not [cell for row in cells_of(out) for cell in row if cell.startswith(("=", "+", "@"))]


def test_only_a_sheet_loses_its_apostrophes(run):
    Path("rows.csv").write_text("row,'=a\n1,'+ve\n2,'+ve\n")
    assert es.read_table("rows.csv")["'=a"].tolist() == ["'+ve"] * 2


def test_a_formula_after_a_comma_is_quoted_for_a_spreadsheet_that_splits_there(run):
    es.save(fitted(X := pd.DataFrame({"a": STEPS})), "model")
    X.assign(note="x,=A1,x").to_csv("pool.csv", index=False, sep=";")
    assert run("suggest model pool.csv --rows 1").out.endswith(',"x,=A1,x",\n')


@both_formats
@pytest.mark.parametrize(
    ("values", "written", "fit_sees", "flags"),
    [
        (1001 + STEPS, "{:,}".format, "{},5".format, "--decimal ."),
        ((1001 + STEPS) / 1000, lambda value: f"{value:.3f}".replace(".", ","), "{:.4f}".format, "--decimal ,"),
        (1001 + STEPS, lambda value: f"{value:,}".replace(",", "."), "{}.5".format, "--decimal ,"),
        ((1001 + STEPS) / 1e5, lambda value: f"{value:.3%}".replace(".", ","), "{:.4%}".format, "--decimal ,"),
        (np.where(STEPS % 2, STEPS, np.nan), lambda value: "-1" if np.isnan(value) else value, str, "--missing=-1"),
        (
            pd.to_datetime([f"2024-{1 + step % 12}-{1 + step // 4}" for step in STEPS]),
            "{:%d/%m/%Y}".format,
            lambda day: f"{day + pd.Timedelta(days=5):%m/%d/%Y}",
            "--dates day-first",
        ),
    ],
    ids=["thousands comma", "decimal comma", "thousands point", "percent", "missing", "dates"],
)
def test_what_a_flag_settled_needs_no_flag_again(run, out, values, written, fit_sees, flags):
    X = pd.DataFrame({"a": values, "b": STEPS % 7})
    X.assign(a=X["a"].map(fit_sees)).to_csv("train.csv", index=False)
    X.assign(a=X["a"].map(written)).to_csv("pool.csv", index=False, sep=";")
    assert_round_trip(run, fitted(es.read_table("train.csv")), X, out, flags)


@both_formats
def test_each_file_of_a_pool_keeps_its_own_order_of_dates(run, out):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=ROWS, freq="8D"), "b": STEPS % 7})
    X[:20].to_csv("pool-1.csv", index=False, date_format="%d/%m/%Y")
    X[20:].to_csv("pool-2.csv", index=False, date_format="%m/%d/%Y")
    assert_round_trip(run, fitted(X), X, out, pool="pool-?.csv")


@both_formats
def test_typed_columns_come_back(run, out):
    times = pd.date_range("2024-01-01", periods=ROWS, freq="31h")
    X = pd.DataFrame({"at": times, "wait": times - times[0], "x": np.sqrt(STEPS), "ok": STEPS % 3 == 0})
    X = X.assign(dose=(1001 + STEPS) / 1000, code=pd.Categorical(STEPS % 4), gaps=X["x"].mask(X["ok"]))
    X.to_parquet("pool.parquet")
    assert_round_trip(run, fitted(X), X, out, pool="pool.parquet")


def test_a_model_fitted_on_arrays_takes_its_sheet_back(run):
    X = np.c_[STEPS / 4, STEPS % 7]
    np.savetxt("pool.csv", X, delimiter=",")
    assert_round_trip(run, model := regressor(**TINY).fit(X, STEPS), X, "sheet.csv", target="--target=-1")
    assert model.report_.trusted_rows == 8


@pytest.mark.parametrize(("labels", "copied"), [(5, ["input_y"]), (None, [])])
def test_the_pool_s_own_row_numbers_and_labels_do_not_pass_for_the_sheet_s(run, labels, copied):
    X = pd.DataFrame({"a": STEPS / 4})
    X.assign(y=labels, pool_row=STEPS + 500).to_csv("pool.csv", index=False)
    assert_round_trip(run, fitted(X), X, "sheet.csv")
    assert cells_of("sheet.csv")[0] == ["pool_row", "a", *copied, "input_pool_row", "y"]


def test_a_workbook_has_text_as_text_and_numbers_as_numbers(run):
    X = pd.DataFrame({"band": ["1-4", "=A1"] * 20, "x": STEPS + 0.5})
    es.save(classifier(**TINY).fit(X, pd.Series(["+ve", "-ve"] * 20, name="y")), "model")
    X.assign(code="007", id=1234567890123456789).to_csv("pool.csv", index=False)
    assert run("suggest model pool.csv --rows 8 --out sheet.xlsx").status == 0
    for place, band, x, code, long, label in openpyxl.load_workbook("sheet.xlsx").active.iter_rows(min_row=2):
        assert [band.value, x.value] == X.iloc[place.value - 1].tolist()
        assert (code.value, long.value, label.value) == ("007", "1234567890123456789", None)
        assert (band.data_type, {cell.number_format for cell in (band, code, long, label)}) == ("s", {"@"})


def test_classes_that_look_like_formulas_come_back(run):
    X, labels = pd.DataFrame({"x": STEPS / 4}), ["+ve", "-ve"] * 20
    es.save(classifier(**TINY).fit(X, pd.Series(labels, name="+y")), "model")
    (X + 0.1).to_csv("pool.csv", index=False)
    run("suggest model pool.csv --rows 20 --out sheet.csv")
    fill_in("sheet.csv", ["'+ve", "-ve", "+ve", "'-ve"] * 10)
    assert run("update model --trusted sheet.csv --out model").status == 0
    assert es.load("model").classes_.tolist() == ["+ve", "-ve"]


def test_unknown_values_are_named_on_the_terminal_alone(run):
    X = pd.DataFrame({"band": ["1-4", "5-9"] * 20, "x": STEPS / 4})
    es.save(classifier(**TINY).fit(X, pd.Series(["low", "high"] * 20, name="y")), "model")
    X["x"] += 0.1
    X.assign(band=["4-Jan", *X["band"][1:]], y=["hihg", *["high", "low", "high"] * 13]).to_csv("new.csv", index=False)
    updated = run("update model --trusted new.csv --out updated --report page --json")
    for result in (updated, run("evaluate model new.csv"), run("predict model new.csv")):
        assert "1 in 'band': '4-Jan'" in result.err
    assert "'hihg'" in updated.err
    assert "'hihg'" in run("evaluate model new.csv").err
    assert b"4-Jan" not in Path("updated").read_bytes() + Path("page").read_bytes() + updated.out.encode()
