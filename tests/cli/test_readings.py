"""A model reads new rows as its fit read the training rows."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from eigensieve.cli import main
from samples import TINY, regressor, shrink_defaults

HEADER = "town;income;seen;discount;sales_to_date;wait\n"
ROW = {
    "town": "Омск",
    "income": 4250,
    "seen": pd.Timestamp("2020-03-05"),
    "discount": 0.2,
    "sales_to_date": 45_000,
    "wait": pd.Timedelta("90min"),
}
LINE = "Омск;4.250;05/03/2020;20%;45000;1:30:00\n"
BLANK = dict.fromkeys(ROW)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Fitted on a file that needs every flag."""
    folder, rng = tmp_path_factory.mktemp("readings"), np.random.default_rng(0)
    lines = [
        f"{rng.choice(['Омск', 'Яя', 'Total', '#1', 'ND'])};{rng.integers(1, 9)}.{rng.integers(100, 999)};"
        f"{rng.integers(1, 13):02}/{rng.integers(1, 13):02}/2020;{rng.integers(40)}%;"
        f"{rng.choice([-999, rng.integers(200_000)], p=[0.1, 0.9])};{rng.integers(9)}:30:00;{rng.integers(1, 9)}.500\n"
        for _ in range(80)
    ]
    (folder / "train").write_text(HEADER.replace("\n", ";y\n") + "".join(lines), encoding="cp1251")
    flags = "--target y --task regression --decimal , --dates day-first --missing=-999 --missing ND --encoding cp1251"
    with pytest.MonkeyPatch.context() as patch:
        shrink_defaults(patch, **TINY)
        assert main(["fit", str(folder / "train"), "--out", str(folder / "model"), *flags.split()]) == 0
    return folder / "model"


@pytest.fixture(scope="module")
def model(saved):
    return es.load(saved)


@pytest.fixture
def predict(run, saved):
    def predict(text, flags="", encoding="utf-8"):
        Path("new").write_text(text, encoding=encoding)
        return run(f"predict {saved} new {flags}")

    return predict


def assert_predicts(result, model, *rows):
    assert result.status == 0, result.err
    found = pd.read_csv(io.StringIO(result.out))["prediction"]
    np.testing.assert_allclose(found, model.predict(pd.DataFrame(rows)), rtol=1e-9)


@pytest.mark.parametrize(
    ("written", "rewritten", "flags", "changes"),
    [
        ("", "", "", {}),
        ("45000", "-999", "", {"sales_to_date": None}),
        ("45000", "-999,0", "", {"sales_to_date": None}),
        ("4.250", "ND", "", {"income": None}),
        ("Омск", "ND", "", {"town": None}),
        ("05/03/2020", "ND", "", {"seen": None}),
        ("45000", "unknown", "--missing unknown", {"sales_to_date": None}),
        ("", "", "--decimal .", {"income": 4.25}),
        ("", "", "--dates month-first", {"seen": pd.Timestamp("2020-05-03")}),
        ("4.250", "4250.5", "", {"income": 4250.5}),
        ("4.250", "4,250.5", "", {"income": 4250.5}),
        ("45000", "45000.5", "", {"income": 4.25, "sales_to_date": 45_000.5}),
        ("05/03/2020", "03/25/2020", "", {"seen": pd.Timestamp("2020-03-25")}),
        ("20%", "0,2", "", {}),
        ("1:30:00", "PT1H30M", "", {}),
        ("1:30:00", "0 days 01:30:00", "", {}),
    ],
)
def test_a_lone_row_is_read_by_the_fit_unless_a_flag_or_the_file_says_otherwise(
    predict, model, written, rewritten, flags, changes
):
    line = LINE.replace(written, rewritten) if written else LINE
    assert_predicts(predict(HEADER + line, flags), model, ROW | changes)
    assert_predicts(predict(line, flags), model, ROW | changes)
    if not flags:
        texts = dict(zip(ROW, line.strip().split(";"), strict=True))
        np.testing.assert_allclose(model.predict(texts), model.predict(ROW | changes), rtol=1e-9)


def test_a_code_for_missing_is_remembered_among_stored_numbers(model):
    assert model.predict(ROW | {"sales_to_date": -999}) == model.predict(ROW | {"sales_to_date": None})


def test_the_encoding_is_remembered(predict, model):
    assert_predicts(predict(HEADER + LINE.replace("Омск", "Яя"), encoding="cp1251"), model, ROW | {"town": "Яя"})


@pytest.mark.parametrize(
    ("written", "rewritten", "message"),
    [
        ("20%", "20", "column 'discount': '20' lacks the training rows' %"),
        ("1:30:00", "5400", "column 'wait': '5400' is not a duration"),
        ("4.250", "1:30:00", "column 'income': '1:30:00' is not a number"),
        ("4.250", "2020-03-05", "column 'income'.* is not a number"),
    ],
)
def test_another_unit_is_refused(predict, model, written, rewritten, message):
    line = LINE.replace(written, rewritten)
    assert predict(HEADER + LINE + line).status == predict(HEADER + line).status == 2
    with pytest.raises(es.InputError, match=message):
        model.predict(dict(zip(ROW, line.strip().split(";"), strict=True)))


