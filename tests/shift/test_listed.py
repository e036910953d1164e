import pytest
import torch

from eigensieve.adaptation.priors import prior_on_logits
from eigensieve.labelled import Labelled
from eigensieve.objective.loss import Loss
from eigensieve.shift import listed
from eigensieve.shift.conditioning import Process
from eigensieve.shift.posterior import infer
from oracle import assert_close
from posterior_cases import prior_on

ROWS, OUTPUTS = 30, 3


def most_probable_weights(design, mean, targets, objective, rows):
    """In the weights of a linear model, whose kernel is `design @ design^T`."""
    weights = torch.zeros(design.shape[-1], dtype=torch.float64)

    def penalised(weights):
        return objective.loss(mean + design @ weights, targets)[rows].sum() + weights @ weights / 2

    for _ in range(8):
        hessian = torch.autograd.functional.hessian(penalised, weights)
        weights = weights - torch.linalg.solve(hessian, torch.func.grad(penalised)(weights))
    return weights


@pytest.mark.parametrize("name", ["cross_entropy", "binary_cross_entropy"])
def test_the_fit_and_its_leave_one_out_match_refits_in_weight_space(name, monkeypatch):
    monkeypatch.setattr(listed, "_SETTLED", 1e-12)
    objective, design, mean = (
        Loss.of(name).objective,
        torch.randn(ROWS, OUTPUTS, 5).double(),
        torch.randn(ROWS, OUTPUTS).double(),
    )
    targets, kernel = (
        torch.eye(OUTPUTS).double()[torch.randint(OUTPUTS, (ROWS,))],
        design.flatten(0, 1) @ design.flatten(0, 1).T,
    )
    duals, state = listed.most_probable(Process(mean, kernel), targets, objective, torch.zeros_like(mean))

    full = design @ most_probable_weights(design, mean, targets, objective, slice(None))
    assert_close((kernel @ duals.flatten()).view(ROWS, -1), full, 1e-6)
    refits = [
        design[row] @ most_probable_weights(design, mean, targets, objective, torch.arange(ROWS) != row)
        for row in range(4)
    ]
    assert_close(state.left_out()[0][:4] - mean[:4] - full[:4], torch.stack(refits) - full[:4], 0.1)


def test_confident_and_wrong_logits_are_scaled_down_and_right_ones_are_kept():
    truth, features = 2 * torch.randn(60, OUTPUTS).double(), torch.randn(60, OUTPUTS, 4).double() / 2
    targets = torch.eye(OUTPUTS).double()[torch.multinomial(truth.softmax(1), 1)[:, 0]]
    prior = prior_on_logits(prior_on(truth, features, Loss.of("cross_entropy").objective).learned, head=())
    right, sure = (
        infer(prior, Labelled((base, features), targets), torch.Generator()).update.scale for base in (truth, 4 * truth)
    )
    assert sure < 0.4 < 0.7 < right
