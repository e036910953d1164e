import copy
import math

import pytest
import torch
from torch import nn

import eigensieve as es
import literal
from eigensieve import filters
from eigensieve.kernel.linearization import Linearization
from eigensieve.objective.loss import Loss
from eigensieve.optim.batch import Batch
from eigensieve.optim.damping import CANDIDATES, left_out_losses
from literal import NOISE, Linearised, network, rows, weights
from oracle import assert_close, dense_jacobian


def flow(net, train, trusted, steps, **settings):
    """Small steps up to time 1."""
    optimizer = es.NaturalGradient(net, "mse", 1 / steps, damping=0, **settings)
    for _ in range(steps):
        optimizer.step(*train, trusted)
    return net


@pytest.mark.parametrize("time", [0, 0.7, math.inf])
def test_theorem_1_and_corollary_1(time):
    net, train, trusted, x = network(2), rows(6, 2), rows(5, 2), rows(4)[0]
    mask = literal.ratios(net, train, trusted) >= 0.5
    assert 0 < mask.sum() < len(mask)
    direction = literal.inverse_fisher(net, train[0], mask) @ literal.fisher_and_gradient(net, *train)[1]
    expected = net(x) - (1 - math.exp(-time)) / NOISE * (dense_jacobian(net, x) @ direction).view(4, 2)
    fit = es.solve(net, train, trusted, loss="mse", filter=filters.Agreement(), damping=0, time=time)
    assert_close(fit(x), expected.detach(), 1e-8)
    assert torch.equal(fit.gains == 1, mask)


def test_small_steps_on_the_linearised_network_converge_to_theorem_1():
    net, (x, y), numbers = network(), rows(18), torch.arange(18)
    fit = es.solve(net, (x[:8], y[:8]), (x[8:14], y[8:14]), loss="mse", filter=filters.Agreement(), damping=0, time=1)
    assert 0 < fit.gains.sum() < 8
    train, trusted = (numbers[:8], y[:8]), (numbers[8:14], y[8:14])
    frozen = {"filter": filters.Agreement(), "refresh": lambda step: False}
    ends = (flow(Linearised(net, x), train, trusted, steps, **frozen)(numbers) for steps in (20, 200))
    coarse, fine = (torch.dist(end, fit(x)) for end in ends)
    assert (coarse / fine).item() == pytest.approx(10, rel=0.05)  # Euler's method is of first order
    assert fine < 2e-3 * torch.dist(fit(x), net(x))


def test_a_wider_network_stays_closer_to_theorem_1():
    def departure(width):
        torch.manual_seed(1)
        train, x, mask = rows(6), rows(20)[0], filters.KeepLargest(4)
        net = nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 1)).double()
        fit = es.solve(net, train, loss="mse", filter=mask, damping=0, time=1)
        moved = flow(copy.deepcopy(net), train, None, 60, filter=mask)
        return torch.dist(moved(x), fit(x)) / torch.dist(net(x), fit(x))

    narrow, middling, wide = map(departure, (8, 64, 1024))
    assert narrow > middling > wide
    assert wide < 0.02


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_risk_terms_are_theorem_2s_and_sum_to_the_error(outputs):
    net, train, trusted, (x, y) = network(outputs), rows(6, outputs), rows(5, outputs), rows(9, outputs)
    fit = es.solve(net, train, trusted, loss="mse", filter=filters.Agreement(), damping=0)
    direction = literal.inverse_fisher(net, train[0], fit.gains) @ literal.fisher_and_gradient(net, *train)[1]
    true_fisher, true_gradient = literal.fisher_and_gradient(net, x, y)
    risk = fit.risk((x, y))
    assert risk.initial == pytest.approx(float(literal.residual(net, x, y).square().sum()) / 9)
    assert risk.alignment == pytest.approx(float(-2 / NOISE * true_gradient @ direction))
    assert risk.movement == pytest.approx(float(direction @ true_fisher @ direction / NOISE))
    assert risk.total == pytest.approx(float((fit(x) - y).square().sum(1).mean()))


