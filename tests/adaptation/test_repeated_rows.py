"""Trusted rows that are repeated, or that the network was trained on, do not flatter the expected loss."""

from dataclasses import astuple

import pytest
import torch
from torch import nn

import eigensieve as es
from adapt_cases import draw, each_task, trained
from kernel_cases import mlp


@each_task
@pytest.mark.parametrize("decimals", [9, 2], ids=["exact", "rounded"])
def test_repeating_trusted_rows_changes_nothing(loss, outputs, decimals):
    net, (x, y) = mlp(outputs), draw(24, loss, outputs, shift=1)
    once = es.adapt(net, None, (x, y), loss)
    twice = es.adapt(net, None, (torch.cat([x, x.round(decimals=decimals)]), torch.cat([y, y])), loss)
    assert twice.expected_loss == once.expected_loss
    assert twice(x).equal(once(x))


def test_repeated_sequences_with_a_label_for_each_token_change_nothing():
    net, x, y = nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 3)), torch.randint(50, (8, 6)), torch.randint(3, (8, 6))
    y[:, -1] = -100
    once, twice = (es.adapt(net, None, (x.repeat(n, 1), y.repeat(n, 1)), "cross_entropy") for n in (1, 2))
    assert astuple(twice.expected_loss) == pytest.approx(astuple(once.expected_loss))


def test_an_outlier_is_named_by_its_position_among_all_the_rows_given():
    (net, train), (x, y) = trained("mse", 1), draw(40, "mse", 1, shift=1)
    y[7] = 1e3
    with pytest.warns(UserWarning, match=r"positions \[12\]"):
        es.adapt(net, train, (torch.cat([x[:5], x]), torch.cat([y[:5], y])), "mse", n_landmarks=60)


def memorised():
    """A network that has learned the noise in its training labels."""
    net, x, y = mlp(1, width=24), torch.randn(40, 4), torch.randn(40, 1)
    optimizer = es.NaturalGradient(net, "mse")
    for _ in range(20):
        optimizer.step(x, y)
    return net, x, y


@pytest.mark.filterwarnings("ignore:adapt discounted")
def test_training_rows_among_the_trusted_do_not_count_in_the_expected_loss():
    (net, x, y), new = memorised(), torch.randn(2020, 5)
    trusted = torch.cat([x, new[:20, :4]]), torch.cat([y, new[:20, 4:]])
    fit = es.adapt(net, (x, y), trusted, "mse", n_landmarks=40)
    real = float((fit(new[20:, :4]) - new[20:, 4:]).square().mean())
    assert fit.expected_loss.low < real < fit.expected_loss.high
    assert fit.expected_loss.value > real / 2


def test_trusted_rows_that_are_all_training_rows_are_refused():
    net, (x, y) = mlp(1), draw(60, "mse", 1)
    with pytest.raises(es.InputError, match="20 of the 20 trusted rows are also training rows"):
        es.adapt(net, (x, y), (x[:20], y[:20, 0]), "mse")
