"""From a warmed-up network to its modes and the fit to the training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from eigensieve.kernel.block import Weights
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import row_slices
from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.modes.landmarks import Chunk, landmark_modes, unit_diagonal
from eigensieve.modes.leverage import Influence, left_out_outputs
from eigensieve.modes.modes import Modes
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import Shard
from eigensieve.posterior.terms import Learned
from eigensieve.progress import Progress
from eigensieve.tabular.network import KERNELS, TableNetwork, read_outputs, read_probe

ROUGH_FROM_ROWS = 20_000  # with this many, sampling noise is far above single precision's
_CHUNK_ROWS = 1024
# For a kernel whose diagonal is about 1: from near interpolation to no step at all.
_RIDGES = [10 ** (half_decades / 2) for half_decades in range(-8, 13)]


@dataclass(frozen=True)
class RidgeFit:
    ridge: float
    coefficients: Tensor  # (modes, outputs)
    left_out: Tensor  # (rows, outputs): each scored row's outputs under the fit that lacks it
    error: float  # their mean squared error


def fit_ridge(influence: Influence, rows: Encoded, outputs: Tensor, objective: Objective, ridge: float) -> RidgeFit:
    """`rows` were counted in the modes, but the network, whose `outputs` these are, was not trained on them."""
    coefficients, density = influence.modes.step(ridge), objective.log_density(outputs, rows.y, rows.weights)
    step = influence.features[:, 0] @ coefficients
    gradient = density.curvature * step - density.gradient
    left_out = left_out_outputs(outputs + step, influence.spread(ridge), gradient, density.curvature[..., None])
    return RidgeFit(ridge, coefficients, left_out, objective.mean_squared_error(left_out, rows.y, rows.weights))


@dataclass(frozen=True)
class TrainingFit(Learned):
    """The network's outputs share the tangent kernel of one scalar readout, the probe."""

    kernels: dict[str, Weights]
    landmark_outputs: Tensor  # the network's own
    training_landmarks: int  # they come first
    scored: Encoded  # the rows that were held back from the warm-up
    ridge: RidgeFit
    net: TableNetwork
    rows: int  # in all processes

    def features(self, x: Tensor) -> Tensor:
        return _features(self.modes, self.probe, x)

    def in_modes(self, fold: Fold, origin: Tensor | float = 0.0) -> Tensor:
        """The (modes, outputs) coefficients that give a fit's outputs at the landmarks, less `origin`."""
        outputs = fold.at(self.landmark_outputs, self.modes.span) - origin
        return self.modes.basis.T @ self.objective.centred(outputs)


def fit_training_rows(
    net: TableNetwork,
    train: Encoded,
    unseen: Encoded,
    landmarks: Sequence[Tensor],
    objective: Objective,
    progress: Progress,
) -> TrainingFit:
    """The ridge fit on every process's training rows, scored on those that the network was not trained on.

    `unseen` and `landmarks`, which are training inputs and then any trusted ones, are the same in every process.
    """
    network, probe = Linearization(net, read_outputs), Linearization(net, read_probe)
    on_landmarks = probe.jacobian(x := torch.cat(list(landmarks)))
    norms = on_landmarks.squared_norms()
    kernels = {part: unit_diagonal(norms, part) for part in KERNELS}
    weights = {name: weight / len(kernels) for kernel in kernels.values() for name, weight in kernel.items()}

    def chunks() -> Iterator[Chunk]:
        for rows in row_slices(len(train), _CHUNK_ROWS):
            progress("Finding the modes", rows.start, len(train))
            chunk = train.take(rows)
            density = objective.log_density(network.outputs(chunk.x), chunk.y, chunk.weights)
            yield Chunk(probe.jacobian(chunk.x), density.gradient, density.curvature.unsqueeze(-1))

    count = Shard.of(len(train)).total
    modes = landmark_modes(on_landmarks, weights, chunks(), train.y.shape[1], rough=count >= ROUGH_FROM_ROWS)
    influence = Influence(modes, _features(modes, probe, unseen.x)[:, None])
    fits = map(partial(fit_ridge, influence, unseen, network.outputs(unseen.x), objective), _RIDGES)
    ridge = min(fits, key=lambda fit: fit.error)
    progress("Finding the modes", len(train), len(train))
    return TrainingFit(
        network=network,
        probe=probe,
        objective=objective,
        modes=modes,
        fold=Fold(unseen.y.new_ones(()), modes.fold(ridge.coefficients), torch.zeros_like(unseen.y[0])),
        error=ridge.error / train.y.shape[1],
        kernels=kernels,
        landmark_outputs=network.outputs(x),
        training_landmarks=len(landmarks[0]),
        scored=unseen,
        ridge=ridge,
        net=net,
        rows=count,
    )


def _features(modes: Modes, probe: Linearization, x: Tensor) -> Tensor:
    return torch.cat([modes.features(probe.jacobian(chunk)) for chunk in x.split(_CHUNK_ROWS)])
