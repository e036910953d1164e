import math
from functools import partial
from itertools import islice

import pytest
import torch
from torch import nn

import eigensieve as es
from eigensieve.gap.chains import sweeps
from eigensieve.gap.langevin import modes_at
from eigensieve.gap.moments import Moments
from eigensieve.gap.problem import Problem
from eigensieve.kernel.linearization import Linearization
from gap_cases import approx, dense_terms, labels, linear, minimised, ridge_fit, ridge_weights
from kernel_cases import CASES, mlp
from oracle import assert_close


def top_curvature(x, weight_decay=0.1):
    """Of the negative log posterior, at a noise variance of 1."""
    return float(torch.linalg.matrix_norm(x, 2) ** 2 + len(x) * weight_decay / 2)


def sampled(net, x, y, **settings):
    return es.generalization_gap(net, (x, y), "mse", 0.1, "lfv", 1.0, **settings)


@pytest.mark.parametrize("batches", [1, 2])
def test_the_chain_has_the_posterior_covariance(batches):
    _, x, y = ridge_fit(rows=20, inputs=2)
    x = x @ torch.tensor([[1.0, 0.5], [0.0, 1.0]]).double()
    net = linear(ridge_weights(x, y, 2.0))
    chain = sweeps(Problem(net, (x, y), "mse", 0.1), 0.2 / top_curvature(x), 2.0, batches, torch.Generator())
    draws = torch.stack([draw.weights for draw in islice(chain, 8000 // batches)])
    q = (x.T @ x + torch.eye(2)).inverse()
    whitened = (draws - net.weight.detach()) @ torch.linalg.cholesky(q).inverse().T
    assert_close(whitened.T @ whitened / len(draws), torch.eye(2).double(), 0.2)


@pytest.mark.parametrize(
    "settings", [{}, {"batch_rows": 50, "steps": 2400, "chains": 2, "step_size": 1e-3}], ids=["default", "batches"]
)
def test_it_matches_the_closed_form_within_its_stated_error(settings, monkeypatch):
    net, x, y = ridge_fit(rows=100, inputs=8)
    exact = es.generalization_gap(net, (x, y), "mse", 0.1, "fv")
    monkeypatch.delattr(Linearization, "jacobian")
    gap = es.generalization_gap(net, (x, y), "mse", 0.1, "lfv", **settings)
    assert gap.reliable, gap.notes
    assert abs(gap.value - exact.value) < 2 * gap.sampling_error < 0.3 * exact.value
    assert gap.standard_error > gap.sampling_error
    assert gap.noise_variance == approx(exact.noise_variance, rel=0.05)
    assert gap.waic == approx(exact.waic, abs=1.5)


def test_it_matches_the_closed_form_for_a_classifier():
    x = torch.randn(200, 2).double()
    y = labels("cross_entropy", x @ torch.randn(2, 3).double() / 2)
    net = minimised(nn.Linear(2, 3).double(), x, y, "cross_entropy", 0.2)
    gap, exact = (es.generalization_gap(net, (x, y), "cross_entropy", 0.2, name, steps=800) for name in ("lfv", "fv"))
    assert abs(gap.value - exact.value) < 2 * gap.sampling_error < 0.3 * exact.value


def test_an_unstable_step_is_refused():
    net, x, y = ridge_fit()
    with pytest.raises(es.InputError, match="unstable"):
        sampled(net, x, y, step_size=4.05 / top_curvature(x))


def test_a_stable_but_coarse_step_is_flagged_though_the_chains_agree():
    net, x, y = ridge_fit()
    gap = sampled(net, x, y, step_size=1.5 / top_curvature(x), steps=300)
    assert gap.diagnostics["r_hat"] < 1.02
    assert gap.diagnostics["step_curvature"] == approx(1.5)
    assert not gap.reliable
    assert "inflate" in str(gap)


def test_short_chains_are_flagged():
    net, x, y = ridge_fit()
    gap = sampled(net, x, y, step_size=0.01 / top_curvature(x), steps=100)
    assert not gap.reliable
    assert all(words in str(gap) for words in ("too short", "R-hat"))


def test_a_chain_that_diverges_later_gives_no_number():
    class Steepening(nn.Linear):
        def forward(self, x):
            return super().forward(x) ** 3

    net, x = Steepening(1, 1, bias=False), torch.randn(20, 1)
    nn.init.constant_(net.weight, 0.01)
    gap = sampled(net, x, torch.zeros(20), step_size=1.0, steps=200)
    assert math.isnan(gap.value)
    assert not gap.reliable
    assert "diverged" in str(gap)


def test_a_seed_or_a_generator_repeats_the_answer_and_progress_is_told():
    fit, calls = ridge_fit(), []
    first = sampled(*fit, steps=60, seed=3, progress=lambda *call: calls.append(call))
    assert first.value == sampled(*fit, steps=60, seed=torch.Generator().manual_seed(3)).value
    assert first.value != sampled(*fit, steps=60, seed=4).value
    assert calls == sorted(calls)
    assert calls[-1] == ("Sampling", 240, 240)


@pytest.mark.parametrize("loss", ["mse", "cross_entropy"])
def test_lanczos_matches_the_dense_fisher(loss):
    net, x = mlp().double(), torch.randn(25, 4).double()
    y = labels(loss, x[:, :3])
    fisher = dense_terms(net, x, y, loss, 0.02)[-1]
    problem, start = Problem(net, (x, y), loss, 0.02, chunk_rows=10), torch.randn(len(fisher)).double()
    found = modes_at(problem, problem.weights, start, lambda modes: float(modes.negative_gradient @ modes.step(0.5)))
    assert found.top + 0.5 == approx(torch.linalg.eigvalsh(fisher)[-1], rel=1e-4)
    assert float(found.negative_gradient @ found.step(0.5)) == approx(start @ fisher.inverse() @ start, rel=0.02)


@pytest.mark.parametrize("name", ["unused layer", "embedding, sparse", "embedding, max norm", "convolution"])
def test_the_decrement_without_a_jacobian_is_that_of_the_closed_form(name):
    net, x = CASES[name].build(), CASES[name].draw(12)
    data = x, torch.randn_like(net(x))
    chain, exact = (es.generalization_gap(net, data, "mse", 0.5, method, steps=20) for method in ("lfv", "loo"))
    assert chain.diagnostics["decrement"] == approx(exact.diagnostics["decrement"], rel=0.03)


def streamed(draws):
    moments = Moments(*draws.shape[:2], like=draws[0, 0])
    for chain, each in enumerate(draws):
        for index, losses in enumerate(each):
            moments.add(chain, index, losses)
    return moments


def test_streamed_moments_equal_stored_ones():
    draws = 1e6 + torch.randn(3, 42, 5).double()
    moments, halves = streamed(draws), draws.view(6, 21, 5)
    assert_close(moments.variance(), draws.flatten(0, 1).var(0), 1e-8)
    assert_close(moments.predictive_loss(), math.log(126) - (-draws).logsumexp((0, 1)))
    assert moments.r_hat() == approx((1 + halves.mean(1).var(0).sum() / halves.var(1).mean(0).sum()) ** 0.5)


def test_effective_draws_and_error_count_repeated_draws_once():
    moments = streamed(torch.randn(4, 80, 200).double().repeat_interleave(5, dim=1))
    assert moments.effective_draws() == approx(320, rel=0.1)
    assert moments.error_of_total() == approx((200 * 2 / 320) ** 0.5, rel=0.3)


def test_the_trace_ends_at_each_chain_s_own_estimate():
    gap = sampled(*ridge_fit(), steps=200, chains=1)
    steps, loss, estimate = gap.trace.steps, gap.trace.loss, gap.trace.estimate
    assert loss.shape == estimate.shape == (1, len(steps))
    assert (steps[-1], float(estimate[0, -1])) == (200, approx(gap.value))
    assert loss.mean() > gap.training_loss


def test_the_quick_chain_reaches_slow_modes_that_the_poster_s_does_not():
    x = torch.randn(200, 10).double() / torch.arange(1, 11) ** 1.5
    y = x.sum(1, keepdim=True) + torch.randn(200, 1)
    gap = partial(es.generalization_gap, linear(ridge_weights(x, y, 0.2)), (x, y), "mse", 0.001, steps=600, chains=2)
    quick, plain = gap("lfv"), gap("lfv", step_size=0.1 / top_curvature(x))
    assert quick.value == approx(gap("fv").value, rel=0.2)
    assert plain.value < 0.7 * quick.value
