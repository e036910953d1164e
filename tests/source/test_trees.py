import numpy as np
import pytest
import torch

import eigensieve as es
from eigensieve.labelled import Labelled
from eigensieve.source import trees
from oracle import assert_close
from samples import brier, classifier, regressor, table


@pytest.mark.parametrize(("numbers", "outputs"), [(True, 1), (True, 2), (False, 2), (False, 4)])
def test_the_arrays_predict_what_scikit_learn_does(numbers, outputs, monkeypatch):
    models, read = [], trees._trees
    monkeypatch.setattr(trees, "_trees", lambda model, *rest: models.append(model) or read(model, *rest))
    x = torch.randn(500, 5)
    x[:, 4] = 1 + torch.randint(4, (500,)) * torch.finfo().eps  # the thresholds between these are not float32
    signal = (x[:, :outputs] + torch.arange(outputs) * (x[:, 4:] > 1 + 1e-7) + 0.3 * torch.randn(500, outputs)).double()
    rows = Labelled(x, signal if numbers else torch.eye(outputs).double()[signal.argmax(1)], torch.rand(500).double())
    grown = trees.grow_forest(rows.take(slice(400)), rows.take(slice(400, None)), numbers, 200, seed=0)
    on_all, on_400 = models[:outputs], models[outputs:]
    bins = (x[..., None] > trees._edges(x[:400])).sum(2)
    assert [len(column.unique()) for column in bins.T] == [127, 127, 127, 127, 4]
    cases = [(grown.forest(x.numpy())["sums"].inputs, on_all, bins), (grown.held_out, on_400, bins[400:])]
    for found, own, inputs in cases:
        if numbers:
            assert_close(found, np.column_stack([model.predict(inputs.numpy()) for model in own]), 1e-5)
        else:
            assert_close(torch.tensor(found).double().softmax(1), own[0].predict_proba(inputs.numpy()), 1e-5)
    assert (on_all[0]._predictors[0][0].nodes["count"][0], on_400[0]._predictors[0][0].nodes["count"][0]) == (500, 400)


@pytest.mark.parametrize(
    "change", [lambda model, *_: model._renamed, lambda *given, read=trees._trees: read(*given)[1:]]
)
def test_trees_that_scikit_learn_stores_otherwise_are_refused(change, monkeypatch):
    monkeypatch.setattr(trees, "_trees", change)
    with pytest.raises(es.InputError, match="stores its trees in a way"):
        regressor().fit(*table(200))


def test_sharp_thresholds_are_learned():
    X = np.random.default_rng(0).normal(size=(3000, 8))
    y = (X[:, 0] > 0.8) | ((X[:, 1] < -0.5) & (X[:, 2] > 0))
    assert (
        brier(classifier(max_steps=200).fit(X[:1500], y[:1500]), X[1500:], y[1500:]) < 0.02
    )  # the network alone has 0.1 or more
