"""Steps on blocks of residuals, against a Jacobian from one plain `autograd.grad` for each residual."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.func import grad, hessian, jacfwd, jvp, vmap

import eigensieve as es
from eigensieve.kernel import graph
from kernel_cases import SINGLE_BACKWARD, Custom, FusedTanh, NumpyTanh
from literal import network, weights
from oracle import assert_close


def slope(values, x):
    return torch.autograd.grad(values.sum(), x, create_graph=True)[0]


def laplacian(net, x):
    first = slope(net(x.requires_grad_())[:, 0], x)
    return slope(first[:, 0], x)[:, 0] + slope(first[:, 1], x)[:, 1] - x[:, 0].sin()


def fourth_order(net, x):
    values = net(x)[:, 0]  # the points are not yet tracked
    for _ in range(4):
        values = slope(values, x)[:, 0]
    return values - 1


def source_by_autograd(net, x):
    (source,) = torch.autograd.grad(x.requires_grad_().sin().sum(), x)  # holds no weight, so it needs no graph
    return slope(net(x)[:, 0], x) - source


def untracked_slope(net, x):
    values = net(x.requires_grad_())
    return torch.autograd.grad(values.sum(), x, retain_graph=True)[0] + values


def slope_by_backward(net, x):
    net(x.requires_grad_()).sum().backward()
    return x.grad + net(x)


def system(net, x):
    u, v = net(x.requires_grad_()).T
    return slope(u, x)[:, 0] + net.rate * v, slope(v, x)[:, 1] - net.rate.exp() * u * v


def stencil(net, x):
    left, middle, right = net(torch.cat([x - 0.1, x, x + 0.1])).chunk(3)
    return left + right - 2 * middle - 0.1


def by_hand(net, x):
    first, second, head = net.inner[::2]
    hidden = (second.weight @ (x @ first.weight.T + first.bias).tanh().T).T.tanh()
    return head(hidden) - 1


WRITTEN = {
    "autograd": laplacian,
    "fourth order": fourth_order,
    "two equations and a coefficient": system,
    "hessian": lambda net, x: vmap(lambda p: hessian(lambda p: net(p)[0])(p).trace())(x) - 1,
    "grad": lambda net, x: vmap(grad(lambda p: net(p)[0]))(x) - x,
    "jacfwd": lambda net, x: vmap(jacfwd(net))(x) - 1,
    "jvp": lambda net, x: jvp(net, (x,), (torch.ones_like(x),))[1] + net(x),
    "stencil": stencil,
    "by hand": by_hand,
    "a mean of all rows": lambda net, x: net(x) - net(x).mean(0) - x,
    "a running sum": lambda net, x: laplacian(net, x).cumsum(0),
    "differences of neighbours": lambda net, x: net(x).diff(dim=0) - 1,
    "one number": lambda net, x: net(x).mean() - 1,
    "the weights themselves": lambda net, x: net.inner[0].weight,
    "a source by autograd": source_by_autograd,
    "a slope held fixed": lambda net, x: slope(net(x.requires_grad_()), x).detach() * net(x),
}
RULED = list(WRITTEN)[:9]


def solution(width=5):
    return Custom(
        lambda net, x: net.inner(x), inner=network(2, width, 2), rate=nn.Parameter(torch.tensor(0.3).double())
    )


def blocks_of(net, equation, inside, edge):
    return [(lambda x: equation(net, x), inside), (lambda x, y: net(x)[:, 0] - y, (edge, edge.sum(1)))]


def dense_step(net, blocks, damping, weight_decay):
    """With the loss, and the eigenvalues of the kernel of the scaled residuals."""
    parts = []
    for function, x in blocks:
        found = function(*x) if isinstance(x, tuple) else function(x.clone().requires_grad_())
        parts.append((torch.stack(found, 1) if isinstance(found, tuple) else found).flatten())
    r, own = torch.cat([each / len(each) ** 0.5 for each in parts]), list(net.parameters())
    rows = [torch.autograd.grad(each, own, retain_graph=True, materialize_grads=True) for each in r]
    jacobian, r = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows]), r.detach()
    curvature = 2 * jacobian.T @ jacobian
    ridge = (damping * curvature.trace() / len(r) + weight_decay) * torch.eye(len(curvature)).double()
    step = -torch.linalg.solve(curvature + ridge, 2 * r @ jacobian + weight_decay * weights(net))
    return step, float(r @ r), len(r) * torch.linalg.svdvals(jacobian) ** 2


@pytest.mark.parametrize("name", WRITTEN)
@pytest.mark.parametrize(("rows", "width", "weight_decay"), [(7, 5, 0.0), (70, 4, 0.1), (5, 24, 0.1)])
def test_a_step_is_the_dense_formula(name, rows, width, weight_decay, monkeypatch):
    net, inside, edge = solution(width), torch.rand(rows, 2).double(), torch.rand(4, 2).double()
    blocks, before = blocks_of(net, WRITTEN[name], inside, edge), weights(net)
    expected, loss, eigenvalues = dense_step(net, blocks, 0.01, weight_decay)
    slow, written_out = set(), graph._written_out
    monkeypatch.setattr(graph, "_written_out", lambda outputs, live: slow.update(live) or written_out(outputs, live))

    info = es.NaturalGradient(net, "mse", damping=0.01, weight_decay=weight_decay).step(residuals=blocks)
    assert_close(weights(net) - before, expected, 1e-9)
    assert info.loss == pytest.approx(loss, rel=1e-12)
    assert_close(info.eigenvalues[:4], eigenvalues[:4])
    assert name not in RULED or slow <= {"rate"}


@pytest.mark.parametrize(
    "name", ["_input_metadata", *(f"_saved_{each}" for each in ("alpha", "beta", "mat1", "self", "dim0", "dims"))]
)
def test_a_step_is_the_same_if_torch_renames_what_a_node_keeps(name, monkeypatch):
    def equation(net, x):
        first, second, head = net.inner[::2]
        hidden = torch.addmm(first.bias, x, first.weight.transpose(0, 1), alpha=2, beta=3).tanh()
        return head((hidden @ second.weight.permute(1, 0)).tanh()) - 1

    def renamed(owner, asked, *default):
        missed.append(asked == name)
        return getattr(owner, asked + "_renamed" * missed[-1], *default)

    net, missed = solution(), []
    blocks, before = blocks_of(net, equation, torch.rand(7, 2).double(), torch.rand(4, 2).double()), weights(net)
    expected = dense_step(net, blocks, 0.01, 0)[0]
    monkeypatch.setattr(graph, "getattr", renamed, raising=False)  # the nodes' own types cannot be patched
    es.NaturalGradient(net, "mse", damping=0.01).step(residuals=blocks)
    assert_close(weights(net) - before, expected, 1e-9)
    assert any(missed)


@pytest.mark.parametrize("activation", SINGLE_BACKWARD.values(), ids=SINGLE_BACKWARD)
@pytest.mark.parametrize("mixed", [False, True], ids=["a coefficient", "all weights"])
def test_a_step_behind_a_backward_pass_that_cannot_be_differentiated(activation, mixed):
    def equation(x):
        values = activation(net(x * net.rate)) - net.rate * x
        return values.cumsum(0) if mixed else values

    net, blocks = solution(), [(equation, torch.rand(9, 2).double())]
    before, expected = weights(net), dense_step(net, blocks, 0.01, 0)[0]
    es.NaturalGradient(net, "mse", damping=0.01).step(residuals=blocks)
    assert_close(weights(net) - before, expected, 1e-9)


def test_a_derivative_through_a_function_written_by_hand_that_has_a_second_one():
    class Smooth(FusedTanh):
        @staticmethod
        def backward(ctx, gradient):
            return gradient / ctx.saved_tensors[0].cosh().square()

    net, x = solution(), torch.rand(9, 2).double()
    before, expected = weights(net), dense_step(net, [(lambda x: slope(net(x).tanh(), x), x)], 0.01, 0)[0]
    es.NaturalGradient(net, "mse", damping=0.01).step(residuals=[(lambda x: slope(Smooth.apply(net(x)), x), x)])
    assert_close(weights(net) - before, expected, 1e-9)


def test_a_float32_network_with_parameters_held_outside_takes_the_float64_step():
    net, x = solution().float(), torch.rand(9, 2)
    rate, twin, before = net.rate, copy.deepcopy(net).double(), weights(net)
    expected = dense_step(twin, [(lambda x: twin.rate * laplacian(twin, x), x.double())], 0.1, 0)[0]
    es.NaturalGradient(net, "mse", damping=0.1).step(residuals=[(lambda x: rate * laplacian(net, x), x)])
    assert_close(weights(net) - before, expected, 1e-5)
    assert {each.dtype for each in net.parameters()} == {torch.float32}
    assert not x.requires_grad
    net(x).sum().backward()


@pytest.mark.parametrize("resampled", [False, True])
def test_the_defaults_solve_an_equation_and_find_its_coefficient(resampled):
    net, fixed, times = solution(12), torch.rand(60, 1), torch.linspace(0, 1, 5)[:, None]

    def u(t):
        return net(t.expand(-1, 2))[:, :1]

    optimizer = es.NaturalGradient(net, "mse")
    for _ in range(60):
        equation = lambda t: slope(u(t), t) + net.rate * u(t), torch.rand(60, 1) if resampled else fixed
        optimizer.step(residuals=[equation, (lambda t: u(t) - (-2 * t).exp(), times)])
    assert net.rate.item() == pytest.approx(2, rel=1e-4)


def test_measurements_judge_an_equation_that_is_slightly_wrong():
    x, seen, errors = torch.linspace(0, 1, 40).double()[:, None], torch.linspace(0, 1, 8).double()[:, None], []
    start = network(1, 12, 1)
    for filter in (None, es.filters.Agreement()):
        net = copy.deepcopy(start)
        optimizer = es.NaturalGradient(net, "mse", filter=filter)
        equation = [(lambda x, net=net: slope(net(x), x) - 1.5 * x.cos(), x), (net, x[:1])]
        for _ in range(30):
            optimizer.step(residuals=equation, trusted=[(lambda x, net=net: net(x) - x.sin(), seen)])
        errors.append((net(x) - x.sin()).abs().max())
    assert errors[1] < errors[0] / 2


def test_steps_between_refreshes_and_on_a_sample_descend():
    net, x = solution(), torch.rand(30, 2)
    optimizer = es.NaturalGradient(net, "mse", lr=0.3, refresh=3, fisher_rows=20)
    infos = [optimizer.step(residuals=[(lambda x: laplacian(net, x), x)]) for _ in range(3)]
    assert [info.refreshed for info in infos] == [True, False, False]
    assert infos[2].loss < infos[1].loss < infos[0].loss
    assert len(infos[0].eigenvalues) <= 20


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda net, x: net(x)[:, :1] - x[:, 0], "20 x 20 residuals"),
        (lambda net, x: net(x).detach(), "do not depend"),
        (untracked_slope, "without create_graph=True"),
        (lambda net, x: slope(FusedTanh.apply(net(x)), x) + net(x), "through FusedTanhBackward"),
        (lambda net, x: slope(net(x) * NumpyTanh.apply(net(x)), x), "through NumpyTanhBackward"),
        (slope_by_backward, "without create_graph=True"),
        (lambda net, x: torch.autograd.functional.jacobian(lambda p: net(p).sum(), x) + net(x), "without create_graph"),
        (lambda net, x: net(x) * nn.Parameter(torch.ones(())), "not in the optimizer's module"),
        (lambda net, x: net(x) * math.nan, "block 0 hold 40 NaN"),
        (lambda net, x: 1.0, "returned a float"),
    ],
)
def test_a_mistaken_block_is_named_and_changes_nothing(function, message):
    net = solution().float()
    before = weights(net)
    with pytest.raises(es.InputError, match=message):
        es.NaturalGradient(net, "mse").step(residuals=[(lambda x: function(net, x), torch.rand(20, 2))])
    assert weights(net).equal(before)
