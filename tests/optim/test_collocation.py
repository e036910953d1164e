"""Blocks that draw their own points."""

import copy
import io

import pytest
import torch
from torch import nn

import eigensieve as es


def network():
    return nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1)).double()


def steep(net):
    return lambda x: net(x) - (30 * (x - 0.5)).tanh()


def kept(optimizer):
    (points,) = optimizer.state_dict()["natural_gradient"]["points"].values()
    return points


def test_the_fresh_loss_is_that_of_points_which_no_step_has_used():
    net, draws, edge = network(), [], torch.zeros(1, 1)

    def draw():
        draws.append(torch.rand(40, 1).double())
        return draws[-1]

    optimizer, used = es.NaturalGradient(net, "mse"), torch.zeros(0, 1).double()
    for _ in range(3):
        before, first = copy.deepcopy(net), len(draws)
        info = optimizer.step(residuals=[(steep(net), draw), (net, edge)])
        fresh, stepped = (
            steep(before)(x).square().mean() + before(edge.double()) ** 2 for x in (draws[first], kept(optimizer))
        )
        assert (info.fresh_loss, info.loss) == pytest.approx((fresh.item(), stepped.item()))
        assert not torch.isin(draws[first], used).any()
        assert not len(used) or torch.isin(kept(optimizer), used).sum() == 36
        used = kept(optimizer)
    assert optimizer.step(residuals=[(net, edge)]).fresh_loss is None


def test_points_gather_where_the_residuals_are_large():
    net = network()
    optimizer = es.NaturalGradient(net, "mse", lr=0)
    for _ in range(20):
        optimizer.step(
            residuals=[(lambda x, scale: scale * (net(x) + 9), lambda: (x := torch.rand(200, 1), 1.0 * (x > 0.9)))]
        )
    x, scale = kept(optimizer)
    assert scale.equal(1.0 * (x > 0.9))
    assert scale.mean() > 0.6


def test_drawn_points_keep_the_fit_true_between_them():
    def error(points):
        torch.manual_seed(0)
        optimizer, x = es.NaturalGradient(net := network(), "mse"), torch.linspace(0, 1, 1000).double()[:, None]
        for _ in range(100):
            optimizer.step(residuals=[(steep(net), points)])
        return steep(net)(x).abs().max()

    assert error(lambda: torch.rand(12, 1)) < 0.1 * error(torch.rand(12, 1))


def test_a_resumed_run_has_the_same_points():
    def run(net, optimizer):
        torch.manual_seed(1)
        return [optimizer.step(residuals=[(steep(net), lambda: torch.rand(30, 1))]).loss for _ in range(3)]

    run(net := network(), optimizer := es.NaturalGradient(net, "mse"))
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    resumed = es.NaturalGradient(again := copy.deepcopy(net), "mse")
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert run(again, resumed) == run(net, optimizer)


def test_another_block_does_not_inherit_the_points():
    def left():
        return -torch.rand(20, 1)

    def right():
        return torch.rand(20, 1)

    optimizer = es.NaturalGradient(net := network(), "mse")
    for draw in (left, right):
        optimizer.step(residuals=[(lambda x: net(x).mean(), draw)])
    assert (kept(optimizer) > 0).all()


def test_a_draw_that_repeats_itself_is_named():
    net, x = network(), torch.rand(20, 1)
    with pytest.warns(UserWarning, match="same points twice") as caught:
        es.NaturalGradient(net, "mse").step(residuals=[(net, lambda: x)])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("draw", "words"), [(lambda: None, "NoneType"), (lambda: torch.full((3, 1), torch.nan), "NaN")]
)
def test_a_bad_draw_changes_nothing(draw, words):
    optimizer = es.NaturalGradient(net := network(), "mse")
    with pytest.raises(es.InputError, match=words):
        optimizer.step(residuals=[(net, draw)])
    assert optimizer.state_dict()["natural_gradient"]["points"] is None
