"""Model files of every format version open whole, and predict what they did when they were saved."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from eigensieve.cli import main
from fixtures import write
from samples import brier, mse

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = [
    pytest.param(path.with_suffix(".safetensors"), id=f"{path.stem}-{path.parent.name[-1]}")
    for path in sorted(FIXTURES.glob("version-*/*.json"))
]


def saved(path):
    return json.loads(path.with_suffix(".json").read_text())


def assert_same(found, expected):
    if isinstance(np.ravel(expected)[0], float):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)  # the encoded columns are float32
    else:
        assert list(found) == expected


@pytest.mark.parametrize("path", FILES)
def test_it_predicts_the_same(path):
    model, rows = es.load(path), pd.read_csv(path.with_name("rows.csv"), parse_dates=["when"])
    for method, expected in saved(path)["predictions"].items():
        assert_same(getattr(model, method)(rows.iloc[:, :6] if "arrays" in path.stem else rows), expected)


@pytest.mark.parametrize("path", FILES)
def test_the_command_predicts_the_same(path, tmp_path):
    rows = pd.read_csv(path.with_name("rows.csv"), dtype=str, keep_default_na=False)
    rows.iloc[:, : 6 if "arrays" in path.stem else None].to_csv(tmp_path / "rows.csv", index=False)
    assert main(["predict", str(path), str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out.csv")]) == 0
    assert_same(pd.read_csv(tmp_path / "out.csv")["prediction"], saved(path)["predictions"]["predict"])


@pytest.mark.parametrize("path", FILES)
def test_its_arguments_and_report_survive_another_save(path, tmp_path):
    es.save(es.load(path), tmp_path / "again")
    model = es.load(tmp_path / "again")
    assert model.get_params().items() >= saved(path)["parameters"].items()
    assert json.loads(json.dumps(model.report_.to_dict())).items() >= saved(path)["report"].items()
    model.report_.save_html(tmp_path / "report.html")
    assert "90% interval" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_a_released_model_still_takes_suggestions_and_an_update(name, version):
    model, (X, y) = es.load(FIXTURES / f"version-{version}" / f"{name}.safetensors"), write.rows(600, 3, 1.0)
    labels, loss = (y, mse) if name == "regressor" else (write.graded(y), brier)
    before, rows = loss(model, X, labels), model.suggest(X, 60)
    model.update(X.iloc[rows], labels.iloc[rows], replace=True)
    assert loss(model, X, labels) < 0.7 * before
    assert model.report_.expected_loss.low < loss(model, X, labels) < model.report_.expected_loss.high


def test_a_model_of_version_2_keeps_its_codes_for_missing():
    model = es.load(FIXTURES / "version-2" / "regressor.safetensors")
    rows = pd.read_csv(FIXTURES / "version-2" / "rows.csv", parse_dates=["when"])
    for code in (-99, 1e6):
        np.testing.assert_array_equal(model.predict(rows.assign(size=code)), model.predict(rows.assign(size=np.nan)))
