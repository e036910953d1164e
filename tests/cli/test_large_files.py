"""Files that are read in pieces, and training rows that come in several files."""

import gc
import gzip
import json
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from eigensieve.cli import model_inputs
from eigensieve.reading import pieces
from eigensieve.reading.hints import Hints
from samples import regressor, table

PREDICT = "predict model.safetensors rows --keep note"


def text(rows, **options):
    return rows.to_csv(index=False, **options)


FORMS = {
    "plain": lambda rows: text(rows).encode(),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
    "utf-16": lambda rows: text(rows, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "cp1252": lambda rows: text(rows, sep=";", decimal=",").encode("cp1252"),
    "bare CR": lambda rows: text(rows.assign(note="x"), lineterminator="\r").encode(),
    "title and footer": lambda rows: f"Rows for the new site\n\n{text(rows)}\nSource: the new site\n".encode(),
    "parquet": lambda rows: rows.to_parquet(),
}


@pytest.fixture(scope="module")
def model():
    X, y = table(200)
    return regressor().fit(X.assign(day=pd.date_range("2024-01-01", periods=200)), y)


@pytest.fixture
def rows(run, model):
    es.save(model, "model.safetensors")
    X = table(400, 1)[0].round(4).assign(day="2024-03-01", note=np.resize(['a "b"\nc', "café", "# d, e"], 400))
    X.loc[::50, "colour"] = "mauve"
    return X


@pytest.mark.parametrize("form", FORMS)
def test_pieces_give_what_the_whole_file_gives(run, rows, form, monkeypatch):
    Path("rows").write_bytes(FORMS[form](rows))
    whole = run(PREDICT)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 3000)
    assert len(list(pieces.read_pieces(Path("rows"), Hints()))) > 3
    result = run(PREDICT + " --out out.csv")
    Path("whole.csv").write_text(whole.out)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv("whole.csv"), atol=1e-9)
    assert len(pd.read_csv("out.csv")) == 400
    assert "8 in 'colour'" in result.err


def test_a_late_piece_keeps_the_date_order_that_an_early_one_showed(run, rows, monkeypatch):
    days = pd.Series(pd.to_datetime(["2024-03-25"] + ["2024-03-01"] * 399))
    rows.assign(day=days).to_csv("rows", index=False)
    expected = run(PREDICT).out
    rows.assign(day=days.dt.strftime("%d/%m/%Y")).to_csv("rows", index=False)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 3000)
    Path("expected.csv").write_text(expected)
    assert run(PREDICT + " --out out.csv").status == 0
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv("expected.csv"), atol=1e-9)

    rows.assign(day=["25/03/2024"] + ["01/03/2024"] * 398 + ["03/25/2024"]).to_csv("rows", index=False)
    assert "another way than the rows before" in run(PREDICT).err


def test_a_late_mistake_is_located_and_leaves_no_output(run, rows, monkeypatch):
    rows.assign(a=[*rows.a[:-1], "oops"], note="x").to_csv("rows", index=False)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 3000)
    result = run(PREDICT + " --out out.csv")
    start, line = (int(result.err.split(words)[1].split(")")[0]) for words in ("from its line ", "(line "))
    assert (result.status, start + line - 1) == (2, 401)
    assert not Path("out.csv").exists()


@pytest.mark.usefixtures("quick_fits")
def test_a_pattern_fits_as_the_joined_file_does(run):
    X, y = table(200)
    rows = X.assign(code=["1", "2"] * 50 + ["1", "x", "y", "z"] * 25, y=y)
    rows.to_csv("joined.csv", index=False)
    rows[:100].to_csv("part-1.csv", index=False)
    rows[100:].iloc[:, ::-1].to_csv("part-2.csv", index=False)
    joined, parts = (
        json.loads(run(f"fit {name} --target y --out model.safetensors --json").out)
        for name in ("joined.csv", "part-*.csv")
    )
    assert parts["expected_loss"] == joined["expected_loss"]
    assert "No file matches" in run("fit none-*.csv --target y --out model.safetensors").err
    assert "an input as well" in run("fit part-*.csv --target y --out part-2.csv").err


@pytest.mark.usefixtures("quick_fits")
def test_a_device_that_is_not_there_is_named(run, rows):
    rows.assign(y=range(len(rows))).to_csv("rows", index=False)
    result = run("fit rows --target y --out other --device cuda:99")
    assert result.status == 2
    assert "'cuda:99' cannot be used" in result.err


def test_a_piece_is_freed_without_the_garbage_collector(run, rows, monkeypatch):
    """Beside torch's many objects a full collection is rare, so pieces caught in cycles would pile up."""
    Path("rows").write_text(text(rows), encoding="utf-8")
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1000)
    seen, alive, read = [], [], model_inputs.read_pieces

    def watched(*arguments):
        for piece in read(*arguments):
            seen.append(weakref.ref(piece))
            alive.append(sum(each() is not None for each in seen))
            yield piece

    monkeypatch.setattr(model_inputs, "read_pieces", watched)
    gc.disable()
    try:
        assert run(PREDICT).status == 0
    finally:
        gc.enable()
    assert len(seen) > 10
    assert max(alive) <= 3  # the first, the last and the new one
