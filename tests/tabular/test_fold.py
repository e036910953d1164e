"""The whole update, against a dense computation in parameter space."""

import numpy as np
import pytest
import torch

from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rules.linear import LinearBlock
from eigensieve.labelled import Labelled
from eigensieve.objective.objective import CrossEntropy, SquaredError
from eigensieve.posterior.posterior import infer
from eigensieve.progress import silent
from eigensieve.tabular import terms, training_fit
from eigensieve.tabular.network import Architecture, Member, TableNetwork, read_probe
from eigensieve.tabular.predictor import FoldedNetwork
from eigensieve.tabular.stacked import Stacked
from oracle import assert_close, dense_jacobian, flat
from posterior_cases import averaged
from samples import classifier, graded, regressor, table


def fitted(objective, outputs):
    def draw(rows):
        x = torch.randn(rows, 3)
        signal = x[:, :outputs].double().sin() + 0.3 * torch.randn(rows, outputs)
        return Labelled(x, signal if objective.has_noise else torch.eye(outputs).double()[signal.argmax(1)])

    net = TableNetwork(
        Architecture(
            3, 2, outputs, width=6, plain_members=2 * objective.has_noise, members=2, numbers=objective.has_noise
        ),
        torch.Generator().manual_seed(0),
    )
    train, trusted = draw(30), draw(9)
    return (
        net,
        train,
        trusted,
        training_fit.fit_training_rows(net, train, train, torch.cat([train.x, trusted.x]), objective, silent)[-1],
    )


@pytest.mark.parametrize(("estimator", "label"), [(regressor, np.exp), (classifier, graded)], ids=["number", "classes"])
def test_the_rules_cover_the_estimators_network_so_it_needs_no_guard(estimator, label):
    X, y = table(200)
    net = estimator().fit(X, label(y))._predictor.network.net
    x = torch.randn(6, net.shape.inputs)
    jacobian = Linearization.unchecked(net, read_probe).jacobian(x)
    assert net.forest is not None
    assert {type(block) for block in jacobian.blocks} == {LinearBlock}
    assert_close(jacobian.dense()[:, 0], dense_jacobian(net, x, read_probe), 1e-10)


@pytest.mark.parametrize(("activation", "continuous"), [(torch.nn.SiLU, 2), (torch.nn.SiLU, 3), (torch.nn.ReLU, 0)])
def test_the_warm_ups_backward_pass_is_autograds(activation, continuous):
    shape, generator = Architecture(3, continuous, 2, width=5), torch.Generator().manual_seed(0)
    members = torch.nn.ModuleList(Member(shape, activation, generator) for _ in range(3)).double()
    x, pull, stack = torch.randn(3, 7, 3).double(), torch.randn(3, 7, 2).double(), Stacked(members)
    outputs, backward = stack.run(stack.named(stack.start), x)
    backward(pull, found := stack.named(torch.full_like(stack.start, torch.nan)))
    for index, member in enumerate(members):
        (expected := member(x[index])).backward(pull[index])
        assert_close(outputs[index], expected.detach(), 1e-12)
        for name, weight in member.named_parameters():
            if weight.numel():
                assert_close(found[name][index], weight.grad, 1e-12)


