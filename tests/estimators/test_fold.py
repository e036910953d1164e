"""The whole update, against a dense computation in parameter space."""

import pytest
import torch

from eigensieve.estimators.network import Architecture, TableNetwork, read_outputs, read_probe
from eigensieve.kernel.rules.linear import LinearBlock
from eigensieve.modes.likelihoods import Gaussian, Softmax
from eigensieve.progress import silent
from eigensieve.training import sieve, update
from eigensieve.training.linearized import LinearizedModel
from oracle import assert_close, dense_jacobian, flat


def fitted(likelihood, outputs):
    def draw(rows):
        x = torch.randn(rows, 3)
        signal = x[:, :outputs].double().sin() + 0.3 * torch.randn(rows, outputs)
        return sieve.Labelled(x, signal if likelihood.is_gaussian else torch.eye(outputs).double()[signal.argmax(1)])

    net = TableNetwork(Architecture(3, 2, outputs, width=6, members=2), torch.Generator().manual_seed(0))
    train, trusted = draw(30), draw(9)
    landmarks = torch.cat([train.x, trusted.x])
    return (
        net,
        train,
        trusted,
        sieve.fit_training_rows(net.probed(), train, torch.arange(30), landmarks, likelihood, silent),
    )


def test_the_estimators_network_needs_no_per_row_gradients():
    *_, fit = fitted(Gaussian(), 1)
    assert {type(block) for block in fit.modes.landmarks.blocks} == {LinearBlock}


@pytest.mark.parametrize(("likelihood", "outputs"), [(Gaussian(), 1), (Softmax(), 3)], ids=["gaussian", "softmax"])
def test_the_folded_model_is_the_dense_posterior_mean(likelihood, outputs, monkeypatch):
    net, train, trusted, fit = fitted(likelihood, outputs)
    seen, infer = {}, update.infer
    monkeypatch.setattr(update, "infer", lambda *arguments: seen.setdefault("posterior", infer(*arguments)))
    fold = update.update_from_trusted_rows(fit, trusted, torch.Generator()).fold
    posterior = seen["posterior"]

    def columns(weights):
        shapes = fit.modes.landmarks.shapes
        return flat(
            {name: torch.full(shape, weights.get(name, 0.0), dtype=torch.float64) for name, shape in shapes.items()}
        )

    def curvature(logits):
        p = logits.softmax(1)
        return torch.ones_like(logits) if likelihood.is_gaussian else (p * (1 - p)).sum(1, keepdim=True) / (outputs - 1)

    x = torch.cat([trusted.x, torch.randn(5, 3)])
    on_x, on_train = dense_jacobian(net, x, read_probe), dense_jacobian(net, train.x, read_probe)
    with torch.no_grad():
        f_x, f_train = net.double()(x.double()).outputs, net(train.x.double()).outputs
    root = columns(fit.modes.weights).sqrt()
    fisher, identity = (on_train * root).T @ (curvature(f_train) * on_train * root), torch.eye(len(root)).double()
    pull = (on_train * root).T @ (train.targets - likelihood.predict(f_train))
    step = on_x * root @ torch.linalg.solve(fisher + fit.ridge.ridge * identity, pull)
    assert_close(LinearizedModel(net, fit.fold(), read_outputs, read_probe).outputs(x), f_x + step, 1e-8)

    base, weights = f_x + step, curvature((f_x + step)[:9])
    expected = posterior.base_scale * base + posterior.duals[-2].sum(0)
    for scale, trend in zip(posterior.scales, (base, step), strict=True):
        expected += scale * (trend - (weights * trend[:9]).sum(0) / weights.sum())
    kernels = [on_x * root @ torch.linalg.solve(fisher + identity, (on_x[:9] * root).T)]
    kernels += [on_x * columns(each) @ on_x[:9].T for each in fit.kernels]
    for kernel, duals in zip(kernels, posterior.duals, strict=False):
        expected += kernel @ duals / (kernel[:9].diag().mean() - 0.9 * kernel[:9].mean())
    assert_close(LinearizedModel(net, fold, read_outputs, read_probe).outputs(x), expected, 1e-8)
