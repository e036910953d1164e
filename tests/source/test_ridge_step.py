import pytest
import torch

from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import row_slices
from eigensieve.labelled import Labelled
from eigensieve.modes.landmarks import Chunk, landmark_modes
from eigensieve.modes.leverage import Influence
from eigensieve.modes.modes import decompose
from eigensieve.objective.objective import CrossEntropy, SquaredError
from eigensieve.source.ridge_step import left_out_of_ridge
from kernel_cases import mlp
from oracle import assert_close, dense_jacobian

ROWS, RIDGE = 24, 0.05


class Problem:
    """Two outputs that share one kernel, with the Newton step's terms written out by hand."""

    def __init__(self, objective, landmarks):
        self.net, self.x = mlp(outputs=1), torch.randn(ROWS, 4)
        self.outputs = torch.randn(ROWS, 2).double()
        if objective.has_noise:
            self.targets = torch.randn(ROWS, 2).double()
            self.gradient, self.curvature = self.targets - self.outputs, torch.ones(ROWS, 1).double()
        else:
            self.targets, p = torch.eye(2).double()[torch.randint(2, (ROWS,))], self.outputs.softmax(1)
            self.gradient, self.curvature = self.targets - p, 2 * p.prod(1, keepdim=True)
        weights = 0.5 + torch.rand(ROWS).double()
        self.gradient, self.curvature = self.gradient * weights[:, None], self.curvature * weights[:, None]
        self.dense = dense_jacobian(self.net, self.x)

        jacobian = Linearization(self.net).jacobian(self.x)
        density = objective.log_density(self.outputs, self.targets, weights)
        chunks = (
            Chunk(jacobian.take(rows), density.gradient[rows], density.curvature[rows, None])
            for rows in row_slices(ROWS, 7)
        )
        self.modes = landmark_modes(
            jacobian.take(slice(landmarks)), dict.fromkeys(jacobian.shapes, 1.0), chunks, self.targets.shape[1]
        )
        influence = Influence(self.modes, self.modes.features(jacobian)[:, None])
        self.left_out = left_out_of_ridge(
            influence, Labelled(self.x, self.targets, weights), self.outputs, objective, RIDGE
        )

    def solve(self, design, rows=slice(None)):
        hessian = design[rows].T @ (self.curvature[rows] * design[rows]) + RIDGE * torch.eye(design.shape[1]).double()
        return torch.linalg.solve(hessian, design[rows].T @ self.gradient[rows])

    def updated(self):
        return torch.cat([each.flatten(1) for each in self.modes.as_update(self.modes.step(RIDGE)).values()], dim=1).T


each_likelihood = pytest.mark.parametrize("objective", [SquaredError(), CrossEntropy()], ids=["gaussian", "softmax"])


@each_likelihood
def test_with_every_row_a_landmark_the_fit_is_the_dense_solve(objective):
    problem = Problem(objective, landmarks=ROWS)
    assert_close(problem.updated(), problem.solve(problem.dense))
    fisher = problem.dense.T @ (problem.curvature * problem.dense)
    assert_close(problem.modes.eigenvalues, torch.linalg.eigvalsh(fisher).flip(0)[:ROWS])


@each_likelihood
def test_with_few_landmarks_every_row_still_counts(objective):
    problem = Problem(objective, landmarks=6)
    span = torch.linalg.qr(problem.dense[:6].T).Q
    assert_close(problem.updated(), span @ problem.solve(problem.dense @ span))


@each_likelihood
@pytest.mark.parametrize("landmarks", [6, ROWS])
def test_leave_one_out_equals_refitting(objective, landmarks):
    problem = Problem(objective, landmarks)
    design = problem.dense @ torch.linalg.qr(problem.dense[:landmarks].T).Q
    refits = [design[row] @ problem.solve(design, torch.arange(ROWS) != row) for row in range(ROWS)]
    assert_close(problem.left_out, problem.outputs + torch.stack(refits))


def test_the_cutoff_drops_exactly_the_null_space():
    factor = torch.randn(9, 4).double()
    assert_close(decompose(factor @ factor.T)[0], torch.linalg.svdvals(factor).square())
    assert decompose(torch.zeros(3, 3).double())[0].shape == (0,)
