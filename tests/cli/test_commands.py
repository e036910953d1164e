import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from samples import brier, graded, mse, table

pytestmark = pytest.mark.usefixtures("quick_fits")
FIT = "fit train.csv --trusted trusted.csv --target y --out model.safetensors"


def write_tables(relabel=lambda y: y):
    for name, (X, y) in {"train": table(200), "trusted": table(30, 1, 1), "test": table(100, 2, 1)}.items():
        X.assign(y=relabel(y)).to_csv(f"{name}.csv", index=False)
    return X, relabel(y)


def test_regression_from_fit_to_evaluate(run):
    X, y = write_tables()
    fitted = run(FIT)
    assert fitted.status == 0
    assert "Chose regression" in fitted.err
    assert "200 training and 30 trusted rows" in fitted.out

    model = es.load("model.safetensors")
    predictions = pd.read_csv(io.StringIO(run("predict model.safetensors test.csv").out))
    assert list(predictions) == ["prediction", "low", "high"]
    np.testing.assert_allclose(predictions, np.c_[model.predict(X), model.predict_interval(X)], atol=1e-6)
    assert json.loads(run("evaluate model.safetensors test.csv --json").out)["loss"] == pytest.approx(mse(model, X, y))


def test_classification_from_fit_to_evaluate(run):
    X, y = write_tables(graded)
    summary = json.loads(run(FIT + " --json").out)
    model = es.load("model.safetensors")
    assert (summary["task"], summary["expected_loss"]["value"]) == ("classification", model.report_.expected_loss.value)

    assert run("predict model.safetensors test.csv --out p.csv").out == ""
    predictions = pd.read_csv("p.csv")
    assert list(predictions) == ["prediction", "probability_high", "probability_low", "probability_middle"]
    assert list(predictions["prediction"]) == list(model.predict(X))
    measured = json.loads(run("evaluate model.safetensors test.csv --json").out)
    assert (measured["loss"], measured["accuracy"]) == pytest.approx((brier(model, X, y), model.score(X, y)))


def test_a_class_that_the_model_never_saw_counts_as_wrong(run):
    X, _ = write_tables(graded)
    run(FIT)
    X.assign(y="other").to_csv("test.csv", index=False)
    result = run("evaluate model.safetensors test.csv --json")
    assert "never saw" in result.err
    assert json.loads(result.out)["loss"] == pytest.approx(1 + brier(es.load("model.safetensors"), X, ["other"] * 100))


def test_the_task_can_be_overridden(run):
    write_tables(lambda y: y.round().clip(0, 2))
    assert run(FIT + " --task classification").status == 0
    assert isinstance(es.load("model.safetensors"), es.SieveClassifier)
    assert run(FIT + " --task regression").err == ""
    assert isinstance(es.load("model.safetensors"), es.SieveRegressor)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target y --out m", "Cannot read absent.csv"),
        ("fit train.csv --target colur --out m", "train.csv has no column 'colur'. Did you mean 'colour'?"),
        ("fit train.csv --target y --out absent/m", "there is no folder"),
        ("fit train.csv --target y --out train.csv", "would be overwritten"),
        ("fit train.csv --target colour --task regression --out m", "train.csv, row 1, column 'colour'"),
        ("fit train.csv --out m", "--target"),
        ("predict train.csv test.csv", "not a model file"),
        ("evaluate absent test.csv", "Cannot read absent"),
        ("demo train.csv", "Cannot make the folder"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_changes_no_file(run, line, message):
    write_tables()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line)
    assert (result.status, result.out, result.err.count("Error: ")) == (2, "", 1)
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_demo_shows_the_commands_that_it_ran(run):
    shown = run("demo 'my demo'").out
    assert "simulated" in shown
    commands = [line.removeprefix("$ eigensieve ") for line in shown.splitlines() if line.startswith("$ ")]
    assert [command.split()[0] for command in commands] == ["fit", "suggest", "update", "evaluate"]
    for command in commands:
        result = run(command)
        assert result.status == 0
        assert result.out in shown


def output_and_imports(line):
    command = [sys.executable, "-X", "importtime", "-m", "eigensieve", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_help_loads_neither_torch_nor_scikit_learn():
    output, imports = output_and_imports("fit --help")
    assert "--trusted" in output
    assert not imports & {"torch", "sklearn", "pandas"}


def test_predict_waits_for_no_library_that_it_can_do_without(run):
    write_tables()
    run(FIT)
    output, imports = output_and_imports("predict model.safetensors test.csv")
    assert output == run("predict model.safetensors test.csv").out
    assert "pandas" in imports
    assert not [name for name in imports if name.startswith(("torch", "sklearn", "scipy.stats"))]
