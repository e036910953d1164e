"""From a warmed-up network to a fit: the modes, the training fit, the trusted rows' update and the fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eigensieve.kernel import Jacobian, Linearization, Readout, Weights, row_slices
from eigensieve.modes.landmarks import Modes, find_modes
from eigensieve.modes.likelihoods import Likelihood, LogDensity, at_outputs, squared_errors
from eigensieve.modes.posterior import Shift, infer
from eigensieve.modes.prior import hypotheses
from eigensieve.modes.ridge import RidgeFit, ScoredRows, best_ridge
from eigensieve.progress import Progress
from eigensieve.training.linearized import Fold

_CHUNK_ROWS = 1024
# A mode counts as left open by training once it is weaker than one row of a kernel with unit diagonal.
_OPEN_BELOW = 1.0

Layer = tuple[str, ...]
"""The names of the parameters that are scaled together."""


@dataclass(frozen=True)
class Labelled:
    x: Tensor
    targets: Tensor  # (rows, outputs)

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: slice | Tensor) -> "Labelled":
        return Labelled(self.x[rows], self.targets[rows])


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
    ridge: RidgeFit
    error: float  # leave-one-out, per output

    def fold(self) -> Fold:
        coefficients = self.ridge.coefficients
        return Fold(
            coefficients.new_ones(()), self.modes.fold(coefficients), coefficients.new_zeros(coefficients.shape[1])
        )


@dataclass(frozen=True)
class TrustedFit:
    fold: Fold
    before: Tensor  # the training fit's outputs on the trusted rows
    left_out: Tensor


def fit_training_rows(
    probed: Probed, train: Labelled, unseen: Tensor, landmarks: Tensor, likelihood: Likelihood, progress: Progress
) -> TrainingFit:
    """The ridge fit on every training row, scored on those (`unseen`) that the network was not trained on."""
    network, probe = Linearization(probed.net, probed.readout), Linearization(probed.net, probed.probe)
    on_landmarks = probe.jacobian(landmarks)
    norms = on_landmarks.squared_norms()
    kernels = [_unit_diagonal(layers, norms) for layers in probed.kernels]
    weights = {name: weight / len(kernels) for kernel in kernels for name, weight in kernel.items()}

    def chunks() -> Iterator[tuple[Jacobian, LogDensity]]:
        for rows in row_slices(len(train), _CHUNK_ROWS):
            progress("Finding the modes", rows.start, len(train))
            chunk = train.take(rows)
            yield probe.jacobian(chunk.x), at_outputs(likelihood, network.outputs(chunk.x), chunk.targets)

    modes = find_modes(on_landmarks, weights, chunks())
    held = train.take(unseen)
    features = torch.cat([modes.features(probe.jacobian(x)) for x in held.x.split(_CHUNK_ROWS)])
    ridge = best_ridge(modes, ScoredRows(features, network.outputs(held.x), held.targets), likelihood)
    error = float(squared_errors(likelihood, ridge.left_out, held.targets).mean()) / held.targets.shape[1]
    progress("Finding the modes", len(train), len(train))
    return TrainingFit(network, probe, likelihood, kernels, modes, ridge, error)


def update_from_trusted_rows(fit: TrainingFit, trusted: Labelled, generator: torch.Generator) -> TrustedFit:
    jacobian = fit.probe.jacobian(trusted.x)
    features = fit.modes.features(jacobian)
    step = features @ fit.ridge.coefficients
    base = fit.network.outputs(trusted.x) + step

    # Scaling about the rows that carry the information keeps a scale from doubling as an intercept.
    curvature = at_outputs(fit.likelihood, base, trusted.targets).curvature
    trends = torch.stack([base, step])
    pivots = (trends * curvature).sum(1) / curvature.sum()

    openness = _OPEN_BELOW / (fit.modes.eigenvalues + _OPEN_BELOW)
    shapes = torch.stack([(features * openness) @ features.T, *(jacobian.gram(weights=each) for each in fit.kernels)])
    sizes = _variation(shapes)
    intercept_and_noise = torch.stack([torch.ones_like(shapes[0]), torch.eye(len(trusted)).to(shapes)])
    shift = Shift(base, trends - pivots[:, None], torch.cat([shapes / sizes, intercept_and_noise]))
    beliefs = hypotheses(fit.likelihood, len(fit.kernels), trusted.targets - base, fit.error)
    posterior = infer(shift, beliefs, trusted.targets, fit.likelihood, generator)

    on_open, *on_kernels = posterior.duals[: len(shapes)] / sizes
    scale = posterior.base_scale + posterior.scales[0]
    coefficients = (scale + posterior.scales[1]) * fit.ridge.coefficients + openness[:, None] * (features.T @ on_open)
    tangent = fit.modes.fold(coefficients)
    for weights, duals in zip(fit.kernels, on_kernels, strict=True):
        for name, direction in jacobian.rmatvec(duals.T.unsqueeze(-1), weights).items():
            tangent[name] += direction
    intercept = posterior.duals[len(shapes)].sum(0) - posterior.scales @ pivots
    return TrustedFit(Fold(scale, tangent, intercept), base, posterior.left_out)


def _unit_diagonal(layers: Sequence[Layer], norms: dict[str, Tensor]) -> Weights:
    """Weights under which the layers count equally and the kernel's mean diagonal is 1."""
    sizes = {layer: sum(float(norms[name].mean()) for name in layer) for layer in layers}
    live = {layer: size for layer, size in sizes.items() if size > 0}
    return {name: 1 / (size * len(live)) for layer, size in live.items() for name in layer}


def _variation(kernels: Tensor) -> Tensor:
    """How much each kernel varies between rows. A tenth of its constant part stays in, so one row has a size too."""
    sizes = kernels.diagonal(dim1=1, dim2=2).mean(1) - 0.9 * kernels.mean((1, 2))
    return sizes.where(sizes > 0, 1.0)[:, None, None]
