"""Networks as people train them, against their gap on many new rows."""

import pytest
import torch
from torch import nn

import eigensieve as es
from eigensieve.gap import twin
from gap_cases import LOSSES, approx
from kernel_cases import CASES, Custom


def wavy(rows, noise=0.5):
    x = torch.randn(rows, 6)
    return x, (2 * x[:, :1]).sin() + x[:, 1:2] * x[:, 2:3] / 2 + noise * torch.randn(rows, 1)


def network(*middle):
    return nn.Sequential(nn.Linear(6, 48), nn.ReLU(), *middle, nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 1))


def trained(net, x, y, passes):
    optimizer = torch.optim.AdamW(net.parameters(), 2e-3)
    for rows in (rows for _ in range(passes) for rows in torch.randperm(len(x)).split(50)):
        optimizer.zero_grad()
        LOSSES["mse"](net(x[rows]), y[rows]).mean().backward()
        optimizer.step()
    return net.eval()


def true_gap(net, gap):
    x, y = wavy(20_000)
    return LOSSES["mse"](net(x), y).mean().item() - gap.training_loss


@pytest.mark.parametrize(
    ("middle", "passes"), [((), 20), ((), 100), ((nn.Dropout(0.1),), 60), ((nn.BatchNorm1d(48),), 40)], ids=str
)
def test_the_interval_holds_the_gap_after_adamw(middle, passes):
    net = trained(network(*middle), *(rows := wavy(400)), passes)
    gap = es.generalization_gap(net, rows, "mse")
    assert (gap.method, gap.reliable) == ("twin", True)
    assert gap.low <= true_gap(net, gap) <= gap.high
    assert gap.value == approx(true_gap(net, gap), rel=0.5)


@pytest.mark.parametrize("passes", [0, 1])
def test_a_barely_trained_network_has_a_gap_near_zero(passes):
    gap = es.generalization_gap(trained(network(), *(rows := wavy(400)), passes), rows, "mse")
    assert gap.reliable
    assert abs(gap.value) < 0.05 * gap.training_loss


def test_a_pretrained_network_is_refused_unless_only_a_new_part_was_trained():
    net, rows = trained(network(), *wavy(4000, 0.2), 15), wavy(150, 0.2)
    gap = es.generalization_gap(trained(net, *rows, 2), rows, "mse")
    assert not gap.reliable
    assert all(words in str(gap) for words in ("pretrained", "retrain="))

    net.requires_grad_(False)[-1] = nn.Linear(48, 1)
    gap = es.generalization_gap(trained(net, *(rows := wavy(600)), 30), rows, "mse", method="twin")
    assert gap.reliable
    assert gap.low <= true_gap(net, gap) <= gap.high


def test_weights_that_no_layer_resets_are_forgotten_too():
    first, second = nn.Parameter(torch.randn(6, 100) / 3), nn.Parameter(torch.randn(100, 1) / 10)
    net = Custom(lambda net, x: (x @ net.first + 0.3).relu() @ net.second, first=first, second=second)
    gap = es.generalization_gap(trained(net, *(rows := wavy(200)), 150), rows, "mse")
    assert gap.low <= true_gap(net, gap) <= gap.high
    assert gap.low > 0


def test_a_network_that_cannot_be_trained_is_refused():
    class Untrainable(nn.Linear):
        def reset_parameters(self):
            if hasattr(self, "is_built"):
                raise RuntimeError("no second start")
            self.is_built = super().reset_parameters()

    gap = es.generalization_gap(Untrainable(6, 1), wavy(50), "mse", method="twin")
    assert not gap.reliable
    assert "no second start" in str(gap)


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_layer_has_a_twin(name, monkeypatch):
    monkeypatch.setattr(twin, "_MOST_PASSES", 1)
    net, x = CASES[name].build(), CASES[name].draw(12)
    outputs = es.tangent_kernel(net, x).shape[0] // 12
    gap = es.generalization_gap(net, (x, torch.randn(12, outputs)), "mse", method="twin", folds=2)
    assert gap.per_row.isfinite().all(), gap


def test_a_twin_that_gets_nowhere_ends_the_work():
    class DeadAtBirth(nn.Linear):
        def reset_parameters(self):
            self.weight.data.zero_(), self.bias.data.fill_(-1)

    net, x, stages = nn.Sequential(DeadAtBirth(6, 1), nn.ReLU()), torch.randn(50, 6), []
    net[0].weight.data.fill_(1)
    gap = es.generalization_gap(
        net, (x, net(x).detach()), "mse", method="twin", progress=lambda *each: stages.append(each)
    )
    assert not gap.reliable
    assert "stalled" in str(gap)
    assert stages[-1] == ("Training twins", 0, 5)


def test_fewer_rows_than_folds_are_no_mistake():
    assert es.generalization_gap(network(), wavy(3), "mse").method == "twin"


def test_a_comparison_counts_the_twins_own_error():
    rows = wavy(200)
    first, second = (es.generalization_gap(trained(network(), *rows, 60), rows, "mse", seed=seed) for seed in (0, 1))
    assert first.compare(second).low < 0 < first.compare(second).high
    assert first.compare(first).high > 0.3 * first.value
