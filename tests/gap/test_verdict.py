import math

import pytest
import torch
from torch import nn

import eigensieve as es
from gap_cases import LOSSES, approx, linear, minimised, ridge_fit, ridge_weights


def wavy(rows):
    x = torch.randn(rows, 6)
    return x, x[:, :1].sin() + x[:, 1:2] / 2 + torch.randn(rows, 1) / 2


def network():
    return nn.Sequential(nn.Linear(6, 40), nn.Tanh(), nn.Linear(40, 1))


def descended(x, y, optimizer, steps, **settings):
    net = network()
    optimizer = optimizer(net.parameters(), **settings)
    for _ in range(steps):
        optimizer.zero_grad()
        LOSSES["mse"](net(x), y).mean().backward()
        optimizer.step()
    return net


def test_a_converged_network_is_reliable_and_near_its_true_gap():
    (x, y), (x_test, y_test) = wavy(300), wavy(20_000)
    net = minimised(network(), x, y, "mse", 0.01)
    gap = es.generalization_gap(net, (x, y), "mse", 0.01)
    assert (gap.reliable, gap.notes) == (True, ())
    assert gap.training_loss + gap.value == approx(LOSSES["mse"](net(x_test), y_test).mean().item(), rel=0.2)


@pytest.mark.parametrize("method", ["loo", "fv", "tic", "lfv"])
def test_adamw_is_noticed(method):
    x, y = wavy(80)
    net = descended(x, y, torch.optim.AdamW, 300, lr=0.01, weight_decay=0.1)
    gap = es.generalization_gap(net, (x, y), "mse", 0.1, method, steps=30)
    assert not gap.reliable
    assert all(words in str(gap) for words in ("contradict", "AdamW", "not at a minimum", "retrain="))


def test_leave_one_out_notices_early_stopping_and_an_understated_decay():
    x, y = wavy(80)
    early = es.generalization_gap(descended(x, y, torch.optim.SGD, 100, lr=0.05), (x, y), "mse", 0, "loo")
    assert not early.reliable
    assert "stopped early" in str(early)
    net, x, y = ridge_fit(rows=60, inputs=30, weight_decay=2.0)
    assert "balance a weight decay of 2." in es.generalization_gap(net, (x, y), "mse", 1e-3, "loo").notes[0]


def test_the_interval_holds_the_gap_of_ridge_regression():
    held, truth = [], torch.randn(20, 1).double()
    for _ in range(100):
        x = torch.randn(100, 20).double()
        weights = ridge_weights(x, y := x @ truth + torch.randn(100, 1), 1.0)
        gap = es.generalization_gap(linear(weights), (x, y), "mse", 0.01)
        held.append(gap.low <= 1 + (weights - truth).square().sum() - gap.training_loss <= gap.high)
    assert 80 <= sum(held) <= 97
    assert f"90% interval {gap.low:.3g} to {gap.high:.3g}" in str(gap)


def test_a_leverage_of_one_is_not_reliable():
    net, x, y = ridge_fit(rows=10, inputs=30, weight_decay=0)
    gap = es.generalization_gap(net, (x, y), "mse", 0, "loo")
    assert not gap.reliable
    assert "whatever its label" in str(gap)


def test_at_high_leverage_only_leave_one_out_holds():
    net, x, y = ridge_fit(rows=30, inputs=60)
    methods = ("loo", "fv", "tic", "lfv")
    verdicts = [es.generalization_gap(net, (x, y), "mse", 0.1, method, steps=30) for method in methods]
    assert [gap.reliable for gap in verdicts] == [True, False, False, False]
    assert "mean leverage" in str(verdicts[-1])


def test_saturated_logits_give_a_finite_answer():
    x = torch.randn(30, 2).double()
    net = linear(torch.tensor([[900.0, -900.0], [0.0, 0.0]]).double())
    gap = es.generalization_gap(net, (x, (x[:, 1] > 0).long()), "cross_entropy", 0.1, "loo")
    assert gap.per_row.isfinite().all()
    assert not gap.reliable


def test_cross_validation_with_a_fold_a_row_is_leave_one_out():
    net, x, y = ridge_fit(rows=20)
    gap = es.generalization_gap(
        net, (x, y), "mse", 0.1, "cv", retrain=lambda x, y: linear(ridge_weights(x, y, 2.0)), folds=20
    )
    assert gap.reliable
    assert torch.allclose(gap.per_row, es.generalization_gap(net, (x, y), "mse", 0.1).per_row)


def test_refits_unlike_the_network_are_flagged():
    net, x, y = ridge_fit(rows=400)
    gap = es.generalization_gap(net, (x, y), "mse", 0.1, "cv", retrain=lambda x, y: linear(-ridge_weights(x, y, 1)))
    assert not gap.reliable
    assert "refits" in str(gap)


def test_auto_retrains_only_when_it_must():
    net, x, y = ridge_fit(rows=30, inputs=20)
    sizes = []

    def train(x, y):
        sizes.append(len(x))
        return linear(ridge_weights(x, y, 3.0))

    assert es.generalization_gap(net, (x, y), "mse", 0.1, retrain=train).method == "loo"
    assert sizes == []
    gap = es.generalization_gap(net, (x, y), "mse", 10.0, retrain=train)
    assert (gap.method, gap.reliable, sizes) == ("cv", True, [24] * 5)


def test_an_estimate_that_means_nothing_is_nan_with_its_reason():
    x, net = torch.randn(20, 30).double(), torch.nn.Linear(30, 1).double()
    net.weight.data *= 100
    gap = es.generalization_gap(net, (x, (net(x) > 0).double()), "binary_cross_entropy", 0.0, "loo")
    assert not gap.reliable
    assert math.isnan(gap.value)
    assert "NaN" in str(gap) or "not finite" in str(gap)


def test_the_notes_name_the_row_with_the_highest_leverage():
    x, net = torch.randn(60, 3).double(), torch.nn.Linear(3, 1).double()
    x[36] *= 40
    gap = es.generalization_gap(net, (x, net(x).detach() + torch.randn(60, 1)), "mse", 0.05, "fv")
    assert "those of row 36 (" in str(gap)
