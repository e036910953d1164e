import copy

import pytest
import torch
from torch import nn

import eigensieve as es
from adapt_cases import draw, trained
from kernel_cases import Custom, mlp
from samples import regressor, table


@pytest.fixture
def saved(tmp_path):
    net, _ = trained("cross_entropy", 3)
    net[:2].requires_grad_(False)
    fit = es.adapt(net, None, draw(30, "cross_entropy", 3, shift=1), "cross_entropy", dtype=torch.float32)
    es.save(fit, tmp_path / "change.safetensors")
    return net, fit, tmp_path / "change.safetensors"


def test_the_loaded_model_answers_and_exports_the_same(saved):
    net, fit, path = saved
    loaded, x = es.load(path, net=net.requires_grad_(False)), torch.randn(20, 4)
    assert loaded(x).equal(fit(x))
    assert loaded.expected_loss == fit.expected_loss
    assert loaded.export(x).net(x).equal(fit.export(x).net(x))


def test_the_file_holds_the_change_alone(tmp_path):
    net = nn.Sequential(nn.Linear(4, 2000), nn.Linear(2000, 4)).requires_grad_(False).append(mlp(1))
    es.save(es.adapt(net, None, draw(10, "mse", 1), "mse"), tmp_path / "change")
    assert (tmp_path / "change").stat().st_size < 4000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: net[0].weight.data.add_(1e-3), "other values in '0.weight'"),
        (lambda net: net.__setitem__(4, nn.Linear(6, 4)), "another shape in '4."),
        (lambda net: net.append(nn.Linear(3, 3)), "also has '5.bias'"),
        (lambda net: net.pop(4), "lacks '4.bias'"),
    ],
)
def test_another_network_is_refused(saved, change, message):
    net, _, path = saved
    change(other := copy.deepcopy(net))
    with pytest.raises(es.InputError, match=message):
        es.load(path, net=other)


def test_a_new_adapter_gets_the_random_half_that_the_fit_had(tmp_path):
    base, (x, y) = nn.Linear(4, 1).requires_grad_(False), draw(20, "mse", 1, shift=1)

    def with_adapter():
        down, up = nn.Linear(4, 2, bias=False), nn.Linear(2, 1, bias=False)
        nn.init.zeros_(up.weight)
        return Custom(lambda net, x: net.base(x) + net.up(net.down(x)), base=base, down=down, up=up)

    es.save(fit := es.adapt(with_adapter(), None, (x, y), "mse"), tmp_path / "change")
    assert es.load(tmp_path / "change", net=with_adapter())(x).equal(fit(x))


@pytest.mark.parametrize("is_frozen", [True, False])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_new_head_gets_the_random_start_that_the_fit_had(depth, is_frozen, tmp_path):
    encoder, (x, y) = (
        nn.Sequential(nn.Linear(4, 5), nn.Tanh()).requires_grad_(not is_frozen),
        draw(20, "cross_entropy", 3),
    )

    def with_head():
        return nn.Sequential(encoder, *[nn.Linear(5, 5), nn.ReLU()] * (depth - 1), nn.Linear(5, 3))

    es.save(fit := es.adapt(with_head(), None, (x, y), "cross_entropy"), tmp_path / "change")
    before = copy.deepcopy(other := with_head())
    assert es.load(tmp_path / "change", net=other)(x).equal(fit(x))
    assert other(x).equal(before(x))


def test_a_readout_must_be_given_again(tmp_path):
    net, (x, y), readout = mlp(3), draw(20, "mse", 1), lambda outputs: outputs[:, 1:2]
    es.save(fit := es.solve(net, (x, y), loss="mse", readout=readout), tmp_path / "change")
    assert es.load(tmp_path / "change", net=net, readout=readout)(x).equal(fit(x))
    with pytest.raises(es.InputError, match="readout="):
        es.load(tmp_path / "change", net=net)


def test_the_two_kinds_of_file_are_told_apart(saved, tmp_path):
    net, _, path = saved
    with pytest.raises(es.InputError, match="net=net"):
        es.load(path)
    es.save(regressor(max_steps=5).fit(*table(30)), tmp_path / "table")
    with pytest.raises(es.InputError, match="Leave net= out"):
        es.load(tmp_path / "table", net=net)
