"""The same answers on a GPU as on the CPU."""

import numpy as np
import pytest
import torch

import eigensieve as es
from device_jobs import JOBS, RANDOM_JOBS
from oracle import assert_close
from samples import brier, classifier, graded, mse, regressor, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("name", JOBS)
def test_rows_follow_the_module_to_its_device(name):
    assert_close(JOBS[name]("cuda").cpu(), JOBS[name]("cpu"), 1e-6)


@pytest.mark.parametrize("name", RANDOM_JOBS)
def test_jobs_that_draw_random_numbers_finish(name):
    assert RANDOM_JOBS[name]("cuda").isfinite().all()


@pytest.mark.parametrize(("make", "labels", "loss"), [(regressor, lambda y: y, mse), (classifier, graded, brier)])
def test_a_model_fitted_on_the_gpu_is_as_good_and_loads_on_the_cpu(make, labels, loss, tmp_path):
    (X, y), (X_trusted, y_trusted), (X_test, y_test) = table(600), table(40, 1, shift=1), table(400, 2, shift=1)
    gpu, cpu = (make(device=device).fit(X, labels(y), X_trusted, labels(y_trusted)) for device in ("cuda", "cpu"))
    es.save(gpu, tmp_path / "model.safetensors")
    losses = [loss(model, X_test, labels(y_test)) for model in (gpu, es.load(tmp_path / "model.safetensors"), cpu)]
    np.testing.assert_allclose(losses[0], losses[1], rtol=1e-9)
    assert losses[0] == pytest.approx(losses[2], rel=0.25)
