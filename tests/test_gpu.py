"""The same answers on a GPU as on the CPU."""

import numpy as np
import pytest
import torch

import eigensieve as es
from oracle import assert_close
from samples import brier, classifier, graded, mse, regressor, table
from sharded_jobs import problem, whole

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def stepped(net, train, trusted, x):
    es.NaturalGradient(net, "cross_entropy", filter=es.filters.Agreement()).step(*train, trusted=trusted)
    return net(x.to(net[0].weight)).detach()


JOBS = {
    "kernel": lambda net, train, trusted, x: es.tangent_kernel(net, x),
    "step": stepped,
    "solve": lambda net, train, trusted, x: es.solve(net, train, loss="cross_entropy")(x),
    "adapt": lambda net, train, trusted, x: es.adapt(net, train, trusted, "cross_entropy", n_landmarks=30)(x),
    "gap": lambda net, train, trusted, x: es.generalization_gap(net, train, "cross_entropy", 0.1, "loo").per_row,
}


@pytest.mark.parametrize("name", JOBS)
def test_rows_follow_the_module_to_its_device(name):
    net, *rows = problem(whole)
    assert_close(JOBS[name](net.cuda(), *rows).cpu(), JOBS[name](*problem(whole)), 1e-6)


@pytest.mark.parametrize(("make", "labels", "loss"), [(regressor, lambda y: y, mse), (classifier, graded, brier)])
def test_a_model_fitted_on_the_gpu_is_as_good_and_loads_on_the_cpu(make, labels, loss, tmp_path):
    (X, y), (X_trusted, y_trusted), (X_test, y_test) = table(600), table(40, 1, shift=1), table(400, 2, shift=1)
    gpu, cpu = (make(device=device).fit(X, labels(y), X_trusted, labels(y_trusted)) for device in ("cuda", "cpu"))
    es.save(gpu, tmp_path / "model.safetensors")
    losses = [loss(model, X_test, labels(y_test)) for model in (gpu, es.load(tmp_path / "model.safetensors"), cpu)]
    np.testing.assert_allclose(losses[0], losses[1], rtol=1e-9)
    assert losses[0] == pytest.approx(losses[2], rel=0.25)
