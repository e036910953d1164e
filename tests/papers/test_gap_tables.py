import json

import pytest

from eigensieve.papers import gap_linear, gap_network
from eigensieve.papers.experiment import Run


@pytest.mark.parametrize("spectrum", gap_linear.POSTER)
def test_the_first_column_of_a_linear_table_agrees(spectrum):
    trials = [gap_linear.trial(spectrum, 100, seed) for seed in range(4)]
    assert [cell.agrees for cell in gap_linear.compare(spectrum, 100, trials)] == [True] * 5
    tripled = [{name: 3 * value for name, value in trial.items()} for trial in trials]
    assert [cell.agrees for cell in gap_linear.compare(spectrum, 100, tripled)] == [False] * 5


def test_fv_falls_to_half_of_delta_where_condition_two_fails():
    trial = gap_linear.trial(gap_linear.FLAT, 100, 0)
    assert trial["FV"] == pytest.approx(trial["E[FV]"], rel=0.02)
    assert trial["FV"] / trial["Delta"] == pytest.approx(0.47, abs=0.02)


def test_the_linear_experiment_writes_its_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(gap_linear, "QUICK_ROWS", (100,))
    text = gap_linear.gap_linear(Run("gap-linear", tmp_path, quick=True, seeds=2))
    assert all(words in text for words in ("8.77 ± 1.412", "of 10 cells agree", "Delta - E[FV]"))
    assert (tmp_path / "gap-linear.md").read_text() == text + "\n"


def test_the_network_experiment_is_near_the_poster_and_states_its_assumptions(tmp_path, monkeypatch):
    monkeypatch.setattr(gap_network, "POSTER", {(5, 50): gap_network.POSTER[5, 50]})
    assert "assumptions" in gap_network.gap_network(Run("gap-network", tmp_path, quick=True))
    trials = json.loads((tmp_path / "gap-network.json").read_text())["d = 5, M = 50"]
    assert [trial["1000"] for trial in trials] == pytest.approx([6.43] * 2, abs=3 * 0.96)
