"""Fit, suggest, update, predict and evaluate, as one job."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from samples import table

pytestmark = pytest.mark.usefixtures("quick_fits")


def write(label=lambda y: y):
    (X, y), (pool, labels) = table(200), table(2500, seed=1, shift=1)
    X.assign(y=label(y)).to_csv("train.csv", index=False)
    pool = pool.assign(id=[f"{row:05}" for row in pool.index], old=label(pool["b"]))
    pool.to_csv("pool.csv", index=False)
    pool.assign(y=label(labels))[:400].to_csv("test.csv", index=False)
    return label(labels)


def label_round(run, model, name, rows, labels):
    result = run(f"suggest {model} pool.csv --rows {rows} --out {name}")
    assert result.status == 0
    assert "Next: eigensieve update" in result.err
    chosen = pd.read_csv(name, dtype=str)
    assert chosen["y"].isna().all()
    assert list(chosen["id"]) == [f"{int(row) - 1:05}" for row in chosen["pool_row"]]
    places = chosen["pool_row"].astype(int).to_numpy() - 1
    chosen.assign(y=np.asarray(labels)[places]).to_csv(name, index=False)
    return places


def test_an_update_says_which_notices_are_from_the_fit(run):
    write()
    for name in ("train.csv", "test.csv"):
        rows = pd.read_csv(name)
        rows.assign(y=rows["y"].abs().map("${:.2f}".format)).to_csv(name, index=False)
    assert "Notice: train.csv: dropped currency" in run("fit train.csv --target y --out m").err
    told = run("update m --trusted test.csv --out m").err
    assert "Notice: test.csv: dropped currency" in told
    assert "Notice: The report also has 1 notice from the earlier fit" in told


def test_two_rounds_give_what_python_gives(run):
    labels, pool = write(), es.read_table("pool.csv")
    assert "eigensieve suggest m POOL" in run("fit train.csv --target y --out m").out
    model, first = es.load("m"), label_round(run, "m", "first.csv", 30, labels)
    assert np.array_equal(first, model.suggest(pool, 30))
    assert run("update m --trusted first.csv --out m").status == 0
    both = [*first, *label_round(run, "m", "second.csv", 20, labels)]
    assert len(set(both)) == 50

    refused = run("update m --trusted second.csv --out forgetful")
    assert (refused.status, Path("forgetful").exists()) == (2, False)
    assert "30 of the 30 trusted rows" in refused.err
    assert run("update m --trusted second.csv --out forgetful --replace").status == 0
    assert es.load("forgetful").report_.trusted_rows == 20
    result = run("update m --trusted first.csv --trusted second.csv --baseline old --out m --report r.html")
    assert result.out.splitlines()[1].startswith("Does it beat the current model? Yes.")
    assert Path("r.html").read_text("utf-8").split("<h2>")[1].startswith("Does it beat the current model?")
    np.testing.assert_allclose(
        es.load("m").predict(pool), model.update(pool.iloc[both], labels[both]).predict(pool), atol=1e-5
    )

    refit = json.loads(
        run("fit train.csv --trusted first.csv --trusted second.csv --baseline old --target y --out n --json").out
    )
    assert refit["trusted_rows"] == 50
    assert refit["baseline_metrics"] == json.loads(json.dumps(es.load("n").report_.to_dict()))["baseline_metrics"]
    assert refit["baseline_metrics"]["mae"]["value"] == pytest.approx((pool["old"] - labels)[both].abs().mean())


def test_a_pool_in_several_files_gives_the_same_rows(run):
    write()
    run("fit train.csv --target y --out m")
    pool = pd.read_csv("pool.csv", dtype=str)
    for index, part in enumerate((pool[:100], pool[100:2300], pool[2300:])):
        part.to_csv(f"part{index}.csv", index=False)
    assert run("suggest m 'part*.csv' --rows 25").out == run("suggest m pool.csv --rows 25").out != ""


def test_evaluate_gives_every_answer(run):
    write()
    run("fit train.csv --target y --out m")
    result, test = json.loads(run("evaluate m test.csv --baseline old --json").out), pd.read_csv("test.csv")
    errors = es.load("m").predict(test) - test["y"]
    assert result["metrics"]["mae"]["value"] == pytest.approx(errors.abs().mean())
    lead = np.square(test["old"] - test["y"]).mean() - np.square(errors).mean()
    assert result["alternatives"]["baseline"]["excess"]["value"] == pytest.approx(lead)
    assert result["importances"]["b"]["low"] > result["importances"]["spare"]["high"]


def test_evaluate_leaves_out_the_rows_that_corrected_the_model(run):
    write()
    (test := pd.read_csv("test.csv"))[:40].to_csv("trusted.csv", index=False)
    run("fit train.csv --trusted trusted.csv --target y --out m")
    result = json.loads(run("evaluate m test.csv --json").out)
    assert (result["rows"], result["unlabelled_rows"]) == (360, 0)
    assert result["loss"] == pytest.approx(np.square(es.load("m").predict(test) - test["y"])[40:].mean())
    assert run("evaluate m trusted.csv").status == 2
    test[39:].to_csv("one-alike.csv", index=False)  # as may happen by chance
    assert json.loads(run("evaluate m one-alike.csv --json").out)["rows"] == 361


def test_evaluate_keeps_rows_that_agree_with_trusted_ones_by_chance(run):
    for name, (X, y) in {"train": table(200), "trusted": table(30, 1), "test": table(100, 2)}.items():
        X[["colour"]].assign(y=y).to_csv(f"{name}.csv", index=False)
    run("fit train.csv --trusted trusted.csv --target y --out m")
    assert json.loads(run("evaluate m test.csv --json").out)["rows"] == 100


def test_the_threshold_is_for_the_rare_class(run):
    write(lambda y: np.where(y > 1.5, "bad", "good"))
    run("fit train.csv --target y --out m")
    result = run("predict m test.csv --threshold 0.1")
    predicted, truth = pd.read_csv(io.StringIO(result.out)), pd.read_csv("test.csv")["y"]
    assert "Naming 'bad'" in result.err
    assert list(predicted["prediction"] == "bad") == list(predicted["probability_bad"] >= 0.1)
    measured = json.loads(run("evaluate m test.csv --threshold 0.1 --baseline old --json").out)
    assert measured["metrics"]["recall"]["value"] == pytest.approx(
        (predicted["prediction"] == "bad")[truth == "bad"].mean()
    )


def test_predict_says_when_the_rows_have_changed(run):
    write()
    run("fit train.csv --target y --out m")
    assert "Notice" not in run("predict m test.csv").err
    pd.read_csv("test.csv").assign(a=lambda X: X["a"] * 2.54 + 30).to_csv("inches.csv", index=False)
    assert "Check that it is in the same unit" in run("predict m inches.csv").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("suggest m pool.csv --rows 0", "--rows is 0"),
        ("suggest m test.csv --rows 401", "test.csv has 400 rows"),
        ("suggest m pool.csv --rows 5 --out pool.csv", "would be overwritten"),
        ("update m --out n", "--trusted"),
        ("update m --trusted pool.csv --out n", "no column 'y'"),
        ("update m --trusted test.csv --out test.csv", "would be overwritten"),
        ("update m --trusted test.csv --out n --report m", "would be overwritten"),
        ("update m --trusted test.csv --baseline y --out n", "is the target"),
        ("update m --trusted test.csv --baseline odl --out n", "no column 'odl'"),
        ("fit train.csv --target y --baseline a --out n", "Pass --trusted too"),
        ("predict m test.csv --threshold 0.3", "predicts a number"),
        ("predict m test.csv --threshold 30", "from 0 to 1"),
    ],
)
def test_a_mistake_is_explained(run, line, message):
    write()
    run("fit train.csv --target y --out m")
    result = run(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
