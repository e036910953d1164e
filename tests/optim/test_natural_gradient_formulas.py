import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import eigensieve as es
import literal
from eigensieve import filters
from literal import NOISE, Spy, network, rows, weights
from oracle import assert_close, dense_jacobian

LOSSES = [("mse", 1), ("mse", 2), ("cross_entropy", 3), ("binary_cross_entropy", 1), ("binary_cross_entropy", 2)]
each_loss = pytest.mark.parametrize(("loss", "outputs"), LOSSES)


def one_step(net, train, trusted=None, loss="mse", **settings):
    moved = copy.deepcopy(net)
    info = es.NaturalGradient(moved, loss, **settings).step(*train, trusted=trusted)
    return weights(moved) - weights(net), info


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 2), st.integers(0, 99))
def test_ratios_mask_and_step_are_the_papers(training_rows, trusted_rows, outputs, seed):
    torch.manual_seed(seed)
    net, train, trusted, spy = network(outputs, 8), rows(training_rows, outputs), rows(trusted_rows, outputs), Spy()
    step, info = one_step(net, train, trusted, lr=NOISE, filter=spy * filters.Agreement(), damping=0)

    ratios = literal.ratios(net, train, trusted)
    assert_close(spy.evidence.ratio, ratios, 1e-7)
    assert torch.equal(info.gains == 0, ratios < 0.5)
    gradient = literal.fisher_and_gradient(net, *train)[1]
    assert_close(step, -literal.inverse_fisher(net, train[0], ratios >= 0.5) @ gradient, 1e-7)
    assert_close(info.eigenvalues, torch.linalg.svdvals(dense_jacobian(net, train[0])) ** 2)
    assert info.loss == pytest.approx(float(literal.residual(net, *train).square().sum()) / training_rows)


@each_loss
@pytest.mark.parametrize("damping", [0, 0.03])
def test_an_unfiltered_step_is_gauss_newton(loss, outputs, damping):
    net, train = network(outputs), rows(7, outputs, loss)
    step, info = one_step(net, train, loss=loss, lr=0.5, damping=damping)
    expected, eigenvalues = literal.gauss_newton_step(net, *train, loss, damping)
    assert_close(step, 0.5 * expected, 1e-7)
    assert_close(info.eigenvalues, eigenvalues[: 7 * (outputs - (loss == "cross_entropy"))])


@each_loss
def test_ideal_takes_the_trusted_step_within_the_training_modes(loss, outputs):
    net, train, trusted = network(outputs), rows(7, outputs, loss), rows(5, outputs, loss)
    step, _ = one_step(net, train, trusted, loss, filter=filters.Ideal(), damping=0.03)
    apart = dense_jacobian(net, train[0]) @ (step - literal.gauss_newton_step(net, *trusted, loss, 0.03)[0])
    apart = apart.view(7, outputs)
    assert (apart - apart.mean(1, keepdim=True) * (loss == "cross_entropy")).abs().max() < 1e-9


def test_floor_caps_both_inverse_fishers():
    net, train, trusted, cap, spy = network(), rows(9), rows(6), 0.1, Spy()
    step, info = one_step(net, train, trusted, lr=NOISE, filter=spy * filters.Floor(9 * NOISE / cap), damping=0)
    assert 0 < (info.gains < 1).sum() < 9
    own, theirs = (
        literal.inverse_fisher(net, each[0], cap=cap) @ literal.fisher_and_gradient(net, *each)[1]
        for each in (train, trusted)
    )
    assert_close(step, -own)
    vt = torch.linalg.svd(dense_jacobian(net, train[0]), full_matrices=False).Vh
    assert_close(spy.evidence.ratio, (vt @ theirs) / (vt @ own), 1e-8)


def test_self_challenge_is_gradient_descent_without_its_largest_parts():
    net, train = network(), rows(8)
    step, _ = one_step(net, train, filter=filters.SelfChallenge(0.25), damping=0)
    jacobian = dense_jacobian(net, train[0])
    _, singular, vt = torch.linalg.svd(jacobian, full_matrices=False)
    parts = vt @ jacobian.T @ literal.residual(net, *train)
    parts[parts.abs().topk(2).indices] = 0
    assert_close(step, -parts @ vt / singular[0] ** 2)


@each_loss
@pytest.mark.parametrize("damping", [0, 0.1, "auto"])
@pytest.mark.parametrize("floor", [0, 0.5])
def test_the_training_rows_agree_with_themselves(loss, outputs, damping, floor):
    """Remark 3, on a kernel whose spectrum runs down to the rank cutoff."""
    net, spy = network(outputs, inputs=1), Spy()
    train = torch.rand(40, 1).double(), rows(40, outputs, loss)[1]
    filter = spy * filters.Agreement() * filters.Floor(floor)
    _, info = one_step(net, train, train, loss, filter=filter, damping=damping)
    assert len(info.gains) < 40
    assert (info.gains > 0).all()
    assert_close(spy.evidence.ratio, torch.ones_like(info.gains), 1e-6)


@pytest.mark.parametrize("damping", [0, 0.1])
def test_reordered_rows_agree_too(damping):
    net, (x, y), spy = network(), rows(12), Spy()
    one_step(net, (x, y), (x.flip(0), y.flip(0)), filter=spy * filters.Floor(0.3), damping=damping)
    assert_close(spy.evidence.ratio, torch.ones(12).double(), 1e-7)


@pytest.mark.parametrize("damping", [0, "auto"])
def test_duplicate_rows_count_as_their_mean(damping):
    net, (x, y), other = network(), rows(5), rows(5)[1]
    doubled = torch.cat([x, x]), torch.cat([y, other])
    step, info = one_step(net, doubled, doubled, filter=filters.Agreement(), damping=damping)
    assert len(info.eigenvalues) == 5
    assert_close(step, literal.gauss_newton_step(net, x, (y + other) / 2, "mse", info.damping / 2)[0], 1e-8)


@pytest.mark.parametrize("damping", [0, "auto"])
def test_a_fully_dropped_spectrum_moves_nothing(damping):
    net, (x, y) = network(), rows(6)
    opposite = x, 2 * net(x).detach() - y
    step, info = one_step(net, (x, y), opposite, filter=filters.Agreement(), damping=damping)
    assert not info.gains.any()
    assert not step.any()


@pytest.mark.parametrize("filter", [filters.Ideal(), filters.Agreement(), filters.SelfChallenge(0.5)], ids=repr)
@pytest.mark.parametrize("damping", [0, "auto"])
def test_no_residual_or_no_modes_move_nothing(filter, damping):
    net, (x, y) = torch.nn.Linear(3, 1, bias=False).double(), rows(4)
    torch.nn.init.zeros_(net.weight)
    for train in ((x, 0 * y), (0 * x, y)):
        assert not one_step(net, train, rows(4), filter=filter, damping=damping)[0].any()


@pytest.mark.parametrize(("loss", "outputs"), LOSSES[2:])
def test_saturated_rows_stay_in_the_step(loss, outputs):
    net, train = network(outputs), rows(12, outputs, loss)
    with torch.no_grad():
        net[-1].weight.mul_(1e3)
    assert one_step(net, train, train, loss, filter=filters.Agreement(), damping=0)[0].isfinite().all()
    optimizer = es.NaturalGradient(net, loss)
    losses = [optimizer.step(*train).loss for _ in range(50)]
    assert losses[0] > 100
    assert losses[-1] < 0.1
