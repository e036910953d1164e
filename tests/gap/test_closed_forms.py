import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import eigensieve as es
from gap_cases import LOSSES, approx, dense_terms, labels, linear, minimised, ridge_fit, ridge_weights
from kernel_cases import CASES, mlp
from oracle import assert_close, dense_jacobian, flat


def refitted_gaps(x, y, ridge):
    others = ~torch.eye(len(x), dtype=torch.bool)
    left_out = torch.stack([row @ ridge_weights(x[kept], y[kept], ridge) for row, kept in zip(x, others, strict=True)])
    return LOSSES["mse"](left_out, y) - LOSSES["mse"](x @ ridge_weights(x, y, ridge), y)


@given(st.integers(3, 25), st.integers(1, 40), st.integers(1, 3), st.sampled_from([1e-2, 0.3, 10.0]))
def test_leave_one_out_equals_refitting_a_linear_model(rows, inputs, outputs, weight_decay):
    torch.manual_seed(rows)
    net, x, y = ridge_fit(rows, inputs, outputs, weight_decay)
    gap, expected = es.generalization_gap(net, (x, y), "mse", weight_decay), refitted_gaps(x, y, rows * weight_decay)
    assert_close(gap.per_row, expected, 1e-10)
    assert gap.value == approx(expected.mean(), rel=1e-10)
    assert gap.standard_error == approx(expected.std() / rows**0.5)
    assert (gap.method, gap.reliable, gap.notes) == ("loo", True, ())


def test_without_weight_decay_a_repeated_column_changes_nothing():
    _, x, y = ridge_fit()
    x = torch.cat([x, x[:, :1]], dim=1)
    gap = es.generalization_gap(linear(ridge_weights(x, y, 0)), (x, y), "mse", 0)
    assert_close(gap.per_row, refitted_gaps(x, y, 0))
    assert gap.reliable
    assert gap.effective_parameters == approx(4)


@pytest.mark.parametrize("rows", [8, 60], ids=["among rows", "among parameters"])
@pytest.mark.parametrize(("loss", "outputs"), [("mse", 2), ("cross_entropy", 3), ("binary_cross_entropy", 2)])
def test_a_network_matches_the_dense_formulas(loss, outputs, rows):
    net, x = mlp(outputs).double(), torch.randn(rows, 4).double()
    y, decay, nat = labels(loss, x[:, :outputs]), 0.05, 1.4 if loss == "mse" else 1.0
    jacobian, gradient, hessian, fisher = dense_terms(net, x, y, loss, decay)

    def gap(method):
        return es.generalization_gap(net, (x, y), loss, decay, method, 0.7 if loss == "mse" else None)

    covariance = nat * jacobian @ fisher.inverse() @ jacobian.mT
    first_order = torch.einsum("ic,icd,id->i", gradient, covariance, gradient)
    second_order = torch.einsum("icd,idc->i", hessian @ covariance, hessian @ covariance) / 2
    assert_close(gap("fv").per_row, (first_order + second_order) / nat)
    assert gap("fv").penalty == approx((first_order + second_order).sum() / nat**2)
    assert gap("fv").effective_parameters == approx(torch.einsum("icd,idc->", hessian, covariance) / nat)

    weights = flat(dict(net.named_parameters())).detach()
    step = -fisher.inverse() @ (torch.einsum("icp,ic->p", jacobian, gradient) + rows * decay * weights)
    fitted = (net(x) + jacobian @ step).detach().requires_grad_()
    slopes = torch.autograd.grad(LOSSES[loss](fitted, y).sum(), fitted)[0]
    shifts = [j @ (fisher - j.T @ w @ j).inverse() @ j.T @ g for j, w, g in zip(jacobian, hessian, slopes, strict=True)]
    assert_close(gap("loo").per_row, LOSSES[loss](fitted + torch.stack(shifts), y) - LOSSES[loss](fitted, y), 1e-9)


@pytest.mark.parametrize("name", ["convolution", "tied weights", "dict inputs", "frozen bias", "bare parameters"])
def test_effective_parameters_of_any_module(name):
    net, x = CASES[name].build(), CASES[name].draw(30)
    jacobian = dense_jacobian(net, x)
    eigenvalues = 2 * torch.linalg.svdvals(jacobian).square()
    gap = es.generalization_gap(net, (x, torch.randn(30, len(jacobian) // 30)), "mse", 0.1, "fv")
    assert gap.effective_parameters == approx((eigenvalues / (eigenvalues + 3)).sum(), rel=1e-9)


@pytest.mark.parametrize(("loss", "outputs"), [("cross_entropy", 3), ("binary_cross_entropy", 1)])
def test_leave_one_out_is_near_refitting_a_logistic_model(loss, outputs):
    x = torch.randn(30, 3).double()
    y, others = labels(loss, x[:, :outputs]), ~torch.eye(30, dtype=torch.bool)
    net = minimised(nn.Linear(3, outputs).double(), x, y, loss, 0.1)
    refits = [minimised(nn.Linear(3, outputs).double(), x[kept], y[kept], loss, 0.1 * 30 / 29) for kept in others]
    left_out = torch.stack([refit(row) for refit, row in zip(refits, x, strict=True)])
    gap = es.generalization_gap(net, (x, y), loss, 0.1)
    assert_close(gap.per_row, LOSSES[loss](left_out, y) - LOSSES[loss](net(x), y), 0.05)
    assert (gap.reliable, gap.unit, gap.noise_variance) == (True, "nats per row", None)
    assert gap.penalty == approx(30 * gap.value)


def test_fv_and_waic_are_those_of_the_gaussian_posterior():
    net, x, y = ridge_fit(rows=30, inputs=5)
    gap = es.generalization_gap(net, (x, y), "mse", 0.1, "fv")
    hat = x @ ridge_weights(x, torch.eye(30).double(), 3.0)
    noise = float((y - hat @ y).square().sum() / (30 - hat.trace()))
    assert gap.noise_variance == approx(noise)

    outputs = (hat @ y)[:, 0] + (noise * hat.diagonal()).sqrt() * torch.randn(100_000, 30).double()
    log_likelihood = torch.distributions.Normal(outputs, noise**0.5).log_prob(y[:, 0])
    predictive = log_likelihood.logsumexp(0) - math.log(len(outputs))
    assert gap.penalty == approx(log_likelihood.var(0).sum(), rel=0.01)
    assert gap.waic == approx((log_likelihood.var(0) - predictive).sum(), abs=0.05)


@pytest.mark.parametrize(("kappa", "kept"), [(0, 4), (0.5, 3), (1.0, 2), (9, 0)])
def test_tic_keeps_the_singular_values_strictly_above_kappa(kappa, kept):
    left, right = (torch.linalg.qr(torch.randn(size, 4).double()).Q for size in (12, 20))
    x, y = left * torch.tensor([4, 2, 1, 0.5]) @ right.T, torch.randn(12, 1).double()
    net = linear(ridge_weights(x, y, 1.2))
    expected = ((net(x) - y).square() * left[:, :kept].square()).sum().item()
    assert es.generalization_gap(net, (x, y), "mse", 0.1, "tic", 1.0, kappa=kappa).penalty == approx(expected)


def test_many_rows_and_few_parameters_need_no_kernel():
    net, x, y = ridge_fit(rows=30_000, weight_decay=0)
    assert es.generalization_gap(net, (x, y), "mse", 0, "loo", max_bytes=3e7).penalty == approx(4, rel=0.1)
