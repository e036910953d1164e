import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from adapt_cases import draw, trained
from kernel_cases import mlp
from oracle import assert_close


def test_a_model_that_is_linear_in_its_weights_exports_exactly():
    net = mlp(2).double()
    net[:4].requires_grad_(False)
    x = torch.randn(20, 4).double()
    fit = es.adapt(net, draw(30, "mse", 2), draw(20, "mse", 2, shift=1), "mse")
    exported = fit.export(x)
    assert_close(exported.net(x), fit(x))
    assert exported.relative_departure < 1e-10


def test_the_export_reports_its_true_departure():
    (net, train), x = trained("cross_entropy", 3), torch.randn(50, 4)
    fit = es.adapt(net, train, draw(30, "cross_entropy", 3, shift=1), "cross_entropy", n_landmarks=60)
    exported = fit.export(x)
    assert exported.net.state_dict().keys() == net.state_dict().keys()
    departure, change = ((each(x) - fit(x)).square().mean().sqrt().item() for each in (exported.net, net))
    assert (exported.departure, exported.relative_departure) == pytest.approx((departure, departure / change), rel=1e-3)
    assert exported.relative_departure < 1


@pytest.mark.filterwarnings("error:The export")
def test_the_export_keeps_the_gain_on_new_rows():
    (net, _), (x, y) = trained("cross_entropy", 3, 32), draw(2000, "cross_entropy", 3, shift=2)
    fit = es.adapt(net, None, trusted := draw(100, "cross_entropy", 3, shift=2), "cross_entropy")
    before, linearised, exported = (cross_entropy(each(x), y) for each in (net, fit, fit.export(trusted[0]).net))
    assert exported < 1.05 * linearised < 0.5 * before


@pytest.mark.filterwarnings("ignore:The export")
@pytest.mark.parametrize("frozen", ["0.weight", "4.weight", "4.bias"])
def test_frozen_weights_stay_as_they_are(frozen):
    net, _ = trained("cross_entropy", 3)
    net.get_parameter(frozen).requires_grad_(False)
    x, y = draw(40, "cross_entropy", 3, shift=1)
    exported = es.adapt(net, None, (x, y), "cross_entropy").export(x).net
    assert [name for name, each in net.named_parameters() if each.equal(exported.get_parameter(name))] == [frozen]
    assert [name for name, each in exported.named_parameters() if not each.requires_grad] == [frozen]
    assert all(each.grad is None for each in exported.parameters())


def test_a_change_that_the_weights_cannot_hold_gets_a_warning():
    net, x = nn.Sequential(nn.Linear(4, 1), nn.Tanh()), torch.randn(30, 4)
    fit = es.adapt(net, None, (x, 5 + x[:, :1]), "mse")
    with pytest.warns(UserWarning, match="departs from the adapted model by") as caught:
        assert fit.export(x).relative_departure > 0.5
    assert caught[0].filename == __file__


def test_a_loader_gives_the_same_export_and_progress_is_told():
    (net, _), (x, y), told = trained("mse", 1), draw(20, "mse", 1, shift=1), []
    fit = es.adapt(net, None, (x, y), "mse")
    found = fit.export(DataLoader(TensorDataset(x, y), 6, shuffle=True), progress=lambda *each: told.append(each))
    assert found.net(x).equal(fit.export(x).net(x))
    assert told[0][1] < told[-1][1] == told[-1][2]
