"""From a warmed-up network to its modes and the fit to the training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eigensieve.kernel import Linearization, Readout, Weights, row_slices
from eigensieve.modes.kernels import Layer, unit_diagonal
from eigensieve.modes.landmarks import Chunk, Modes, find_modes
from eigensieve.modes.likelihoods import Likelihood, at_outputs
from eigensieve.modes.ridge import RidgeFit, ScoredRows, best_ridge
from eigensieve.progress import Progress
from eigensieve.training.linearized import Fold

_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Labelled:
    x: Tensor
    targets: Tensor  # (rows, outputs)
    weights: Tensor | None = None  # of training rows, positive
    groups: Tensor | None = None  # of trusted rows: those with one code are left out together

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: slice | Tensor) -> "Labelled":
        return Labelled(
            self.x[rows],
            self.targets[rows],
            *(None if each is None else each[rows] for each in (self.weights, self.groups)),
        )


@dataclass(frozen=True)
class Probed:
    """A network whose outputs share the tangent kernel of one scalar readout, the probe."""

    net: nn.Module
    readout: Readout
    probe: Readout
    kernels: Sequence[Sequence[Layer]]  # each group of layers is a kernel that the shift may follow


@dataclass(frozen=True)
class TrainingFit:
    network: Linearization
    probe: Linearization
    likelihood: Likelihood
    kernels: list[Weights]
    modes: Modes
    landmark_outputs: Tensor
    ridge: RidgeFit

    @property
    def error(self) -> float:
        """Leave-one-out, per output."""
        return self.ridge.error / self.ridge.coefficients.shape[1]

    def fold(self) -> Fold:
        coefficients = self.ridge.coefficients
        return Fold(
            coefficients.new_ones(()), self.modes.fold(coefficients), coefficients.new_zeros(coefficients.shape[1])
        )


def fit_training_rows(
    probed: Probed, train: Labelled, unseen: Tensor, landmarks: Tensor, likelihood: Likelihood, progress: Progress
) -> TrainingFit:
    """The ridge fit on every training row, scored on those (`unseen`) that the network was not trained on."""
    network, probe = Linearization(probed.net, probed.readout), Linearization(probed.net, probed.probe)
    on_landmarks = probe.jacobian(landmarks)
    kernels = unit_diagonal(on_landmarks, probed.kernels)
    weights = {name: weight / len(kernels) for kernel in kernels for name, weight in kernel.items()}

    def chunks() -> Iterator[Chunk]:
        for rows in row_slices(len(train), _CHUNK_ROWS):
            progress("Finding the modes", rows.start, len(train))
            chunk = train.take(rows)
            density = at_outputs(likelihood, network.outputs(chunk.x), chunk.targets, chunk.weights)
            yield Chunk(probe.jacobian(chunk.x), density.gradient, density.curvature.unsqueeze(-1))

    modes = find_modes(on_landmarks, weights, chunks())
    held = train.take(unseen)
    features = torch.cat([modes.features(probe.jacobian(x)) for x in held.x.split(_CHUNK_ROWS)])
    ridge = best_ridge(modes, ScoredRows(features, network.outputs(held.x), held.targets, held.weights), likelihood)
    progress("Finding the modes", len(train), len(train))
    return TrainingFit(network, probe, likelihood, kernels, modes, network.outputs(landmarks), ridge)