@pytest.mark.parametrize("rounds", [1, 4])
def test_self_distillation_equals_distilling(rounds):
    net, (x, y), unseen, ridge = network(), rows(8), rows(5)[0], 0.3
    jacobian, labels = dense_jacobian(net, x), y
    for _ in range(rounds):
        normal = jacobian.T @ jacobian + ridge * torch.eye(jacobian.shape[1]).double()
        change = torch.linalg.solve(normal, jacobian.T @ (labels - net(x)))
        labels = net(x) + jacobian @ change
    fit = es.solve(net, (x, y), loss="mse", filter=filters.SelfDistillation(rounds, ridge), damping=0)
    assert_close(fit(unseen), (net(unseen) + dense_jacobian(net, unseen) @ change).detach())


@pytest.mark.parametrize(("loss", "outputs"), [("mse", 2), ("cross_entropy", 3), ("binary_cross_entropy", 1)])
def test_the_left_out_loss_equals_refitting_without_each_row(loss, outputs):
    net, (x, y), damping = network(outputs), rows(6, outputs, loss), 0.1
    jacobian = Linearization(net).jacobian(x)
    batch, left_out = Batch(jacobian, Loss.of(loss).scoring(y, jacobian.outputs)), []
    for row in range(6):
        others = x[torch.arange(6) != row], y[torch.arange(6) != row]
        mean_eigenvalue = literal.gauss_newton_step(net, *others, loss, 0)[1].sum() / (5 * outputs)
        step = literal.gauss_newton_step(net, *others, loss, damping * batch.modes.mean_eigenvalue / mean_eigenvalue)[0]
        left_out.append(net(x[row]).detach() + 0.5 * dense_jacobian(net, x[[row]]) @ step)
    found = left_out_losses(batch, lr=0.5)[CANDIDATES.index(damping)]
    assert float(found) == pytest.approx(batch.scoring.loss(torch.stack(left_out)))


def test_the_default_damping_follows_the_noise():
    net, x, unseen = network(width=32, inputs=1), 4 * torch.rand(150, 1) - 2, 4 * torch.rand(200, 1) - 2
    clean, noisy = (x, x.sin()), (x, x.sin() + 0.3 * torch.randn(150, 1))

    def error(train, **settings):
        return es.solve(net, train, loss="mse", **settings).risk((unseen, unseen.sin())).total

    assert error(clean) < 1e-8
    assert error(noisy) < min(0.01, error(noisy, damping=0) / 2)


def test_the_fit_and_the_network_leave_each_other_alone():
    net, (x, y) = network(), rows(6)
    before, fit = weights(net), es.solve(net, (x, y), loss="mse", damping=0)
    assert torch.equal(weights(net), before)
    nn.init.zeros_(net[0].weight)
    assert_close(fit(x), y, 1e-8)


def test_mistakes_are_named():
    net, train = network(), rows(6, loss="binary_cross_entropy")
    with pytest.raises(es.InputError, match="time is -1"):
        es.solve(net, train, loss="mse", time=-1)
    with pytest.raises(es.InputError, match="trusted rows, but it got none"):
        es.solve(net, train, loss="mse", filter=filters.Agreement())
    with pytest.raises(es.InputError, match="Only squared error"):
        es.solve(net, train, loss="binary_cross_entropy").risk(train)


@pytest.mark.parametrize("decimals", [9, 2], ids=["exact", "rounded"])
def test_repeated_rows_do_not_talk_the_damping_down(decimals):
    net, x = network(1, 24, 4), torch.randn(40, 4).double()
    y = x[:, :1].sin() + 0.5 * torch.randn(40, 1).double()
    once = es.solve(net, (x, y), loss="mse")
    twice = es.solve(net, (torch.cat([x, x.round(decimals=decimals)]), y.repeat(2, 1)), loss="mse")
    # The same fit needs twice the ridge, and the mean eigenvalue is as it was.
    assert once.damping <= twice.damping <= 4 * once.damping
