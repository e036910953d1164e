import math

import pytest
import torch
from torch.distributions import MultivariateNormal

from eigensieve.objective.objective import BinaryCrossEntropy, CrossEntropy, LogDensity, SquaredError
from eigensieve.shift.conditioning import Conditioned, Process
from eigensieve.shift.prior import Shift
from eigensieve.shift.propagation import first_observations, observation_excess, settled_observations
from eigensieve.shift.sampled import evidence_derivatives
from oracle import assert_close

ROWS = 12


def random_shift(objective, outputs=3, slots=ROWS):
    features, (base, function) = torch.randn(slots, 3).double(), torch.randn(2, ROWS, outputs).double()
    kernels = torch.stack([features @ features.T / 3, torch.eye(slots).double()])
    targets = torch.randn(ROWS, outputs) if objective.has_noise else torch.eye(outputs)[torch.randint(outputs, (ROWS,))]
    return Shift((), base, function[None], kernels, targets.double(), objective, {})


def converged(process, shift):
    return Conditioned(
        process, settled_observations(process, first_observations(process, shift), shift, 60), shift.free
    )


def problem(objective, slots=ROWS):
    shift = random_shift(objective, slots=slots)
    return shift, torch.tensor([0.2, -0.3, -1.0]).double(), shift.targets


@pytest.mark.parametrize("objective", [SquaredError(), CrossEntropy()], ids=["gaussian", "softmax"])
def test_leave_one_out_equals_refitting_at_fixed_settings_and_sites(objective):
    shift, hyperparameters, _ = problem(objective)
    process = shift.process(hyperparameters)
    state = converged(process, shift)
    observed = process.covariance + state.observations.variances.flatten().diag()
    for row in range(ROWS):
        rest = torch.arange(ROWS) != row
        gain = torch.linalg.solve(observed[rest][:, rest], process.covariance[rest, row])
        assert_close(
            state.left_out()[0][row], process.mean[row] + gain @ (state.observations.values - process.mean)[rest]
        )
        variance = process.covariance[row, row] - gain @ process.covariance[rest, row]
        assert_close(state.left_out_variance[row, 0], variance)


@pytest.mark.parametrize(
    ("objective", "slots"),
    [(SquaredError(), ROWS), (CrossEntropy(), ROWS), (SquaredError(), 3 * ROWS)],
    ids=["gaussian", "softmax", "a slot for each output"],
)
def test_leaving_groups_out_equals_refitting(objective, slots):
    shift, hyperparameters, _ = problem(objective, slots)
    process, groups = shift.process(hyperparameters), torch.tensor([5, 1, 5, 9, 1, 1, 7, 3, 3, 5, 8, 9])
    full = torch.kron(process.covariance, torch.eye(3 * ROWS // slots))
    state = converged(process, shift)
    mean, log_density = state.left_out(groups)

    observed, residuals = (
        full + state.observations.variances[:, 0, 0].repeat_interleave(3).diag(),
        (state.observations.values - process.mean).flatten(),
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
    shift, hyperparameters, targets = problem(SquaredError())
    live = hyperparameters.clone().requires_grad_()
    covariance = live[1].exp() * shift.kernels[0] + live[2].exp() * shift.kernels[1]
    exact = MultivariateNormal((shift.base + live[0] * shift.means[0]).T, covariance).log_prob(targets.T).sum()
    state = converged(shift.process(hyperparameters), shift)
    assert_close(state.log_evidence - targets.numel() * math.log(math.tau) / 2, exact.detach(), 1e-8)
    assert_close(evidence_derivatives(shift, hyperparameters, state)[0], torch.autograd.grad(exact, live)[0], 1e-8)


class Probit(CrossEntropy):
    """Two classes under the one link whose Gaussian integral is exact, which isolates the propagation itself."""

    def predictive(self, mean, variance, targets):
        signs, temperature = 2 * targets - 1, (1 + 2 * variance).sqrt()
        margin = (mean * signs).sum(-1, keepdim=True) / temperature
        value = torch.special.log_ndtr(margin)
        ratio = (-margin.square() / 2 - value).exp() / math.sqrt(math.tau)
        return LogDensity(value[..., 0], signs * ratio / temperature, 2 * ratio * (margin + ratio) / temperature**2)


def test_expectation_propagation_is_close_to_sampling_the_posterior():
    shift = random_shift(Probit(), 2)
    process = Process(shift.base / 2, (shift.kernels[0] + shift.kernels[1]) / 4)
    draws = process.mean + torch.linalg.cholesky(process.covariance) @ torch.randn(200_000, ROWS, 2).double()
    draws = draws - (draws - process.mean).mean(2, keepdim=True)  # labels ignore the logits' sum
    log_likelihoods = torch.special.log_ndtr((draws * (2 * shift.targets - 1)).sum(2)).sum(1)
    sampled = torch.tensordot(log_likelihoods.softmax(0), draws, dims=1)

    state = converged(process, shift)
    assert_close(process.covariance @ state.duals, sampled - process.mean, 0.03)
    log_evidence = state.log_evidence + observation_excess(state, shift).sum()
    assert abs(log_evidence - log_likelihoods.logsumexp(0) + math.log(len(draws))) < 0.03


@pytest.mark.parametrize(
    ("objective", "classes"), [(CrossEntropy(), 2), (CrossEntropy(), 5), (BinaryCrossEntropy(), 2)]
)
def test_cooled_logits_are_close_to_sampled_probabilities(objective, classes):
    mean, variance = 2 * torch.randn(20, classes), 3 * torch.rand(20, 1)
    sampled = objective.predict(mean + variance.sqrt() * torch.randn(20_000, 20, classes)).mean(0)
    assert (objective.predict(mean / objective.temperature(variance)) - sampled).abs().max() < 0.05
