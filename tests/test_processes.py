"""Two gloo processes against one."""

import json
import re
from functools import cache

import numpy as np
import pytest
import torch

import eigensieve as es
import sharded_jobs
from cluster import torchrun
from oracle import assert_close
from samples import mse, table

FIT = ("fit", "part-*.csv", "--trusted", "trusted.csv", "--target", "y", "--out", "model.safetensors", "--json")
CASES = [(name, split) for name in sharded_jobs.EXACT for split in sharded_jobs.SPLITS]
CASES.remove(("sums", "all alike"))


def with_parts(folder):
    for seed, rows in enumerate((150, 60, 90)):
        X, y = table(rows, seed)
        X["code"] = np.resize(["1", "2"] if seed == 1 else ["1", "2", "x", "y", "z"], rows)
        X.assign(y=y).iloc[:, :: -1 if seed else 1].to_csv(folder / f"part-{seed}.csv", index=False)
    X, y = table(30, 5, shift=1)
    X.assign(code="x", y=y).to_csv(folder / "trusted.csv", index=False)
    return folder


@pytest.fixture
def parts(tmp_path):
    return with_parts(tmp_path)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Its folder, and what it printed."""
    folder = with_parts(tmp_path_factory.mktemp("job"))
    result = torchrun(2, "-m", "sharded_jobs", "everything", *FIT, folder=folder)
    assert result.returncode == 0, result.stderr
    return folder, result.stdout


@pytest.fixture(scope="module")
def ranks(job):
    return [torch.load(job[0] / f"{rank}.pt", weights_only=False) for rank in range(2)]


@cache
def on_one_process(run):
    return run(sharded_jobs.whole)


@pytest.mark.parametrize(("name", "split"), CASES)
def test_two_processes_agree_with_one(ranks, name, split):
    expected = on_one_process(sharded_jobs.EXACT[name])
    for results in ranks:
        assert_close(results[name, split], expected, 1e-9)


def test_a_group_without_a_cpu_backend_gets_one(ranks):
    assert_close(ranks[1]["gpu host"], on_one_process(sharded_jobs.gap), 1e-9)


def test_a_process_can_work_alone(ranks):
    assert_close(ranks[0]["alone"], on_one_process(sharded_jobs.gap), 1e-9)


@pytest.mark.parametrize("split", sharded_jobs.SPLITS)
def test_estimators_count_every_row_once_and_fit_as_well(ranks, split):
    (first, rows, classes), (second, *_) = (results["fits", split] for results in ranks)
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert (rows, classes) == (600, ["high", "low", "middle", "rare"])
    y = table(400, 2, shift=1)[1]
    alone = on_one_process(sharded_jobs.fits)[0]
    assert ((first - y) ** 2).mean() == pytest.approx(((alone - y) ** 2).mean(), rel=0.2)


@pytest.mark.parametrize("split", sharded_jobs.SPLITS)
def test_text_sites_and_time_are_learned_from_all_the_shares(ranks, split):
    (first, y), (second, _) = (results["structure", split] for results in ranks)
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert ((first - y) ** 2).mean() < 1  # the text adds 4 to the variance, and the sites 16


@pytest.mark.parametrize("split", sharded_jobs.SPLITS)
def test_one_process_s_mistake_is_raised_in_all(ranks, split):
    assert all("infinite" in results["mistake", split] for results in ranks)


def test_the_command_shares_out_the_files_and_all_leave_cleanly_once_one_has_written(job, ranks):
    folder, printed = job
    assert [results["left"] for results in ranks] == [{"status": 0, "saved": True, "ended": [True]}] * 2
    assert json.loads(printed)["training_rows"] == 300
    X, y = table(300, 6, shift=1)
    assert mse(es.load(folder / "model.safetensors"), X.assign(code="x"), y) < 0.3


def test_a_bad_file_ends_the_job_with_one_message_and_no_model(parts):
    (parts / "part-1.csv").write_text("")
    result = torchrun(2, "-m", "eigensieve", *FIT, folder=parts)
    assert result.returncode != 0
    assert result.stderr.count("part-1.csv is empty") == 1
    assert not list(parts.glob("*.safetensors"))


def test_a_process_that_dies_ends_the_job_with_no_model(parts):
    before = set(parts.iterdir())
    result = torchrun(2, "-m", "sharded_jobs", "die", *FIT, folder=parts)
    assert result.returncode != 0
    assert re.search(r"exitcode *: 9\b", result.stderr), result.stderr
    assert set(parts.iterdir()) == before
