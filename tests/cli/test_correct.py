import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from samples import graded, table


def write(name, rows, seed, **more):
    X, y = table(rows, seed, shift=1)
    frame = X.assign(score=table(rows, seed, noise=0)[1], y=y).assign(**more)
    frame.to_csv(name, index=False)
    return frame


def test_a_column_of_numbers_is_corrected_from_the_shell(run):
    write("trusted.csv", 50, 1)
    new = write("new.csv", 400, 2)
    result = run("correct trusted.csv --target y --base score --pool new.csv --out model --report page.html")
    assert "Does it beat the current model? Yes. Its root mean squared error is" in result.out
    predicted = run("predict model new.csv --out out.csv")
    assert np.mean((pd.read_csv("out.csv")["prediction"] - new["y"]) ** 2) < 0.15
    model = es.load("model")
    assert f"is about {model.estimate_mean(new).value:.3g} (90% interval" in predicted.err
    assert f"expect a root mean squared error of {model.estimate_loss(new).value ** 0.5:.3g}" in predicted.err
    assert run("suggest model new.csv --rows 5").status == run("evaluate model new.csv").status == 0
    new.drop(columns="score").to_csv("new.csv", index=False)
    assert "no column 'score'" in run("predict model new.csv").err


def test_classes_take_a_column_each(run):
    shares = {
        name: (lambda X, name=name: 0.1 + 0.7 * (graded(X["score"]) == name)) for name in ("low", "middle", "high")
    }
    write("trusted.csv", 60, 1, **shares, y=lambda X: graded(X["y"]))
    command = "correct trusted.csv --target y --out model --json --base low=low --base middle=middle"
    assert "sum to" in run(command).err
    assert "CLASS=COLUMN" in run(f"{command} --base high").err
    assert json.loads(run(f"{command} --base high=high").out)["trusted_rows"] == 60
    assert "cannot be the base" in run("correct trusted.csv --target y --base y --out model").err


@pytest.mark.usefixtures("quick_fits")
def test_the_threshold_of_a_fit_is_kept_until_another_is_given(run):
    write("train.csv", 200, 0, y=lambda X: X["y"] > 2)
    write("new.csv", 60, 1, y=lambda X: X["y"] > 2)
    assert run("fit train.csv --target y --threshold 0.1 --out model").status == 0
    for flag, threshold in (("", 0.1), ("--threshold 0.8", 0.8), ("", 0.8)):
        run(f"update model --trusted new.csv --out model {flag}")
        run("predict model new.csv --out out.csv")
        table = pd.read_csv("out.csv")
        assert (table["prediction"] == (table["probability_True"] >= threshold)).all()


@pytest.mark.usefixtures("quick_fits")
def test_sites_keep_their_spelling_and_may_be_the_groups(run):
    for name, seed, sites in (
        ("train.csv", 0, ["01", "1", "02", "03", "04", "05"]),
        ("new.csv", 1, ["01", "B7", "09"]),
    ):
        write(name, 240, seed, shop=np.resize(sites, 240), year=np.arange(240) // 12 + 2000 + 20 * seed)
    result = run("fit train.csv --trusted new.csv --target y --site shop --group shop --time year --out model")
    assert "At a new site, expect" in result.out
    assert "units of 'year' after the last labels" in result.out
    assert {each.name: each.labels for each in es.load("model").report_.sites} == {
        "01": 120,
        "B7": 80,
        "09": 80,
    }
    assert "cannot be the site" in run("fit train.csv --target y --site y --out model").err


@pytest.mark.usefixtures("quick_fits")
def test_doubtful_labels_are_listed_first_and_their_file_is_kept(run):
    rows = write("train.csv", 300, 0, y=lambda X: X["y"].mask(X.index == 41, 30), note=["=1+1", "fine"] * 150)
    assert run(command := "fit train.csv --target y --out model --label-errors check.csv").status == 0
    listed = pd.read_csv("check.csv")
    assert (len(listed), listed["row"][0], listed["given_label"][0]) == (300, 42, 30)
    assert listed["likely_label"][0] == pytest.approx(table(300, shift=1)[1][41], abs=1.5)
    assert listed["a"][0] == pytest.approx(rows["a"][41])
    assert ",=1+1" not in Path("check.csv").read_text()
    assert "--overwrite" in run(command).err
