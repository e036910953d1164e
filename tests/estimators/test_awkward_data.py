"""Ordinary awkward tables. Each goes through the estimators and, saved as CSV, through the commands."""

import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import eigensieve as es
from eigensieve.cli import main
from eigensieve.estimators import fitting
from eigensieve.kernel import memory
from samples import TINY, classifier, graded, regressor, shrink_defaults, table

X, Y = table(90)
XT, YT = table(24, seed=1)
NEW = table(6, seed=2)[0]
C, CT = graded(Y), graded(YT)
RNG = np.random.default_rng(0)


def case(X=X, y=Y, X_trusted=XT, y_trusted=YT, new=NEW, *, notice="", classes=None):
    return X, y, X_trusted, y_trusted, new, notice, classes


def with_column(name, make, **expected):
    tables = (each.assign(**{name: make(len(each))}) for each in (X, XT, NEW))
    return case(next(tables), Y, next(tables), YT, next(tables), **expected)


def wide(rows):
    return pd.DataFrame(RNG.normal(size=(rows, 120))).add_prefix("gene ")


def many_categories(rows):
    return pd.DataFrame({"shop": [f"s{row % 5000}" for row in range(rows)], "a": RNG.normal(size=rows)})


def signs(y):
    return pd.Series(np.where(y > 0, 1, -1), name="y")


GRADES = ["high", "low", "middle"]
CASES = {
    "a class absent from the trusted rows": case(
        y=C, y_trusted=CT.replace("low", "high"), notice="no trusted row has", classes=GRADES
    ),
    "a class only in the trusted rows": case(
        y=C.replace("low", "high"), y_trusted=CT, notice="only the trusted rows have", classes=GRADES
    ),
    "a class with one row": case(y=C.mask(C.index == 0, "once"), y_trusted=CT, classes=[*GRADES, "once"]),
    "one class": case(y=C.map(lambda _: "a"), y_trusted=CT.map(lambda _: "a"), notice="same class", classes=["a"]),
    "labels -1 and +1": case(y=signs(Y), y_trusted=signs(YT), classes=[-1, 1]),
    "labels in another case": case(y=C, y_trusted=CT.str.upper(), notice="'HIGH' as 'high'", classes=GRADES),
    "pd.NA among strings": case(
        X.astype({"colour": "string"}), C.astype("string").mask(C.index < 2), XT, CT, notice="2 of the", classes=GRADES
    ),
    "rows without a label": case(y_trusted=YT.mask(YT.index < 4), notice="4 of the trusted rows had no label"),
    "new categories and gaps": case(new=NEW.assign(colour="mauve", a=[np.nan, 1, 2] * 2)),
    "a constant target": case(y=Y * 0 + 2.5, y_trusted=YT * 0 + 2.5, notice="same label"),
    "a constant column": with_column("same", lambda rows: 3),
    "a remark that the trusted rows lack": case(X.assign(remark="checked"), notice="'remark' was left out"),
    "an all-missing column": case(X.assign(void=np.nan), new=NEW.assign(void="text"), notice="no values"),
    "an all-missing trusted column": case(X_trusted=XT.assign(a=np.nan, colour=np.nan)),
    "an identifier": case(X.assign(who=X.index.map("p{}".format)), notice="'who' was left out"),
    "a numbered identifier": case(X.assign(customerID=RNG.permutation(90) * 7), notice="'customerID' was left out"),
    "free text": with_column("note", lambda rows: [f"seen by us on day {row % 60}" for row in range(rows)]),
    "numbers with units": with_column("mass", lambda rows: [f"{row % 20} kg" for row in range(rows)], notice="units"),
    "a row counter": with_column("t", np.arange, notice="counts up by one"),
    "categories named otherwise": case(X_trusted=XT.assign(colour="rouge"), notice="no value in common"),
    "dates as text": with_column("day", lambda rows: pd.date_range("2024-01-01", periods=rows).strftime("%d %b %Y")),
    "5,000 categories": case(
        many_categories(10_000),
        pd.Series(RNG.normal(size=10_000), name="y"),
        many_categories(24),
        YT,
        many_categories(6),
    ),
    "more columns than rows": case(wide(30), Y[:30], wide(24), YT, wide(6)),
    "3 trusted rows": case(X_trusted=XT[:3], y_trusted=YT[:3], notice="only 3 rows"),
    "1 trusted row of a class": case(X, C, XT[:1], CT[:1], notice="only 1 row", classes=GRADES),
    "copies of training rows": case(
        X_trusted=X[:12], y_trusted=Y[:12], notice="12 of the training rows are trusted rows too"
    ),
    "repeated trusted rows": case(
        X_trusted=pd.concat([XT, XT]), y_trusted=pd.concat([YT, YT]), notice="and 16 more, for repeating an earlier"
    ),
}


