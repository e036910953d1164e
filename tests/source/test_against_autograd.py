"""The network for serving, its features and the posterior on them, against torch's own network and dense algebra."""

import numpy as np
import pytest
import torch

from eigensieve.labelled import Labelled
from eigensieve.objective.objective import CrossEntropy
from eigensieve.shift.posterior import infer
from eigensieve.shift.table import table_prior
from eigensieve.source import ridge_step
from eigensieve.source.ensemble import Ensemble
from eigensieve.source.linearized import LinearizedMaps
from oracle import assert_close, dense_jacobian
from posterior_cases import averaged
from samples import classifier, graded, regressor, table


@pytest.mark.parametrize(("waved", "is_smooth"), [(2, True), (3, True), (0, False)])
def test_the_exported_network_has_the_outputs_and_the_gradients_of_torch_s(waved, is_smooth):
    net = Ensemble(3, [3, 5, 4, 2], waved, [1.0, 8.0], is_smooth, torch.Generator().manual_seed(0))
    net.scales.data.uniform_()
    directions, x = np.array([[1.0, 0.0], [0.0, 1.0], [0.5, -2.0]]), torch.randn(7, 3)
    served = net.exported("net", directions)
    assert_close(served(x.numpy()), net.double()(x.double()).mean(0).detach(), 1e-7)

    for name, each in net.named_parameters():
        each.requires_grad_(name.startswith(("weights", "biases")))
    dense = dense_jacobian(net, x, lambda outputs: (outputs * torch.tensor(directions)[:, None]).sum((0, 2)))
    jacobian = LinearizedMaps(served.maps, 3, 2, torch.device("cpu")).jacobian(x)
    # The last layer's features are its inputs, which its gradient has once for each output.
    sizes = {name: np.square(directions[int(name[4])]).sum() if "last" in name else 1.0 for name in jacobian.shapes}
    assert_close(jacobian.gram(weights=sizes), dense @ dense.T, 1e-6)


@pytest.mark.parametrize(("make", "label"), [(regressor, np.sin), (classifier, graded)], ids=["number", "classes"])
def test_the_posterior_mean_is_that_of_dense_algebra(make, label):
    (X, y), (X_trusted, y_trusted) = table(120), table(9, 1, shift=1)
    correction = make(width=5).fit(X, label(y), X_trusted, label(y_trusted))._correction
    fit, trusted, source = correction.fits[0], correction.scored, correction.source
    posterior = infer(table_prior(fit, has_hidden_groups=False), trusted, torch.Generator(), stack=False)
    on_base, by_term = averaged(posterior)
    x = torch.cat([trusted.x, torch.randn(5, trusted.x.shape[1])])

    def features(x, weights):
        blocks = {
            name: own
            for each, map_ in source.mean.maps.items()
            for block, own in map_(x.double().numpy()).items()
            if (name := f"{each}/{block}") in weights
        }
        outer = {
            name: a if g is None else (g[:, :, None] * a[:, None]).reshape(len(a), -1)
            for name, (a, g) in blocks.items()
        }
        return torch.tensor(np.hstack([weights[name] ** 0.5 * each for name, each in outer.items()]))

    base = torch.tensor(source.mean(x.numpy()))
    p = base[:9].softmax(1)
    weights = torch.ones(9, 1).double() if make is regressor else (p * (1 - p)).sum(1, keepdim=True)
    expected = on_base * base + by_term.pop("intercept").sum(0)
    means = {"scale": base} | {name: torch.tensor(each(x.numpy())) - base for name, each in source.alternatives.items()}
    for name, mean in means.items():
        expected += by_term.pop(name) * (mean - (weights * mean[:9]).sum(0) / weights.sum())

    typical, on_x = (features(each, source.modes.weights) for each in (fit.typical, x))
    directions = typical.T @ torch.tensor(source.modes.basis)
    fisher = directions * torch.tensor(source.modes.eigenvalues) @ directions.T
    kernels = {"open modes": on_x @ torch.linalg.solve(fisher / 10 + torch.eye(len(fisher)), on_x[:9].T)}
    kernels |= {f"{name} kernel": features(x, own) @ features(x[:9], own).T for name, own in fit.kernels.items()}
    if make is regressor:
        straight, squares = (1.5 * (x.double() / 1.5).sinh()).clamp(-4, 4), torch.tensor(source.slopes[0]) ** 2
        kernels["slopes"] = straight * (1 + squares / squares.mean()) @ straight[:9].T
    for name, kernel in kernels.items():
        expected += kernel @ by_term.pop(name) / (kernel[:9].diag().mean() - 0.9 * kernel[:9].mean())
    assert list(by_term) == ["noise"]
    assert_close(posterior.mean(x), expected, 1e-8)


@pytest.mark.parametrize(("make", "label"), [(regressor, np.sin), (classifier, graded)], ids=["number", "classes"])
def test_single_precision_barely_moves_the_fit(make, label, monkeypatch):
    (X, y), results = table(90), []
    for rows in (ridge_step.ROUGH_FROM_ROWS, 1):
        monkeypatch.setattr(ridge_step, "ROUGH_FROM_ROWS", rows)
        model = make(width=6, max_steps=5, n_landmarks=30).fit(X, label(y))
        results.append(model._source.mean(model._predictor.matrix(X).values))
    assert not np.array_equal(*results)
    assert_close(*results, 1e-4)


@pytest.mark.parametrize("make", [regressor, classifier], ids=["numbers", "classes"])
def test_many_rows_in_single_precision_give_what_few_rows_give(make):
    (X, y), (X_trusted, y_trusted), (X_new, _) = table(300), table(30, 1, shift=1), table(2500, 2)
    label = np.exp if make is regressor else graded
    model = make().fit(X, label(y), X_trusted, label(y_trusted))
    for predict in [model.predict, model.predict_interval] if make is regressor else [model.predict_proba]:
        by_few = np.concatenate([predict(X_new[start : start + 500]) for start in range(0, 2500, 500)])
        assert_close(predict(X_new), by_few, 1e-5)


def test_a_large_table_s_sample_stands_for_it_and_keeps_a_rare_class():
    rows = Labelled(torch.ones(20_000, 1), torch.eye(2).double()[(torch.arange(20_000) < 50).long()])
    sample = ridge_step.informative_rows(
        rows, torch.tensor([3.0, -3.0]).double().expand(20_000, 2), CrossEntropy(), 0.1
    )
    assert len(sample) < 2200
    assert sample.y[:, 1].sum() == sample.weights @ sample.y[:, 1] == 50
    assert sample.weights.sum() == pytest.approx(20_000, rel=0.1)
