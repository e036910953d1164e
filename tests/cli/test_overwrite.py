"""A command replaces only its own kind of output, and never labels."""

import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import eigensieve as es
from samples import TINY, regressor, shrink_defaults, table

WRITERS = {
    "model": "update start --trusted rows.csv --out {}",
    "report": "update start --trusted rows.csv --out spare --report {}",
    "predictions": "predict start pool.csv --keep id --out {}",
    "sheet": "suggest start pool.csv --rows 5 --out {}",
}
FITS = ["fit rows.csv --target y --out {}", "fit rows.csv --target y --out spare --report {}"]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    es.save(regressor(**TINY).fit(*table(60)), path := tmp_path_factory.mktemp("start") / "start")
    return path


@pytest.fixture(autouse=True)
def files(run, start, monkeypatch):
    shrink_defaults(monkeypatch, **TINY)
    shutil.copy(start, "start")
    X, y = table(20, 1)
    X.assign(y=y).to_csv("rows.csv", index=False)
    X.assign(id=X.index, notes="").to_csv("pool.csv", index=False)


def assert_kept(run, line, name="out"):
    before = Path(name).read_bytes()
    result = run(line.format(name))
    assert (result.status, result.out, Path(name).read_bytes()) == (2, "", before)
    assert "--overwrite" in result.err


@pytest.mark.parametrize("kind", WRITERS)
def test_an_output_replaces_its_own_kind_and_an_empty_file_and_no_other(run, kind):
    Path("out").touch()
    assert run(WRITERS[kind].format("out")).status == run(WRITERS[kind].format("out")).status == 0
    for other in WRITERS.keys() - {kind}:
        assert_kept(run, WRITERS[other])


@pytest.mark.parametrize("line", [*WRITERS.values(), *FITS])
def test_a_table_is_replaced_only_on_request_and_an_input_never(run, line):
    shutil.copy("rows.csv", "out")
    assert_kept(run, line)
    assert run(line.format("out") + " --overwrite").status == 0
    assert Path("out").read_bytes() != Path("rows.csv").read_bytes()
    given = "rows.csv" if "rows.csv" in line else "pool.csv"
    assert "is an input as well" in run(line.format(given) + " --overwrite").err


def one_label(sheet):
    return sheet.assign(y=[None] * (len(sheet) - 1) + [0])


EDITS = {
    "one label": lambda sheet: one_label(sheet).to_csv("out", index=False),
    "semicolons": lambda sheet: one_label(sheet).to_csv("out", index=False, sep=";"),
    "UTF-16": lambda sheet: one_label(sheet).to_csv("out", index=False, sep="\t", encoding="utf-16"),
    "a workbook": lambda sheet: one_label(sheet).to_excel("out.xlsx", index=False) or Path("out.xlsx").replace("out"),
    "an empty column after the labels": lambda sheet: one_label(sheet).assign(checked="").to_csv("out", index=False),
    "a new last column": lambda sheet: sheet.assign(truth=1).to_csv("out", index=False),
    "a new inner column": lambda sheet: sheet.insert(3, "truth", 1) or sheet.to_csv("out", index=False),
    "a column that the pool left blank": lambda sheet: sheet.assign(notes="high").to_csv("out", index=False),
    "a cell past the header": lambda sheet: Path("out").write_text(sheet.to_csv(index=False).rstrip() + ",7\n"),
    "a note below": lambda sheet: Path("out").write_text(sheet.to_csv(index=False) + "all are 7\n"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("line", [WRITERS["sheet"], WRITERS["predictions"] + " --keep notes"])
def test_labels_are_kept_wherever_they_were_typed(run, line, edit):
    assert run(line.format("out")).status == 0
    EDITS[edit](pd.read_csv("out"))
    assert_kept(run, line)


def test_predictions_replace_those_that_kept_other_columns(run):
    assert run("predict start pool.csv --keep id,1 --out out").status == 0
    assert run("predict start pool.csv --out out").status == 0


def test_predictions_beside_labels_are_kept(run):
    line = "predict start rows.csv --keep y --out {}"
    assert run(line.format("out")).status == 0
    assert_kept(run, line)


@pytest.mark.parametrize(
    "edit",
    [
        lambda book: book.active.cell(3, book.active.max_column, 0),
        lambda book: book.active.cell(3, 20, 7),
        lambda book: book.create_sheet().append([7]),
        lambda book: setattr(book.active["A2"], "comment", openpyxl.comments.Comment("7", "me")),
    ],
    ids=["label", "margin", "other sheet", "comment"],
)
def test_a_workbook_is_replaced_until_something_is_typed(run, edit):
    line = WRITERS["sheet"]
    assert run(line.format("out.xlsx")).status == run(line.format("out.xlsx")).status == 0
    edit(book := openpyxl.load_workbook("out.xlsx"))
    book.save("out.xlsx")
    assert_kept(run, line, "out.xlsx")


def test_the_demo_runs_again_but_keeps_what_was_typed_into_its_tables(run):
    assert run("demo .").status == run("demo .").status == 0
    for name in ("simulated-suggested.csv", "simulated-labelled.csv", "simulated-pool.csv"):
        before = Path(name).read_bytes()
        pd.read_csv(name).assign(rent=1).to_csv(name, index=False)
        assert_kept(run, "demo .", name)
        Path(name).write_bytes(before)
    Path("simulated-suggested.csv").write_text("mine")
    assert run("demo . --overwrite").status == 0


def test_a_refusal_does_not_wait_for_torch(run):
    line = "update start --trusted rows.csv --out start --report pool.csv"
    command = [sys.executable, "-X", "importtime", "-m", "eigensieve", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "pool.csv exists" in result.stderr
    assert "torch" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
