"""What the commands make of several files together."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from eigensieve.cli import main
from eigensieve.estimators import fitting
from samples import TINY, regressor, shrink_defaults, table

FIT = "fit train.csv --trusted trusted.csv --target y --out model"
PREDICT = "predict model new.csv"


@pytest.fixture(autouse=True)
def tiny_fits(monkeypatch):
    shrink_defaults(monkeypatch, **TINY)


def rows(count, seed):
    X, y = table(count, seed)
    return X.assign(y=y).round(2)


TRAIN, TRUSTED, NEW = rows(60, 0), rows(20, 1), rows(8, 2)


def write(train=TRAIN, trusted=TRUSTED, new=NEW, **options):
    for name, each in {"train": train, "trusted": trusted, "new": new}.items():
        each.to_csv(f"{name}.csv", index=False, **options)


def predicted(run, fit=FIT, predict=PREDICT):
    for result in (run(fit), run(predict)):
        assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out), dtype=str, keep_default_na=False)


def test_files_saved_in_different_ways_agree(run):
    write()
    clean = predicted(run)
    TRAIN.to_excel("train.xlsx", index=False)
    retyped = TRUSTED.assign(colour=TRUSTED["colour"].str.upper() + " ").rename(columns=str.title).iloc[:, ::-1]
    retyped.to_csv("trusted.csv", index=False, sep=";", decimal=",", encoding="utf-16", na_rep="?")
    NEW.drop(columns="y").assign(unused="01/02/2024").to_csv("new.csv", index=False, sep="\t", na_rep="n/a")
    pd.testing.assert_frame_equal(predicted(run, FIT.replace("train.csv", "train.xlsx")), clean)


@pytest.mark.parametrize("target", ["1", "-5", "column_1"])
def test_files_without_a_header_match_by_position(run, target):
    write()
    clean, order = predicted(run), ["y", "a", "b", "colour", "spare"]
    write(TRAIN[order], TRUSTED[order], NEW[order[1:]], header=False)
    pd.testing.assert_frame_equal(predicted(run, FIT.replace("--target y", f"--target {target}")), clean)
    assert "by position" in run(PREDICT).err
    NEW[order[2:]].to_csv("new.csv", index=False, header=False)
    assert "has 3 columns and the training file has 5" in run(PREDICT).err


def test_flags_settle_what_the_files_leave_open(run):
    tables = [
        each.assign(day=pd.Timestamp("2024-02-01") + 31 * pd.to_timedelta(each.index % 2, "D"))
        for each in (TRAIN, TRUSTED, NEW)
    ]
    tables = [each.assign(b=(each["b"] * 100).round() + 2000).rename(columns={"a": '["a"]'}) for each in tables]
    write(*tables)
    clean = predicted(run, FIT + """ --ignore '["a"]'""")
    retyped = (each.assign(b=each["b"].map("{:,.0f}".format)).drop(columns='["a"]') for each in tables)
    write(*retyped, sep=":", date_format="%d/%m/%Y", na_rep="-9")
    flags = " --separator : --missing -9 --missing=- --decimal ."
    assert "--dates day-first" in run(FIT + flags).err
    flags += " --dates day-first"
    pd.testing.assert_frame_equal(predicted(run, FIT + flags, PREDICT + flags), clean)


def test_codes_keep_one_type_in_every_file(run):
    train = TRAIN.assign(colour=["01", "02", "A7", "B"] * 15, flag=["yes", "no"] * 30, area=["EU", "NA", None] * 20)
    new = NEW.assign(colour="01", flag="yes", area="NA")
    write(train, train[:20].assign(y=TRUSTED["y"]), new)
    clean = predicted(run)
    write(train, train[:20].assign(y=TRUSTED["y"]), new.assign(colour=1.0, flag=True))
    pd.testing.assert_frame_equal(predicted(run), clean)
    assert all("clearly shifted" in line for line in run(PREDICT).err.splitlines()[:-2])  # and no value is unknown


@pytest.mark.parametrize(
    ("pair", "in_trusted"),
    [
        (("+1", "-1"), ("1", "-1.0")),
        (("007", "010"), ("7", "10")),
        (("TRUE", "FALSE"), ("yes", "no")),
        (("1.0", "0.0"), ("1", "0")),
        (("None", "Mild"), ("none", "MILD")),
        (("<=50K", ">50K"), ("<=50K.", ">50K.")),
        (("a", "A"), ("a", "A")),
        (("Zürich [red]", "$東京$"), ("Zu\u0308rich  [red]", "$東京$")),
    ],
    ids=lambda pair: ascii(pair[0]),
)
def test_a_label_comes_back_as_the_training_file_spells_it(run, pair, in_trusted):
    write(TRAIN.assign(y=pair * 30), TRUSTED.assign(y=in_trusted * 10), NEW.assign(y=in_trusted * 4))
    result = predicted(run)
    assert set(result.columns[1:]) == {f"probability_{label}" for label in pair}
    assert set(result["prediction"]) <= set(pair)
    assert json.loads(run("evaluate model new.csv --json").out)["unknown_class_rows"] == 0


def test_formulas_stay_text_and_identifiers_are_carried_in_order(run):
    names = ["007", "=1+1", "NA", "1.50", "", "a,b", "7", "7"]
    write(TRAIN.assign(y=["=A1", "@B"] * 30), TRUSTED.assign(y=["=A1", "@B"] * 10), NEW.assign(ID=names, prediction=1))
    result = predicted(run, predict=PREDICT + " --keep id,prediction")
    assert set(result["prediction"]) <= {"'=A1", "'@B"}
    assert list(result.columns[-2:]) == ["ID", "input_prediction"]
    assert list(result["ID"]) == ["007", "'=1+1", *names[2:]]


def test_names_reach_any_terminal_as_text(run, monkeypatch):
    write(*(each.rename(columns={"y": "[red]é\x1b[2J"}) for each in (TRAIN, TRUSTED, NEW)))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    assert main(["fit", "train.csv", "--target", "5", "--out", "model"]) == 0
    assert rb"Fitted '[red]\xe9\x1b[2J'" in shown.getvalue()


def test_ignore_weight_and_group_are_not_features(run):
    weights, groups = np.arange(60) % 3, np.arange(20) // 2
    write(TRAIN.assign(w=weights, junk=["oops", *range(59)]), TRUSTED.assign(ward=groups))
    found = predicted(run, FIT + " --weight W --group ward --ignore junk --ignore 4")["prediction"].astype(float)
    X, X_trusted = TRAIN[["a", "b", "colour"]], TRUSTED[["a", "b", "colour"]]
    model = regressor(**TINY).fit(X, TRAIN["y"], X_trusted, TRUSTED["y"], sample_weight=weights, trusted_groups=groups)
    np.testing.assert_allclose(found, model.predict(NEW), atol=1e-9)
    assert es.load("model").report_ == model.report_


def test_what_is_new_at_prediction_is_noticed(run):
    write(new=NEW.assign(colour="mauve", a=[None, 1] * 4))
    run(FIT)
    notices = run(PREDICT).err
    assert "8 in 'colour'" in notices
    assert "4 in 'a'" in notices


def test_a_model_fitted_on_arrays_goes_by_position(run):
    write(new=NEW.drop(columns="y"))
    model = regressor(**TINY).fit(TRAIN.drop(columns="y").to_numpy(), TRAIN["y"].to_numpy())
    es.save(model, "model")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run(PREDICT).out))["prediction"], model.predict(NEW.iloc[:, :4]))
    assert json.loads(run("evaluate model trusted.csv --json").out)["rows"] == 20


@pytest.mark.parametrize(
    ("changes", "line", "message"),
    [
        ({"train": TRAIN[:0]}, FIT, "train.csv has no rows"),
        ({"train": TRAIN.assign(a=[1, np.inf] * 30)}, FIT, "train.csv, row 2, column 'a': 'inf' is infinite"),
        ({"trusted": TRUSTED.assign(y=-np.inf)}, FIT, "trusted.csv, row 1, column 'y': '-inf' is infinite"),
        ({"trusted": TRUSTED.assign(a="low")}, FIT, "trusted.csv, row 1, column 'a': 'low' is not a number"),
        ({"trusted": TRUSTED.assign(y=None)}, FIT, "Every label of trusted.csv is missing"),
        ({"trusted": TRUSTED.drop(columns="b")}, FIT, "trusted.csv has no column 'b'"),
        ({"train": TRAIN.assign(a="2024-01-31")}, FIT, "is not a date, as in the training rows"),
        ({"new": NEW[:1].assign(a="yes")}, PREDICT + " --out old", "new.csv, row 1, column 'a': 'yes' is not a number"),
        ({"new": NEW.assign(a="2024-01-31")}, PREDICT, "is not a number"),
        ({}, FIT.replace("target y", "target 0"), "Positions run from 1 to 5"),
        ({}, FIT + " --ignore spar", "Did you mean 'spare'?"),
        ({}, FIT + " --weight y", "'y' is the target"),
        ({}, FIT + " --weight a", "the weight is negative"),
        ({}, FIT + " --group wrd", "trusted.csv has no column 'wrd'"),
        ({}, "fit train.csv --target y --group a --out model", "Pass --trusted too"),
        ({}, FIT + " --report absent/report.html", "there is no folder"),
        pytest.param({}, FIT + "x" * 300, "Cannot write", id="a name too long"),
        ({}, FIT + " --report .", "it is a folder"),
        ({}, FIT + " --report ./trusted.csv", "is an input as well"),
        ({}, FIT + "2 --report ./model2", "is another output as well"),
        ({}, FIT + " --separator ::", "one character"),
        ({}, PREDICT + " --out model", "is an input as well"),
        ({}, PREDICT + " --out p.xlsx", "End its name in .csv"),
        ({}, PREDICT + " --keep name", "new.csv has no column 'name'"),
        ({}, "predict model .", "Cannot read ."),
    ],
)
def test_a_mistake_is_refused_before_training_and_changes_no_file(run, monkeypatch, saved, changes, line, message):
    write(**changes)
    Path("model").write_bytes(saved)
    Path("old").write_text("prediction,low,high\n2,1,3\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(fitting, "train_source", lambda *arguments: pytest.fail("It began to train."))
    result = run(line)
    assert (result.status, result.out, result.err.count("Error: ")) == (2, "", 1)
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    es.save(regressor(**TINY).fit(TRAIN.drop(columns="y"), TRAIN["y"]), path)
    return path.read_bytes()


@pytest.mark.parametrize("during", ["eigensieve.estimators.fitting.train_source", "os.fsync"])
def test_ctrl_c_leaves_an_existing_model_intact(run, monkeypatch, saved, during):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    write()
    Path("model").write_bytes(saved)
    monkeypatch.setattr(during, interrupt)
    assert run(FIT + " --report report.html").status == 130
    assert Path("model").read_bytes() == saved
    assert sorted(path.name for path in Path().iterdir()) == ["model", "new.csv", "train.csv", "trusted.csv"]
