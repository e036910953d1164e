"""Which columns are learned from, and what kind of label the target is."""

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from cluster import torchrun
from eigensieve.reading.roles import infer_task, usable_columns

SCATTERED = np.random.default_rng(0).choice(10**6, 50, replace=False)
CONSECUTIVE = np.random.default_rng(0).permutation(50) + 1


def is_kept(name, values):
    return usable_columns(pd.DataFrame({name: values}), None)[0] == (0,)


@pytest.mark.parametrize(
    "name", ["Mach number", "cell_no", "key rate", "sortKey", "price index", "index", "NO", "number", "unnamed_3"]
)
def test_a_quantity_is_not_left_out_for_its_name(name):
    assert is_kept(name, SCATTERED)


def test_a_name_must_be_borne_out_by_the_values():
    assert is_kept("atomic number", CONSECUTIVE)
    assert is_kept("pipe ID", SCATTERED[np.arange(50) % 30])
    assert is_kept("id", SCATTERED / 7)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, SCATTERED) for name in ("id", "customerID", "id_shop", "Unnamed: 0", "row", "Serial No.")),
        *((name, CONSECUTIVE) for name in ("index", "No", "#")),
    ],
)
def test_an_identifier_is_left_out(name, values):
    assert not is_kept(name, values)


def test_measurements_with_a_unit_are_not_taken_for_an_identifier():
    with pytest.raises(es.InputError, match="'mass' holds numbers followed by 'kg'"):
        is_kept("mass", [f"{grams / 1000} kg" for grams in SCATTERED])


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["low", "mid", "high"] * 9, "classification"),
        ([-1, 1] * 9, "classification"),
        (["0", "1", "unsure"] * 9, "classification"),
        ([0.5, 1, 2] * 9, "regression"),
        (list(range(11)) * 9, "regression"),
        ([2, 30, 400], "regression"),
    ],
)
def test_a_clear_task_is_inferred(labels, task):
    assert infer_task(pd.Series(labels))[0] == task


@pytest.mark.parametrize("labels", [[0, 0, 1, 2], list(range(1, 11)), ["01", "02", "03"], [*"12345", "unrated"]])
def test_counts_and_ratings_are_not_taken_as_classes(labels):
    with pytest.raises(es.InputError, match=r"'y' holds .* --task regression .* --task classification"):
        infer_task(pd.Series(labels * 9, name="y"))


def test_the_question_about_the_task_stops_every_process_and_is_asked_once(tmp_path):
    for part in range(2):
        pd.DataFrame({"x": SCATTERED, "y": SCATTERED % 2 + part}).to_csv(tmp_path / f"{part}.csv", index=False)
    script = "import os, pathlib, eigensieve.cli as c; pathlib.Path(os.environ['RANK']).write_text(str(c.main()))"
    (tmp_path / "job.py").write_text(script)
    done = torchrun(2, "job.py", "fit", "*.csv", "--target", "y", "--out", "model", folder=tmp_path)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["2", "2"]
    assert done.stderr.count("may be quantities or classes") == 1
