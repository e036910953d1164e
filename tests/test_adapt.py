import copy

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from eigensieve.adaptation import adapt as adaptation
from kernel_cases import Custom, mlp
from oracle import assert_close, dense_jacobian
from posterior_cases import averaged

TASKS = [("mse", 1), ("mse", 2), ("cross_entropy", 3), ("binary_cross_entropy", 1), ("binary_cross_entropy", 2)]
CRITERIA = {"mse": nn.MSELoss(), "cross_entropy": nn.CrossEntropyLoss(), "binary_cross_entropy": nn.BCEWithLogitsLoss()}
each_task = pytest.mark.parametrize(("loss", "outputs"), TASKS)


def draw(rows, loss, outputs, shift=0.0):
    x = torch.randn(rows, 4)
    signal = (
        x[:, :outputs]
        + shift * (1 + x[:, 3:]) * torch.tensor([1.0, -1, 0])[:outputs]
        + 0.2 * torch.randn(rows, outputs)
    )
    return x, {"mse": signal, "cross_entropy": signal.argmax(1), "binary_cross_entropy": (signal > 0).float()}[loss]


def trained(loss, outputs):
    net, train = mlp(outputs), draw(200, loss, outputs)
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        CRITERIA[loss](net(train[0]), train[1]).backward()
        optimizer.step()
    return net, train


def squared_error(outputs, y, loss):
    if loss == "cross_entropy":
        return (outputs.softmax(1) - torch.eye(3)[y]).square().sum(1).mean().item()
    return ((outputs - y).square().sum(1) if loss == "mse" else 2 * (outputs.sigmoid() - y).square()).mean().item()


@each_task
def test_it_corrects_a_shift_and_knows_its_error(loss, outputs):
    net, train = trained(loss, outputs)
    before, (x, y) = copy.deepcopy(net.state_dict()), draw(2000, loss, outputs, shift=1)
    fit = es.adapt(net, train, draw(60, loss, outputs, shift=1), loss, n_landmarks=60)
    error = squared_error(fit(x), y, loss)
    assert error < 0.6 * squared_error(net(x), y, loss)
    assert 0.8 * fit.expected_loss.low < error < 1.2 * fit.expected_loss.high  # five 90% intervals need some slack
    assert all(torch.equal(tensor, before[name]) for name, tensor in net.state_dict().items())


@each_task
def test_the_model_is_the_dense_posterior_mean(loss, outputs, monkeypatch):
    net, train, trusted = mlp(outputs), draw(8, loss, outputs), draw(6, loss, outputs, shift=1)
    seen, infer = {}, adaptation.infer_robustly
    monkeypatch.setattr(
        adaptation, "infer_robustly", lambda *arguments: seen.setdefault("posterior", infer(*arguments))
    )
    fit, (on_base, by_term) = es.adapt(net, train, trusted, loss), averaged(seen["posterior"][0][0])

    x = torch.cat([trusted[0], torch.randn(5, 4)])
    on_x, on_train, slots = dense_jacobian(net, x), dense_jacobian(net, train[0]), 6 * outputs
    layers = torch.cat([on_train, on_x[:slots]]).square().mean(0).split([30, 42, 7 * outputs])
    root = torch.cat([torch.full_like(layer, 1 / (3 * layer.sum())) for layer in layers]).sqrt()
    f_x, f_train = net.double()(x.double()).detach(), net(train[0].double()).detach()
    total = type(CRITERIA[loss])(reduction="sum")
    labels = train[1] if loss == "cross_entropy" else train[1].double()
    hessian = torch.autograd.functional.hessian(lambda f: total(f, labels), f_train).view(8 * outputs, -1)
    fisher, features = (on_train * root).T @ hessian @ (on_train * root), on_x * root

    pivot = f_x[:6].mean(0) if loss == "mse" else 0
    expected = on_base * f_x + by_term.pop("scale") * (f_x - pivot) + by_term.pop("intercept").view(6, -1).sum(0)
    identity = torch.eye(len(root)).double()
    priors = [torch.linalg.inv(fisher + ridge * identity) for ridge in ([1] if loss == "mse" else [0.1, 0.003])]
    priors += [identity] * (loss == "mse")
    by_term.pop("noise", None)
    for prior, duals in zip(priors, by_term.values(), strict=True):
        kernel = features @ prior @ features[:slots].T
        constant = sum(kernel[output:slots:outputs, output::outputs].mean() for output in range(outputs)) / outputs
        expected += (kernel @ duals).view(-1, outputs) / (kernel[:slots].diag().mean() - 0.9 * constant)
    assert_close(fit.outputs(x), expected, 1e-7)


def test_the_state_dict_round_trips():
    (net, train), x = trained("mse", 2), torch.randn(9, 4)
    fit = es.adapt(net, train, draw(20, "mse", 2, shift=1), "mse", n_landmarks=40)
    other = es.adapt(mlp(2), draw(3, "mse", 2), draw(3, "mse", 2), "mse")
    other.load_state_dict(fit.state_dict())
    assert torch.equal(other(x), fit(x))
    assert other.expected_loss == fit.expected_loss


def test_loaders_readouts_and_flat_outputs():
    net = Custom(lambda net, x: {"score": net.inner(x).squeeze(1)}, inner=mlp(1))
    (x, y), (x_trusted, y_trusted) = draw(30, "mse", 1), draw(10, "mse", 1)
    loader = DataLoader(TensorDataset(x, y[:, 0]), batch_size=7, shuffle=True)
    found = es.adapt(net, loader, (x_trusted, y_trusted[:, 0]), "mse", readout=lambda output: output["score"])(x)
    assert (found.shape, found.dtype) == ((30,), torch.float32)
    assert_close(found, es.adapt(net.inner, (x, y), (x_trusted, y_trusted), "mse")(x)[:, 0], 0.02)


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


@pytest.mark.parametrize(("outputs", "typo"), [(1, 30.0), (2, 1e9)])
def test_a_mistyped_label_is_discounted_and_named(outputs, typo):
    (net, train), (x, y), test = trained("mse", outputs), draw(40, "mse", outputs, 1), draw(1000, "mse", outputs, 1)
    clean = es.adapt(net, train, (x, y), "mse", n_landmarks=60)
    y[7, 0] = train[1][3, 0] = typo
    with pytest.warns(UserWarning, match=r"positions \[7\]"):
        fit = es.adapt(net, train, (x, y), "mse", n_landmarks=60)
    assert squared_error(fit(test[0]), test[1], "mse") < 1.1 * squared_error(clean(test[0]), test[1], "mse")
    assert fit.expected_loss.value == pytest.approx(clean.expected_loss.value, rel=0.2)
    assert fit.expected_loss.high > 0.5 * typo**2 / 40


def test_too_many_trusted_outputs_are_refused():
    with pytest.raises(es.InputError, match="4,000 trusted rows times 3 outputs"):
        es.adapt(mlp(3), draw(5, "cross_entropy", 3), draw(4000, "cross_entropy", 3), "cross_entropy")
