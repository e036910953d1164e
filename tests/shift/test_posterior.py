from dataclasses import replace

import pytest
import torch

from eigensieve.labelled import Labelled
from eigensieve.objective.objective import CrossEntropy, SquaredError
from eigensieve.shift import sampled
from eigensieve.shift.hyperpriors import Normal
from eigensieve.shift.posterior import infer
from eigensieve.shift.sampled import Sampled
from eigensieve.shift.terms import MeanFunction, Noise, OpenModes
from oracle import assert_close
from posterior_cases import prior_on


def seeded():
    return torch.Generator().manual_seed(0)


def pinned(prior, scale, log_noise=0.0, log_shape=0.0):
    """Only the scale is uncertain. `scale` has a hyperprior for each component."""
    noise = Noise()
    noise.hyperprior = dict.fromkeys(scale, Normal(log_noise, 1e-6))
    shape = OpenModes(1.0, hyperprior=dict.fromkeys(scale, Normal(log_shape, 1e-6)))
    return replace(prior, terms=[MeanFunction("scale", scale, prior.learned.update, centred=False), shape, noise])


@pytest.mark.parametrize("shape", [(17, 3), (17, 2, 3)], ids=["a shared kernel", "a slot for each output"])
def test_averaging_over_settings_matches_a_closed_form_where_there_is_one(shape):
    """With the variances pinned, an uncertain scale is one more Gaussian term of the covariance."""
    base, features = torch.randn(17, 2).double(), torch.randn(shape).double()
    targets, old, new = 1.7 * base[:12] + torch.randn(12, 2).double(), slice(24), slice(24, None)
    prior = pinned(prior_on(base, features, SquaredError(), [Sampled("shifted")]), {"shifted": Normal(0.0, 0.7)})
    posterior = infer(prior, Labelled((base[:12], features[:12]), targets), seeded())

    design = features.flatten(0, 1) if len(shape) == 3 else torch.kron(features, torch.eye(2))
    kernel, constant = design @ design.T, design[old].view(12, 2, -1).mean(0).square().sum(1).mean()
    kernel /= kernel[old, old].diag().mean() - 0.9 * constant
    covariance = kernel + torch.eye(34) + 0.49 * base.flatten().outer(base.flatten())
    precision = torch.linalg.inv(covariance[old, old])
    duals, across, unseen = (
        precision @ (targets - base[:12]).flatten(),
        covariance[new, old],
        (base[12:], features[12:]),
    )
    assert_close(posterior.mean(unseen) - base[12:], (across @ duals).view(5, 2), 1e-2)
    variance = (covariance[new, new] - across @ precision @ across.T).diag()
    assert_close(posterior.variance(unseen), variance.view(5, 2), 1e-2)
    assert_close(posterior.noise(unseen), torch.ones(10 if len(shape) == 3 else 5, 1).double(), 1e-4)
    blocks = precision.view(12, 2, 12, 2).diagonal(0, 0, 2).permute(2, 0, 1)
    assert_close(posterior.left_out, targets - torch.linalg.solve(blocks, duals.view(12, 2)), 0.05)


def test_the_evidence_picks_the_hypothesis_that_made_the_labels():
    x = (torch.randn(40, 1).double(), torch.randn(40, 3).double())
    prior = prior_on(*x, SquaredError(), [Sampled("unshifted", 0.99), Sampled("shifted", 0.01)])
    prior = pinned(prior, {"unshifted": Normal(0.0, 0.05), "shifted": Normal(2.0, 0.05)}, -4.6, -9)
    posterior = infer(prior, Labelled(x, 3 * x[0] + 0.1 * torch.randn(40, 1)), seeded())
    assert posterior.update.scale.item() == pytest.approx(3, abs=0.05)
    assert posterior.probabilities["shifted"] > 0.99


def test_more_rows_narrow_the_posterior():
    x = (torch.randn(90, 1).double(), torch.randn(90, 8).double())
    rows, prior = Labelled(x, x[0] + x[1][:, :1] + 0.2 * torch.randn(90, 1)), prior_on(*x, SquaredError())
    first, unseen = infer(prior, rows.take(slice(8)), seeded()), rows.take(slice(60, None)).x
    later = infer(prior, rows.take(slice(60)), seeded())
    assert (later.variance(unseen) < first.variance(unseen)).all()


def brier_scores(base, features, labels, stack=True):
    rows = Labelled((base, features), torch.eye(base.shape[1]).double()[labels])
    trusted, test = rows.take(slice(80)), rows.take(slice(80, None))
    fit = infer(prior_on(base, features, CrossEntropy()), trusted, seeded(), stack=stack)
    return [
        CrossEntropy().mean_squared_error(*each) for each in ((fit.mean(test.x), test.y), (fit.left_out, trusted.y))
    ]


def test_stacking_helps_where_many_classes_moved_and_its_leave_one_out_holds():
    labels = torch.randint(8, (2000,))
    x = (torch.randn(8, 20)[labels] * 0.7 + torch.randn(2000, 20)).double()
    base = x @ torch.randn(20, 8).double()
    (alone, _), (stacked, left_out) = (brier_scores(base, x, labels, stack) for stack in (False, True))
    assert stacked < 0.9 * alone
    assert left_out == pytest.approx(stacked, rel=0.4)


def test_stacking_does_no_harm_where_nothing_moved():
    x = torch.randn(2000, 20).double()
    base = x @ torch.randn(20, 8).double() / 2
    labels = torch.multinomial(base.softmax(1), 1)[:, 0]
    ideal = CrossEntropy().squared_errors(base, torch.eye(8)[labels])[80:].mean()
    assert brier_scores(base, x, labels)[0] < 1.03 * ideal


@pytest.mark.parametrize("groups", [None, torch.arange(300) // 3], ids=["rows", "groups"])
def test_every_row_counts_when_the_settings_come_from_a_sample(groups, monkeypatch):
    monkeypatch.setattr(sampled, "_MOST_SCORING_SLOTS", 60)
    monkeypatch.setattr(sampled, "_DRAWS_TIMES_CUBED_SLOTS", 0)
    x = torch.randn(1000, 100).double()
    truth = x @ torch.randn(100, 1).double() / 10
    trusted = Labelled((0 * truth[:300], x[:300]), truth[:300] + 0.3 * torch.randn(300, 1), groups=groups)
    fit = infer(prior_on(0 * truth, x, SquaredError(), grouped=groups is not None), trusted, torch.Generator())
    assert (fit.mean((0 * truth, x)) - truth)[300:].square().mean() < 0.1  # 60 rows would leave about 0.45
