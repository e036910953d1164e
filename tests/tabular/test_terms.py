import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from eigensieve.labelled import Labelled
from eigensieve.linearized import Fold
from eigensieve.tabular.terms import NoiseByLevel
from samples import regressor, table


@pytest.mark.parametrize("slope", [-1.0, 0.0, 0.8])
def test_half_of_the_noise_s_slope_carries_over(slope):
    predicted = torch.randn(20_000, 1).double()
    labels = predicted + (slope * predicted / 2).exp() * torch.randn(20_000, 1)
    points = SimpleNamespace(under=lambda fold: torch.tensor([[0.0], [1.0], [99.0], [999.0]]).double())
    noise = NoiseByLevel(Fold(), predicted, Labelled(predicted, labels)).among(points).diag()
    assert (noise[1] / noise[0]).log().item() == pytest.approx(slope / 2, abs=0.05)
    assert noise[2] == noise[3]


def test_an_estimator_keeps_its_posterior_but_pickles_no_rows():
    (X, y), (X_trusted, y_trusted) = table(200), table(40, 1, shift=1)
    model = regressor().fit(X, y, X_trusted, y_trusted)
    posterior, labels = model._posteriors[0], model._predictor.labels
    x = posterior.trusted.x
    np.testing.assert_allclose(
        posterior.mean(x)[:, 0] * labels.unit + labels.centre, model.predict(X_trusted), atol=1e-5
    )
    variance = posterior.variance(x).mean().item() * labels.unit**2
    assert variance == pytest.approx(model.report_.expected_loss.value, rel=0.4)
    assert pickle.loads(pickle.dumps(model))._posteriors == ()
