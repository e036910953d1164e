import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import eigensieve as es
from eigensieve import filters
from eigensieve.modes.gains import gains_of

EVIDENCE = filters.Evidence(
    eigenvalues=torch.tensor([16.0, 4.0, 1.0, 0.25]),
    residual=torch.tensor([0.1, -2.0, 1.0, 4.0]),
    trusted=torch.tensor([-0.1, -1.0, 0.25, 8.0]),
    lr=0.2,
)


def halve(evidence):
    return torch.full_like(evidence.eigenvalues, 0.5)


@pytest.mark.parametrize(
    ("filter", "gains"),
    [
        (None, [1, 1, 1, 1]),
        (filters.Agreement(), [0, 1, 0, 1]),
        (filters.Agreement(0.6), [0, 0, 0, 1]),
        (filters.Agreement("step"), [0, 1, 1, 1]),
        (filters.Ideal(), [-1, 0.5, 0.25, 2]),
        (filters.KeepLargest(1), [1, 0, 0, 0]),
        (filters.KeepLargest(9), [1, 1, 1, 1]),
        (filters.KeepSmallest(0), [0, 0, 0, 0]),
        (filters.KeepSmallest(3), [0, 1, 1, 1]),
        (filters.KeepLargest(filters.Agreement()), [1, 1, 0, 0]),
        (filters.KeepSmallest(filters.Agreement() * halve), [0, 0, 1, 1]),
        (filters.Floor(2), [1, 1, 0.5, 0.125]),
        (filters.Floor(0), [1, 1, 1, 1]),
        (filters.SelfDistillation(2, 4), [0.64, 0.25, 0.04, 1 / 289]),
        (filters.SelfChallenge(0.5), [1, 0, 1 / 16, 0]),
        (halve * filters.Agreement() * filters.Floor(2), [0, 0.5, 0, 1 / 16]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_gains(filter, gains):
    assert gains_of(filter, EVIDENCE).tolist() == pytest.approx(gains)


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1, max_size=8), st.integers(1, 16))
def test_the_step_threshold_keeps_exactly_the_steps_that_do_no_harm(pairs, sixteenths):
    (residual, trusted), lr = torch.tensor(pairs).double().T, sixteenths / 16
    gains = filters.Agreement("step")(filters.Evidence(torch.ones_like(residual), residual, trusted, lr))
    assert torch.equal(gains == 1, (trusted - lr * residual).abs() <= trusted.abs())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: filters.Agreement("half"), "threshold is 'half'"),
        (lambda: filters.Agreement(float("nan")), "threshold is nan"),
        (lambda: filters.KeepLargest(-1), "k is -1"),
        (lambda: filters.KeepSmallest(0.5), "k is 0.5"),
        (lambda: filters.KeepSmallest(filters.Agreement), "Pass an instance"),
        (lambda: filters.Floor(-1), "floor is -1"),
        (lambda: filters.SelfDistillation(0, 1), "rounds is 0"),
        (lambda: filters.SelfDistillation(1, -1), "ridge is -1"),
        (lambda: filters.SelfChallenge(2), "fraction is 2"),
        (lambda: gains_of(lambda evidence: 1.0, EVIDENCE), "returned a float"),
        (lambda: gains_of(lambda evidence: torch.ones(1), EVIDENCE), r"shape \(1,\)"),
        (lambda: gains_of(lambda evidence: evidence.residual / 0, EVIDENCE), "NaN or infinite"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(es.InputError, match=message):
        build()
