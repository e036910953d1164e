import json
from pathlib import Path

import numpy as np
import pytest

from eigensieve.papers import ngd_htru2, ngd_study, ngd_synthetic, ngd_training
from eigensieve.papers.ngd_training import EVERY_ARM, Schedule


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    schedules = {"converged": Schedule(lr=0.3, epochs=3, fresh_epochs=2)}
    monkeypatch.setattr(ngd_study, "_QUICK_WIDTH", 8)
    monkeypatch.setattr(ngd_training, "_FISHER_ROWS", 16)
    monkeypatch.setattr(ngd_training, "_POSTERIOR_ROWS", 16)
    monkeypatch.setattr(ngd_synthetic, "_SCHEDULES", schedules)
    monkeypatch.setattr(ngd_htru2, "_SCHEDULES", schedules)


def check_results(result, name, *figures):
    folder = Path("results")
    assert result.status == 0
    assert result.out == (folder / f"{name}.md").read_text()
    assert "too small to judge" in result.out
    assert all((folder / f"figure-{number}.png").read_bytes().startswith(b"\x89PNG") for number in figures)
    for study in json.loads((folder / f"{name}.json").read_text())["studies"]:
        assert all(len(study["arms"][arm]) == 2 for arm in EVERY_ARM)


def test_criteria_trains_only_the_arms_that_synthetic_did_not(run, monkeypatch):
    result = run("reproduce synthetic --quick --out results")
    check_results(result, "synthetic", 1, 2)
    assert "variance 1, converged: 10 of 10" in result.err

    trained = set()
    monkeypatch.setattr(ngd_study, "train", lambda arm, *rest: trained.add(arm) or ngd_training.train(arm, *rest))
    check_results(run("reproduce criteria --quick --out results"), "criteria", 3)
    assert trained == {"small modes cut", "large modes cut"}
    check_results(run("reproduce criteria --quick --out results"), "criteria", 3)


@pytest.mark.parametrize("name", ["synthetic.md", "synthetic.json", "figure-2.png"])
def test_a_file_that_no_run_wrote_is_kept(run, name):
    Path(name).write_text("mine")
    assert "--overwrite" in run("reproduce synthetic --quick --out .").err
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(("name", "figure"), [("htru2", 4), ("htru2-shifted", 5)])
def test_htru2(run, name, figure):
    labels = np.arange(17_898) < 1_639
    features = np.random.default_rng(0).normal(size=(17_898, 8)) + labels[:, None]
    np.savetxt("pulsars.csv", np.c_[features, labels], fmt="%.2f", delimiter=",")
    check_results(run(f"reproduce {name} --quick --data pulsars.csv --out results"), name, figure)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reproduce pulsars", "Choose one of synthetic, criteria"),
        ("reproduce synthetic --seeds 1", "at least 2"),
        ("reproduce synthetic --out taken", "Cannot make the folder"),
        ("reproduce htru2 --data absent.csv", "Cannot read absent.csv"),
    ],
)
def test_mistakes_exit_2(run, line, message):
    Path("taken").touch()
    result = run(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
