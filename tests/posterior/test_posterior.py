import math

import pytest
import torch
from torch.distributions import MultivariateNormal

from eigensieve.objective.objective import CrossEntropy, LogDensity, SquaredError
from eigensieve.posterior.conditioning import Process, condition, first_sites, leave_groups_out, refined_sites
from eigensieve.posterior.posterior import Hypothesis, Shift, evidence_derivatives, infer
from oracle import assert_close

ROWS = 12


def random_shift(outputs, rows=ROWS):
    features = torch.randn(rows, 3).double()
    kernels = torch.stack([features @ features.T / 3, torch.eye(rows).double()])
    return Shift(torch.randn(rows, outputs).double(), torch.randn(1, rows, outputs).double(), kernels)


def converged(process, targets, objective):
    state = condition(process, first_sites(process, targets, objective), targets, objective)
    for _ in range(60):
        state = condition(process, refined_sites(state, targets, objective), targets, objective)
    return state


def problem(objective):
    shift, settings = random_shift(3), torch.tensor([0.2, -0.3, -1.0]).double()
    targets = torch.randn(ROWS, 3) if objective.has_noise else torch.eye(3)[torch.randint(3, (ROWS,))]
    return shift, settings, targets.double()


@pytest.mark.parametrize("objective", [SquaredError(), CrossEntropy()], ids=["gaussian", "softmax"])
def test_leave_one_out_equals_refitting_at_fixed_settings_and_sites(objective):
    shift, settings, targets = problem(objective)
    process = shift.process(settings)
    state = converged(process, targets, objective)
    observed = process.covariance + state.sites.variances.flatten().diag()
    for row in range(ROWS):
        rest = torch.arange(ROWS) != row
        gain = torch.linalg.solve(observed[rest][:, rest], process.covariance[rest, row])
        assert_close(state.left_out_mean[row], process.mean[row] + gain @ (state.sites.values - process.mean)[rest])
        variance = process.covariance[row, row] - gain @ process.covariance[rest, row]
        assert_close(state.left_out_variance[row, 0], variance)


@pytest.mark.parametrize("objective", [SquaredError(), CrossEntropy()], ids=["gaussian", "softmax"])
def test_leaving_groups_out_equals_refitting(objective):
    shift, settings, targets = problem(objective)
    process, groups = shift.process(settings), torch.tensor([5, 1, 5, 9, 1, 1, 7, 3, 3, 5, 8, 9])
    full = torch.kron(process.covariance, torch.eye(3))
    state = converged(process, targets, objective)
    mean, log_density = leave_groups_out(state, groups)

    observed, residuals = (
        full + state.sites.variances.repeat_interleave(3).diag(),
        (state.sites.values - process.mean).flatten(),
    )
    for group in groups.unique():
        own = (groups == group).repeat_interleave(3)
        gain = torch.linalg.solve(observed[~own][:, ~own], full[~own][:, own]).T
        assert_close(mean.flatten()[own], process.mean.flatten()[own] + gain @ residuals[~own], 1e-8)
        if objective.has_noise:
            exact = MultivariateNormal(gain @ residuals[~own], observed[own][:, own] - gain @ full[~own][:, own])
            expected = exact.log_prob(residuals[own]) + own.sum().double() * math.log(math.tau) / 2
            assert_close(log_density[groups == group][0], expected, 1e-8)


def test_gaussian_evidence_and_its_gradient():
    shift, settings, targets = problem(SquaredError())
    live = settings.clone().requires_grad_()
    covariance = live[1].exp() * shift.kernels[0] + live[2].exp() * shift.kernels[1]
    exact = MultivariateNormal((shift.base + live[0] * shift.trends[0]).T, covariance).log_prob(targets.T).sum()
    state = converged(shift.process(settings), targets, SquaredError())
    assert_close(state.log_evidence - targets.numel() * math.log(math.tau) / 2, exact.detach(), 1e-8)
    assert_close(evidence_derivatives(shift, settings, state)[0], torch.autograd.grad(exact, live)[0], 1e-8)


class Probit(CrossEntropy):
    """Two classes under the one link whose Gaussian integral is exact, which isolates the propagation itself."""

    def predictive(self, mean, variance, targets):
        signs, temperature = 2 * targets - 1, (1 + 2 * variance).sqrt()
        margin = (mean * signs).sum(-1, keepdim=True) / temperature
        value = torch.special.log_ndtr(margin)
        ratio = (-margin.square() / 2 - value).exp() / math.sqrt(math.tau)
        return LogDensity(value[..., 0], signs * ratio / temperature, 2 * ratio * (margin + ratio) / temperature**2)


def test_expectation_propagation_is_close_to_sampling_the_posterior():
    shift, targets = random_shift(2), torch.eye(2).double()[torch.randint(2, (ROWS,))]
    process = Process(shift.base / 2, (shift.kernels[0] + shift.kernels[1]) / 4)
    draws = process.mean + torch.linalg.cholesky(process.covariance) @ torch.randn(200_000, ROWS, 2).double()
    draws = draws - (draws - process.mean).mean(2, keepdim=True)  # labels ignore the logits' sum
    log_likelihoods = torch.special.log_ndtr((draws * (2 * targets - 1)).sum(2)).sum(1)
    sampled = torch.tensordot(log_likelihoods.softmax(0), draws, dims=1)

    state = converged(process, targets, Probit())
    assert_close(process.covariance @ state.duals, sampled - process.mean, 0.03)
    assert abs(state.log_evidence - log_likelihoods.logsumexp(0) + math.log(len(draws))) < 0.03


@pytest.mark.parametrize("classes", [2, 5])
def test_cooled_logits_are_close_to_sampled_probabilities(classes):
    mean, variance = 2 * torch.randn(20, classes), 3 * torch.rand(20, 1)
    sampled = (mean + variance.sqrt() * torch.randn(20_000, 20, classes)).softmax(2).mean(0)
    assert (CrossEntropy().predict(mean / CrossEntropy().temperature(variance)) - sampled).abs().max() < 0.05


def test_averaging_over_settings_matches_a_closed_form_where_there_is_one():
    """With the variances pinned, an uncertain scale is one more Gaussian term of the covariance."""
    shift = random_shift(1)
    targets = shift.base + 0.7 * shift.trends[0] + torch.randn(ROWS, 1).double()
    hypothesis = Hypothesis(1.0, torch.zeros(3).double(), torch.tensor([0.7, 1e-6, 1e-6]).double().diag())
    posterior = infer(shift, [hypothesis], targets, SquaredError(), torch.Generator().manual_seed(0))

    precision = torch.linalg.inv(shift.kernels.sum(0) + 0.49 * shift.trends[0] @ shift.trends[0].T)
    duals = precision @ (targets - shift.base)
    assert_close(posterior.scales, 0.49 * (shift.trends[0].T @ duals)[0], 1e-2)
    assert_close(posterior.duals[0], duals, 1e-2)
    assert_close(posterior.left_out, targets - duals / precision.diag()[:, None], 0.05)


def test_the_evidence_picks_the_hypothesis_that_made_the_labels():
    shift = random_shift(1, rows=40)
    targets = shift.base + 2 * shift.trends[0] + 0.1 * torch.randn(40, 1).double()
    spread = 0.05 * torch.eye(3).double()
    beliefs = [Hypothesis(p, torch.tensor([scale, -9, -4.6]).double(), spread) for p, scale in [(0.99, 0), (0.01, 2)]]
    assert infer(shift, beliefs, targets, SquaredError(), torch.Generator()).scales.item() == pytest.approx(2, abs=0.05)
