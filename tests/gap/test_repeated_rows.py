"""Copies of a row are left out together, and count once."""

import pytest
import torch
from torch import nn

import eigensieve as es
from gap_cases import LOSSES, approx, linear, ridge_fit, ridge_weights
from oracle import assert_close

DECAY = 0.1


def fit(x, y):
    return linear(ridge_weights(x, y, len(x) * DECAY))


def unevenly_repeated(rows=30, inputs=6, outputs=1):
    _, x, y = ridge_fit(rows, inputs, outputs)
    owners = torch.cat([torch.arange(rows), torch.randint(rows, (2 * rows,))])[torch.randperm(3 * rows)]
    return x[owners], y[owners], owners


def refitted_gaps(x, y, owners):
    fits = [ridge_weights(x[owners != owner], y[owners != owner], len(x) * DECAY) for owner in owners]
    left_out = torch.stack([row @ weights for row, weights in zip(x, fits, strict=True)])
    return LOSSES["mse"](left_out, y) - LOSSES["mse"](fit(x, y)(x).detach(), y)


@pytest.mark.parametrize(("inputs", "outputs"), [(6, 1), (6, 2), (200, 1)])
def test_leave_one_out_equals_refitting_without_any_copy(inputs, outputs):
    x, y, owners = unevenly_repeated(30, inputs, outputs)
    gap, expected = es.generalization_gap(fit(x, y), (x, y), "mse", DECAY), refitted_gaps(x, y, owners)
    assert_close(gap.per_row, expected, 1e-8)
    assert gap.reliable
    assert gap.notes[0].startswith("Only 30 of the 90 rows are distinct")
    totals = torch.zeros(30).double().index_add(0, owners, expected - expected.mean())
    assert gap.standard_error == approx(totals.std() * 30**0.5 / 90)


def test_rounded_copies_are_left_out_together():
    x, y, owners = unevenly_repeated()
    x[::2] = x[::2].round(decimals=2)
    assert_close(es.generalization_gap(fit(x, y), (x, y), "mse", DECAY).per_row, refitted_gaps(x, y, owners), 0.02)


def test_a_fit_that_tells_rounded_copies_apart_is_not_reliable():
    _, x, y = ridge_fit(20, 100)
    x, y = torch.cat([x, x.round(decimals=2)]), y.repeat(2, 1)
    gap = es.generalization_gap(linear(ridge_weights(x, y, 40e-7)), (x, y), "mse", 1e-7, "loo")
    assert not gap.reliable


@pytest.mark.parametrize("method", ["loo", "fv", "tic", "cv"])
def test_repeating_every_row_changes_nothing(method):
    _, x, y = ridge_fit(40, 6, 2)
    once, often = (
        es.generalization_gap(fit(*rows), rows, "mse", DECAY, method, retrain=fit)
        for rows in [(x, y), (x.repeat(4, 1), y.repeat(4, 1))]
    )
    assert_close(often.per_row, once.per_row.repeat(4), 1e-8)
    for name in ("standard_error", "penalty", "noise_variance", "effective_parameters", "waic", "reliable"):
        assert getattr(often, name) == pytest.approx(getattr(once, name)), name


def test_a_comparison_counts_copies_once():
    _, x, y = ridge_fit(40, 6)

    def compared(x, y):
        nets = {decay: linear(ridge_weights(x, y, len(x) * decay)) for decay in (0.1, 3.0)}
        first, second = (es.generalization_gap(net, (x, y), "mse", decay) for decay, net in nets.items())
        return first.compare(second)

    once, often = compared(x, y), compared(x.repeat(3, 1), y.repeat(3, 1))
    assert (often.low, often.high) == pytest.approx((once.low, once.high))


def test_probes_leave_copies_out_together():
    x, y, owners = unevenly_repeated(100, 60)
    gap = es.generalization_gap(fit(x, y), (x, y), "mse", DECAY, "loo", max_bytes=1e3)
    assert "probes" in gap.diagnostics
    assert gap.value == approx(refitted_gaps(x, y, owners).mean(), rel=0.1)


@pytest.mark.parametrize("step_size", [None, 5e-4], ids=["quick", "plain"])
def test_chains_count_copies_once(step_size):
    x, y, _ = unevenly_repeated(100)
    net = fit(x, y)
    gap = es.generalization_gap(net, (x, y), "mse", DECAY, "lfv", step_size=step_size, steps=1000, chains=2)
    assert gap.value == approx(es.generalization_gap(net, (x, y), "mse", DECAY, "fv").value, rel=0.25)


def test_rows_that_agree_in_a_few_categories_are_left_out_alone():
    x, y = torch.randint(2, (80, 4)).double(), torch.randint(3, (80, 1)).double()
    gap = es.generalization_gap(fit(x, y), (x, y), "mse", DECAY)
    assert_close(gap.per_row, refitted_gaps(x, y, torch.arange(80)))


def test_wide_rows_that_differ_in_one_place_are_no_copies():
    x, y = torch.randn(20, 2, 300).repeat(2, 1, 1), torch.randint(2, (20,)).repeat(2)
    x[20:30, 1, -1] += 50
    net = nn.Sequential(nn.Flatten(), nn.Linear(600, 2))
    assert es.generalization_gap(net, (x, y), "cross_entropy", 1.0, "loo").notes[0].startswith("Only 30 of the 40")
