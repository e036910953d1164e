"""Every way of finding the modes, against one dense Fisher matrix."""

import pytest
import torch

from eigensieve.kernel.linearization import Linearization
from eigensieve.modes.exact import exact_influence
from eigensieve.modes.lanczos import lanczos_modes
from eigensieve.modes.landmarks import Chunk, landmark_modes
from eigensieve.weights import flatten, unflatten
from oracle import assert_close, dense_jacobian

TOP = 3


def exactly(jacobian, hessian, gradient, fisher, negative_gradient):
    return exact_influence(jacobian, hessian, gradient).modes


def on_landmarks(jacobian, hessian, gradient, fisher, negative_gradient):
    chunk = Chunk(jacobian, -gradient.view(-1, 1), hessian)
    return landmark_modes(jacobian, dict.fromkeys(jacobian.shapes, 1.0), [chunk])


def without_a_matrix(jacobian, hessian, gradient, fisher, negative_gradient):
    sizes = iter(range(1, 100))  # never settles, so it runs until the directions are used up
    return lanczos_modes(lambda vector: fisher @ vector, negative_gradient, jacobian.shapes, lambda modes: next(sizes))


@pytest.mark.parametrize("rows", [2, 30], ids=["fewer rows", "fewer parameters"])
@pytest.mark.parametrize("find", [exactly, on_landmarks, without_a_matrix])
def test_the_modes_are_those_of_the_dense_fisher(find, rows):
    net, x, unseen = torch.nn.Linear(2, 2), torch.randn(rows, 2), torch.randn(5, 2)
    roots, gradient = torch.randn(rows, 2, 2).double(), torch.randn(rows, 2).double()
    dense, hessian = dense_jacobian(net, x), roots @ roots.mT + torch.eye(2)
    fisher, negative_gradient = dense.T @ torch.block_diag(*hessian) @ dense, -dense.T @ gradient.flatten()
    jacobian = Linearization(net).jacobian(x)
    modes = find(jacobian, hessian, gradient, fisher, negative_gradient)

    assert_close(modes.eigenvalues[:TOP], torch.linalg.eigvalsh(fisher).flip(0)[:TOP], 1e-8)
    step, coefficients = (
        torch.linalg.solve(fisher + 0.3 * torch.eye(6).double(), negative_gradient),
        modes.step(0.3).flatten(),
    )
    assert_close(flatten(modes.as_update(coefficients), jacobian.shapes), step, 1e-8)
    assert_close(modes.project(unflatten(step, jacobian.shapes)), coefficients, 1e-8)
    features = modes.features(Linearization(net).jacobian(unseen))
    assert_close(features @ coefficients, dense_jacobian(net, unseen) @ step, 1e-8)
