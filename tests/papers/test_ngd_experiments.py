import numpy as np
import pytest
import torch

from eigensieve.papers.ngd_htru2 import draw_htru2
from eigensieve.papers.ngd_report import ACCURACY, SQUARED_ERROR, gain
from eigensieve.papers.ngd_study import Study
from eigensieve.papers.ngd_synthetic import draw_synthetic
from eigensieve.papers.ngd_training import MODIFIED, NGD, TRUSTED_ALONE, Schedule, live_network, train


def test_the_schedule_is_the_appendixs():
    schedule = Schedule(lr=0.01, epochs=500, fresh_epochs=25)
    assert [epoch for epoch in range(50) if schedule.refreshes(epoch)] == [*range(26), 35, 45]
    assert [schedule.rate(epoch) for epoch in (0, 99, 100, 499)] == [0.01, 0.01, 0.005, 0.000625]
    assert schedule.measured()[-10:] == list(range(491, 501))


def test_only_the_training_inputs_move():
    still, moved = (draw_synthetic(0, 8, variance) for variance in (np.inf, 5))
    x = still.train[0]
    assert [len(rows[1]) for rows in (moved.train, moved.trusted, moved.test)] == [256, 64, 64]
    assert torch.allclose(moved.train[0], x * torch.exp(-((1 - x) ** 2) / 5))
    assert torch.allclose(moved.train[1], (2 * x).sin() / 2)
    assert torch.equal(moved.test[0], still.test[0])


@pytest.mark.parametrize(("shifted", "sizes"), [(True, [512, 512, 512]), (False, [14_318, 1_790, 1_790])])
def test_the_htru2_splits_are_the_papers_and_share_no_row(shifted, sizes):
    table = torch.cat([torch.randn(17_898, 8).double(), (torch.arange(17_898) < 1_639)[:, None]], dim=1)
    instance = draw_htru2(0, 8, table, shifted)
    inputs, labels = zip(instance.train, instance.trusted, instance.test, strict=True)
    assert list(map(len, labels)) == sizes
    assert len(torch.cat(inputs).unique(dim=0)) == sum(sizes)
    assert not shifted or [float(each.mean()) for each in labels] == [0.125, 0.25, 0.25]


def test_dead_networks_are_redrawn_and_counted():
    x, state = torch.rand(20, 1).double(), torch.get_rng_state()
    drawn = [live_network(x, 8, torch.Generator().manual_seed(seed)) for seed in range(30)]
    assert all(net(x).std() > 0 for net, _ in drawn)
    assert any(redraws for _, redraws in drawn)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_trusted_rows_alone_do_not_depend_on_the_perturbation():
    near, far = (train(TRUSTED_ALONE, draw_synthetic(0, 8, each), Schedule(0.3, 3, 3), 0) for each in (10, 1))
    assert near["curve"] == far["curve"]


def test_a_run_that_overflows_stays_in_the_results():
    schedule = Schedule(lr=1e6, epochs=40, fresh_epochs=1)
    record = train(NGD, draw_synthetic(0, 8, 1), schedule, 0)
    assert len(record["curve"]) == len(schedule.measured())
    assert Study("", schedule, 8, {NGD: [record]}).diverged(NGD) == 1


def test_a_gain_is_positive_for_the_better_arm():
    study = Study("", Schedule(1, 1, 1), 8, {NGD: [{"score": 3}, {"score": 5}], MODIFIED: [{"score": 2}, {"score": 2}]})
    assert SQUARED_ERROR.show(gain(study, MODIFIED, SQUARED_ERROR)) == "2.00e+00 ± 1.00e+00"
    assert ACCURACY.show(gain(study, MODIFIED, ACCURACY)) == "-2.0 ± 1.0"