def test_a_new_currency_is_noticed(predict):
    assert "found € where the training rows had none, in 'income'" in predict(HEADER + LINE.replace("4.2", "€4.2")).err


def test_percentages_above_100_may_come_back_as_bare_numbers():
    fit = regressor(**TINY).fit(pd.DataFrame({"growth": [f"{5 * step}%" for step in range(50)]}), np.arange(50))
    assert fit.predict({"growth": "1.5"}) == fit.predict({"growth": "150%"})


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("Яя;ND;ND;ND;ND;ND\n", BLANK | {"town": "Яя"}),
        (";ND;ND;;;\n", BLANK),
        ("Яя;;;;;\n", BLANK | {"town": "Яя"}),
        ("#1;;;;;\n", BLANK | {"town": "#1"}),
        ("New town;;;;;\n", BLANK | {"town": "New town"}),
        ("Total;;;;90000;\n", BLANK | {"town": "Total", "sales_to_date": 90_000}),
        (";;;;;2 days\n", BLANK | {"wait": pd.Timedelta("2D")}),
        (LINE.replace("Омск", ""), ROW | {"town": None}),
    ],
)
@pytest.mark.parametrize("header", [HEADER, ""], ids=["header", "no header"])
def test_a_sparse_row_is_predicted_first_last_and_alone(predict, model, header, line, row):
    assert_predicts(predict(header + line + 2 * LINE), model, row, ROW, ROW)
    assert_predicts(predict(header + 2 * LINE + line), model, ROW, ROW, row)
    assert_predicts(predict(header + line), model, row)


@pytest.mark.parametrize(
    "text",
    [
        "Our towns;;;;;\n" + HEADER + 2 * LINE,
        "Our towns\n\n" + 2 * LINE,
        HEADER + ";EUR;-;%;EUR;h\n" + 2 * LINE,
        HEADER + 2 * LINE + "Sum;8.500;;;90000;\n\nSource: us\n",
        2 * LINE.replace("\n", ";;;\n"),
    ],
    ids=["title", "title without a header", "units", "totals and notes", "empty columns without a header"],
)
def test_what_cannot_be_data_is_still_skipped(predict, model, text):
    assert_predicts(predict(text), model, ROW, ROW)


def test_evaluate_reads_the_label_as_the_fit_did(run, saved, model):
    labelled = "".join(LINE.replace("\n", f";{label}\n") for label in ("2.500", "-999", "ND"))
    Path("new").write_text(HEADER.replace("\n", ";y\n") + labelled, encoding="utf-8")
    result = json.loads(run(f"evaluate {saved} new --json").out)
    assert (result["rows"], result["unlabelled_rows"]) == (1, 2)
    assert result["loss"] == pytest.approx((model.predict(ROW)[0] - 2500) ** 2)


def test_what_read_table_guessed_gives_way_to_the_fit(model, tmp_path):
    (path := tmp_path / "new").write_text((HEADER + 2 * LINE).replace(";", "\t").replace("05/03/2020", "2020-03-05"))
    table = es.read_table(path)
    assert table["income"][0] == 4.25
    for rows in (table, table[1:], table[1:].reset_index(drop=True), table.iloc[:, ::-1]):
        np.testing.assert_allclose(model.predict(rows), model.predict(ROW)[0], rtol=1e-9)
    table.loc[0, "income"] = 3000
    assert model.predict(table[:1]) == model.predict(ROW | {"income": 3000})


def test_what_the_fit_left_open_is_settled_by_a_column_that_it_does_not_use(tmp_path):
    fit = regressor(**TINY).fit(pd.DataFrame({"x": np.arange(50) / 10}), np.arange(50))
    (tmp_path / "new").write_text("x;other\n1,234;0,5\n")
    assert fit.predict(es.read_table(tmp_path / "new")) == fit.predict({"x": 1.234})


@pytest.mark.parametrize(("separator", "text"), [(":", "x\n4,25\n"), (":", "4,25:7\n"), (";", "4,25\n")])
def test_the_separator_is_remembered(run, monkeypatch, separator, text):
    shrink_defaults(monkeypatch, **TINY)
    pd.DataFrame({"x": np.arange(50) / 4, "y": np.arange(50)}).to_csv("train", sep=separator, decimal=",", index=False)
    assert run(f"fit train --target y --out model --separator '{separator}'").status == 0
    Path("new").write_text(text)
    assert_predicts(run("predict model new"), es.load("model"), {"x": 4.25})


def test_columns_labelled_by_numbers_match_a_files_header(run):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=[2019, 2020])
    es.save(fit := regressor(**TINY).fit(X, X[2019].rename("y")), "model")
    X.iloc[:3, ::-1].to_csv("new", index=False)
    assert_predicts(run("predict model new --header 1"), fit, *X[:3].to_dict("records"))
