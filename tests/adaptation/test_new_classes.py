"""A new head on fixed embeddings, from equally many rows of each class."""

import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn.functional import one_hot

import eigensieve as es


def balanced(classes, each):
    x, y = map(torch.tensor, load_digits(n_class=classes, return_X_y=True))
    x, order = (x - x.mean(0)).float() / 16 + 0.4 * torch.randn(x.shape), torch.randperm(len(y))
    chosen = torch.cat([order[y[order] == label][:each] for label in range(classes)])
    others = order[~torch.isin(order, chosen)]
    return (x[chosen], y[chosen]), (x[others], y[others])


def test_the_expected_loss_holds_with_four_rows_a_class():
    held = 0
    for _ in range(20):
        trusted, (x, y) = balanced(6, 4)
        fit = es.adapt(nn.Linear(64, 6), None, trusted, "cross_entropy")
        held += (
            fit.expected_loss.low <= (fit(x).softmax(1) - one_hot(y)).square().sum(1).mean() <= fit.expected_loss.high
        )
    assert held >= 16


def test_a_new_head_is_as_good_as_logistic_regression():
    leads = []
    for _ in range(5):
        trusted, (x, y) = balanced(6, 16)
        fit = es.adapt(nn.Linear(64, 6), None, trusted, "cross_entropy")
        leads.append((fit(x).argmax(1) == y).float().mean() - LogisticRegression().fit(*trusted).score(x, y))
    assert sum(leads) / 5 > -0.02


@pytest.mark.parametrize(
    "again", [lambda fit, rows: es.adapt(fit, None, rows, "mse"), lambda fit, rows: es.solve(fit, rows, loss="mse")]
)
def test_an_adapted_model_is_sent_back_to_the_original(again):
    rows = torch.randn(10, 4), torch.randn(10, 1)
    with pytest.raises(es.InputError, match="original network, with all the trusted rows"):
        again(es.adapt(nn.Linear(4, 1), None, rows, "mse"), rows)