@pytest.mark.parametrize(
    ("objective", "outputs"), [(SquaredError(), 1), (CrossEntropy(), 3)], ids=["gaussian", "softmax"]
)
def test_the_folded_model_is_the_dense_posterior_mean(objective, outputs, monkeypatch):
    net, train, trusted, fit = fitted(objective, outputs)
    steepness = torch.tensor([1.0, 5.0, 1.0]).double()
    monkeypatch.setattr(terms, "steepness", lambda *_: steepness)
    posterior = infer(terms.table_prior(fit, trusted), trusted, torch.Generator(), stack=False)
    on_base, by_term = averaged(posterior)

    def columns(weights):
        shapes = fit.modes.span.shapes
        return flat(
            {name: torch.full(shape, weights.get(name, 0.0), dtype=torch.float64) for name, shape in shapes.items()}
        )

    def curvature(logits):
        p = logits.softmax(1)
        return torch.ones_like(logits) if objective.has_noise else (p * (1 - p)).sum(1, keepdim=True) / (outputs - 1)

    x = torch.cat([trusted.x, torch.randn(5, 3)])
    on_x, on_train = dense_jacobian(net, x, read_probe), dense_jacobian(net, train.x, read_probe)
    with torch.no_grad():
        f_x, f_train = net.double()(x.double()).outputs, net(train.x.double()).outputs
    root = columns(fit.modes.weights).sqrt()
    fisher, identity = (on_train * root).T @ (curvature(f_train) * on_train * root), torch.eye(len(root)).double()
    pull = (on_train * root).T @ (train.y - objective.predict(f_train))
    step = on_x * root @ torch.linalg.solve(fisher + fit.ridge * identity, pull)
    assert_close(fit.at(x), f_x + step, 1e-8)

    base, weights = f_x + step, curvature((f_x + step)[:9])
    expected = on_base * base + by_term.pop("intercept").sum(0)
    line, line_train = (each * columns(fit.kernels["linear"]).sqrt() for each in (on_x, on_train))
    ridge = line_train.square().sum(1).mean() - 0.9 * line_train.mean(0).square().sum()
    slopes = torch.linalg.solve(
        line_train.T @ line_train + ridge * identity, line_train.T @ (f_train - f_train.mean(0))
    )
    trends = {"scale": base, "linear fit": f_train.mean(0) + line @ slopes - base}
    if net.plain:
        trends["plain network"] = torch.stack([member(x.double()) for member in net.plain]).mean(0).detach() - base
    for name, trend in trends.items():
        expected += by_term.pop(name) * (trend - (weights * trend[:9]).sum(0) / weights.sum())
    kernels = {"open modes": on_x * root @ torch.linalg.solve(fisher + 10 * identity, (on_x[:9] * root).T)}
    kernels |= {f"{name} kernel": on_x * columns(fit.kernels[name]) @ on_x[:9].T for name in ("untrained", "additive")}
    if objective.has_noise:
        shapes = fit.modes.span.shapes
        is_slope = flat({name: torch.full(shape, name == "linear.0.weight") for name, shape in shapes.items()})
        tilt = on_x[:, columns({"tilt.weight": 1.0}) > 0] * steepness
        kernels["tilt"] = tilt @ tilt[:9].T
        kernels["slopes"] = line * (is_slope * slopes[:, 0]).square() @ line[:9].T
    for name, kernel in kernels.items():
        expected += kernel @ by_term.pop(name) / (kernel[:9].diag().mean() - 0.9 * kernel[:9].mean())
    assert list(by_term) == ["noise"]
    assert_close(posterior.mean(x), expected, 1e-8)
    assert_close(FoldedNetwork.stored(net, [posterior.fold]).outputs(x), expected, 1e-6)  # it is stored in float32


@pytest.mark.parametrize(
    ("objective", "outputs"), [(SquaredError(), 1), (CrossEntropy(), 3)], ids=["gaussian", "softmax"]
)
def test_single_precision_barely_moves_the_fit(objective, outputs, monkeypatch):
    results = []
    for rows in (training_fit.ROUGH_FROM_ROWS, 1):
        monkeypatch.setattr(training_fit, "ROUGH_FROM_ROWS", rows)
        torch.manual_seed(0)
        *_, trusted, fit = fitted(objective, outputs)
        results.append(fit.at(trusted.x))
    assert not torch.equal(*results)
    assert_close(*results, 1e-4)


@pytest.mark.parametrize("make", [regressor, classifier], ids=["numbers", "classes"])
def test_many_rows_in_single_precision_and_by_table_give_what_few_rows_give(make):
    (X, y), (X_trusted, y_trusted), (X_new, _) = table(300), table(30, 1, shift=1), table(2500, 2)
    label = np.exp if make is regressor else graded
    model = make().fit(X, label(y), X_trusted, label(y_trusted))
    for predict in [model.predict, model.predict_interval] if make is regressor else [model.predict_proba]:
        by_few = np.concatenate([predict(X_new[start : start + 500]) for start in range(0, 2500, 500)])
        assert_close(predict(X_new), by_few, 1e-5)


def test_a_large_table_s_sample_stands_for_it_and_keeps_a_rare_class():
    net, x = torch.nn.Linear(1, 2, bias=False), torch.ones(20_000, 1)
    net.weight.data = torch.tensor([[3.0], [-3.0]])
    rows = Labelled(x, torch.eye(2).double()[(torch.arange(20_000) < 50).long()])
    sample = training_fit._telling_rows(rows, Linearization(net), CrossEntropy(), 0.1)
    assert len(sample) < 2200
    assert sample.y[:, 1].sum() == sample.weights @ sample.y[:, 1] == 50
    assert sample.weights.sum() == pytest.approx(20_000, rel=0.1)
