import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from adapt_cases import draw, trained
from kernel_cases import Custom, mlp
from oracle import assert_close


def test_a_model_that_is_linear_in_its_weights_exports_exactly():
    net = mlp(2).double()
    net[:4].requires_grad_(False)
    x = torch.randn(20, 4).double()
    fit = es.adapt(net, draw(30, "mse", 2), draw(20, "mse", 2, shift=1), "mse")
    exported = fit.export(x)
    assert_close(exported.net(x), fit(x))
    assert exported.relative_departure < 1e-10


@pytest.mark.parametrize("rows", [24, 200])
def test_the_departure_is_that_on_new_rows(rows):
    (net, train), new, ratios = trained("cross_entropy", 3, 32), torch.randn(2000, 4), []
    fit = es.adapt(net, train, draw(30, "cross_entropy", 3, shift=1), "cross_entropy", n_landmarks=60)
    for _ in range(5):
        exported = fit.export(torch.randn(rows, 4).repeat(2, 1))
        ratios.append(exported.departure / (exported.net(new) - fit(new)).square().mean().sqrt().item())
    assert 0.6 < sum(ratios) / 5 < 1.5
    assert exported.net.state_dict().keys() == net.state_dict().keys()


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


def squashed(share):
    """A network whose outputs stay within 1, and a fit that needs more, of which it can follow this share."""
    net, x = nn.Sequential(nn.Linear(4, 1), nn.Hardtanh()), torch.randn(200, 4)
    net[0].weight.data.zero_(), net[0].bias.data.zero_()
    return es.adapt(net, None, (x, x[:, :1].clamp(-1, 1) / share), "mse"), x


def test_the_warning_gives_the_export_s_own_figure():
    fit, x = squashed(0.5)
    with pytest.warns(UserWarning, match="departs from the adapted model by") as caught:
        relative = fit.export(x).relative_departure
    assert 0.4 < relative < 0.7
    assert f"by {relative:.0%} of" in str(caught[0].message)
    assert caught[0].filename == __file__


def test_an_export_that_has_lost_most_of_the_gain_is_refused():
    fit, x = squashed(0.1)
    with pytest.raises(es.InputError, match=r"most of the gain.*Pass more rows"):
        fit.export(x)


def test_an_export_that_only_follows_the_lower_confidence_is_refused():
    """The free weight can turn the outputs down, but cannot give the new signal."""
    net = Custom(
        lambda net, x: net.a(x[:, :1]) * 50 + net.b(x[:, 1:2]).clamp(-1e-3, 1e-3), a=nn.Linear(1, 1), b=nn.Linear(1, 1)
    )
    net.b.weight.data.zero_(), net.b.bias.data.zero_()
    fit = es.adapt(net, None, (x := torch.randn(200, 4), x[:, 1:2]), "mse")
    with pytest.raises(es.InputError, match="most of the gain"):
        fit.export(x)


def test_a_loader_gives_the_same_export_and_progress_is_told():
    (net, _), (x, y), told = trained("mse", 1), draw(20, "mse", 1, shift=1), []
    fit = es.adapt(net, None, (x, y), "mse")
    found = fit.export(DataLoader(TensorDataset(x, y), 6, shuffle=True), progress=lambda *each: told.append(each))
    assert found.net(x).equal(fit.export(x).net(x))
    assert told[0][1] < told[-1][1] == told[-1][2]