@pytest.mark.parametrize(("X", "y", "X_trusted", "y_trusted", "new", "notice", "classes"), CASES.values(), ids=CASES)
def test_awkward_data(X, y, X_trusted, y_trusted, new, notice, classes, tmp_path, monkeypatch, capsys):
    model = (regressor if classes is None else classifier)(**TINY).fit(X, y, X_trusted, y_trusted)
    predict = model.predict_interval if classes is None else model.predict_proba
    predictions = predict(new)
    assert np.isfinite(predictions).all()
    np.testing.assert_allclose(predict(new[:1]), predictions[:1], atol=1e-10)
    assert notice in " ".join(model.report_.notices) if notice else "left out" not in " ".join(model.report_.notices)
    assert classes is None or list(model.classes_) == classes

    monkeypatch.chdir(tmp_path)
    shrink_defaults(monkeypatch, **TINY)
    for name, rows in {
        "train": X.assign(y=y.array),
        "trusted": X_trusted.assign(y=y_trusted.array),
        "new": new,
    }.items():
        rows.to_csv(name, index=False)
    assert main(["fit", "train", "--trusted", "trusted", "--target", "y", "--out", "model", "--json"]) == 0
    assert notice in " ".join(json.loads(capsys.readouterr().out)["notices"])
    assert main(["predict", "model", "new"]) == 0
    np.testing.assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[:, 1:], predictions, atol=1e-6)


def test_rows_that_coincide_by_chance_are_not_called_copies():
    coarse = pd.DataFrame(RNG.integers(0, 2, (124, 3)), columns=list("abc"))
    y = coarse.a ^ coarse.b
    report = classifier(**TINY).fit(coarse[:100], y[:100], coarse[100:], y[100:]).report_
    assert report.notices == ()


def test_names_match_whatever_their_order_case_and_spaces():
    def retyped(rows):
        return rows[rows.columns[::-1]].rename(columns=lambda name: f" {name.upper()} ")

    found = regressor(**TINY).fit(X, Y, retyped(XT), YT).predict(retyped(NEW))
    np.testing.assert_array_equal(found, regressor(**TINY).fit(X, Y, XT, YT).predict(NEW))


def test_a_column_cannot_stand_in_for_one_that_differs_only_in_case():
    model = regressor(**TINY).fit(X.rename(columns={"b": "A"}), Y)
    with pytest.raises(es.InputError, match="no column 'A'"):
        model.predict(NEW)


def test_a_weekly_pattern_is_learned_from_dates():
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=500)})
    weekend = days["day"].dt.day_of_week > 4
    assert classifier().fit(days[:400], weekend[:400]).score(days[400:], weekend[400:]) > 0.95


def test_an_error_names_the_row_as_it_was_given():
    rows = X.assign(b=X["b"].astype(object).mask(X.index == 40, "oops")).set_axis(X.index[::-1] + 100)
    with pytest.raises(es.InputError, match="X, row 41, column 'b': 'oops'"):
        regressor().fit(rows, Y.mask(Y.index < 5))


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: classifier().fit(np.zeros((402, 1)), np.arange(402) // 2), "201 classes, and the limit is 200"),
        (lambda: regressor().fit(np.zeros((2, 50_001)), [0, 1]), "50,001 columns, and the limit is 50,000"),
        (lambda: regressor().fit(X, Y, X.iloc[[0] * 10_001], np.ones(10_001)), "the limit is 10,000"),
    ],
)
def test_the_limits_are_enforced(fit, message):
    with pytest.raises(es.InputError, match=message):
        fit()


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (
            lambda: regressor().fit(X, Y, X.iloc[[0] * 10_000], np.ones(10_000)),
            "10,000 trusted rows needs 11.7 GB of memory, and the limit on cpu is 2.0 GB. That allows about 3,600 ",
        ),
        (
            lambda: es.SieveClassifier().fit(np.zeros((400, 1)), np.arange(400) // 2),
            "with 200 classes needs .* the limit on cpu is 2.0 GB. Pass a smaller width",
        ),
    ],
)
def test_a_fit_too_large_for_the_memory_is_refused_before_training(monkeypatch, tmp_path, fit, message):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "step" / "memory.max").write_text("max")
    (tmp_path / "job" / "memory.max").write_text("2000000000")  # of a group around the process's own
    (tmp_path / "cgroup").write_text("0::/job/step")
    monkeypatch.setattr(memory, "_GROUP_LIMITS", {tmp_path: "memory.max"})
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(fitting, "train_source", lambda *_: pytest.fail("it began to train"))
    with pytest.raises(es.InputError, match=message):
        fit()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how many addresses are taken")
def test_a_limit_on_addresses_counts_without_those_already_taken(monkeypatch):
    resource, cpu = pytest.importorskip("resource"), torch.device("cpu")
    taken = int(re.search(r"VmSize:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    monkeypatch.setattr(resource, "getrlimit", lambda _: (taken + 10**9,) * 2)
    assert memory.capacity(cpu) == pytest.approx(1e9, rel=0.1)
