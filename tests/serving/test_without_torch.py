"""Loading and predicting need only what requirements-serving.txt lists."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import eigensieve as es
from fixtures import write
from samples import TINY, regressor

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
CSV = FIXTURES / "version-2" / "rows.csv"


def requirements():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return needed, re.findall(r"(?m)^\w.*", (ROOT / "requirements-serving.txt").read_text())


def test_the_requirements_for_serving_are_some_of_the_package_s():
    needed, serving = requirements()
    assert set(serving) < set(needed)
    assert not any(each.startswith("torch") for each in serving)


def test_models_of_every_version_are_served_without_importing_torch(tmp_path):
    X, y = write.rows(60, 0, 0)
    es.save(regressor(**TINY).fit(X[:40], y[:40], X[40:], y[40:]), tmp_path / "new")
    models = [path for path in FIXTURES.glob("*/*.safetensors") if not path.name.startswith("change")]
    command = [sys.executable, Path(__file__).with_name("serve.py"), CSV, *models, tmp_path / "new"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("prediction,") == len(models) + 1


def test_what_needs_torch_says_so(monkeypatch):
    model, rows = es.load(CSV.with_name("regressor.safetensors")), es.read_table(CSV)
    monkeypatch.delitem(sys.modules, "eigensieve.estimators.suggestion", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(es.InputError, match="suggest needs torch"):
        model.suggest(rows, 2)
