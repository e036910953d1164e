"""Leave-one-out and functional variance without a matrix, against the closed forms."""

import pytest
import torch

import eigensieve as es
from eigensieve.gap import spreads
from eigensieve.gap.problem import Problem
from gap_cases import approx, dense_terms, labels, minimised, ridge_fit
from kernel_cases import CASES, mlp
from oracle import assert_close


@pytest.fixture(autouse=True)
def few_landmarks(monkeypatch):
    monkeypatch.setattr(spreads, "_FEWEST_LANDMARKS", 8)


@pytest.mark.parametrize(
    ("loss", "outputs"), [("mse", 1), ("mse", 2), ("cross_entropy", 3), ("binary_cross_entropy", 1)]
)
def test_the_probes_agree_within_their_stated_error(loss, outputs):
    x = torch.randn(120, 4).double()
    y = labels(loss, x[:, :outputs].sin() * 2)
    net = minimised(mlp(outputs).double(), x, y, loss, 0.02)
    for method in ("loo", "fv"):
        exact, probed = (es.generalization_gap(net, (x, y), loss, 0.02, method, max_bytes=most) for most in (4e9, 1))
        assert abs(probed.value - exact.value) < 3 * probed.sampling_error < 0.15 * exact.value
        assert probed.diagnostics["decrement"] == approx(exact.diagnostics["decrement"], abs=1e-4)
        assert probed.effective_parameters == approx(exact.effective_parameters, rel=0.1)


def test_high_leverages_are_found_too():
    net, x, y = ridge_fit(rows=40, inputs=80)
    exact, probed = (es.generalization_gap(net, (x, y), "mse", 0.1, "loo", max_bytes=most) for most in (4e9, 1))
    assert exact.effective_parameters > 35
    assert probed.reliable
    assert probed.value == approx(exact.value, rel=0.1)


@pytest.mark.parametrize("name", ["perceptron", "convolution", "lstm", "unused layer"])
def test_a_solve_is_the_dense_one(name, monkeypatch):
    monkeypatch.setattr("eigensieve.modes.deflated._TOLERANCE", 1e-12)
    net, x = CASES[name].build().double(), CASES[name].draw(20).double()
    y = torch.zeros(20, dtype=torch.long)
    _, gradient, hessian, fisher = dense_terms(net, x, y, "cross_entropy", 0.05)
    probing = spreads.Probing(1, torch.Generator(), lambda *_: None)
    solver = spreads.Probed(Problem(net, (x, y), "cross_entropy", 0.05), hessian, gradient, probing)
    pulls = torch.randn(2, len(fisher)).double()
    assert_close(solver.solve(pulls, 1.0), pulls @ fisher.inverse(), 1e-5)


def test_a_solve_that_is_cut_short_is_not_reliable(monkeypatch):
    monkeypatch.setattr("eigensieve.modes.deflated._MOST_ITERATIONS", 1)
    net, x, y = ridge_fit(rows=60, inputs=30)
    gap = es.generalization_gap(net, (x, y), "mse", 0.1, "loo", max_bytes=1)
    assert not gap.reliable
    assert "undone" in str(gap)
