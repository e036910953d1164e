"""The posterior over modes around a user's own trained network."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.kernel import Data, Inputs, Jacobian, Linearization, Readout, gather, join_rows, row_slices, take_rows
from eigensieve.modes.kernels import Layer, unit_diagonal
from eigensieve.modes.landmarks import Chunk, find_modes
from eigensieve.modes.likelihoods import Bernoulli, Gaussian, Likelihood, Softmax
from eigensieve.modes.losses import Loss, LossName, loss_named
from eigensieve.modes.posterior import Shift, infer
from eigensieve.modes.prior import nuisance_kernels, shifted_or_not
from eigensieve.modes.uncertainty import Estimate, expected_brier_score, expected_squared_error
from eigensieve.training.adapted import AdaptedModel
from eigensieve.training.linearized import Fold
from eigensieve.training.shapes import shapes_at

MOST_TRUSTED_SLOTS = 10_000
_CHUNK_SLOTS = 2048
_LIKELIHOODS: dict[LossName, Likelihood] = {
    "mse": Gaussian(),
    "cross_entropy": Softmax(),
    "binary_cross_entropy": Bernoulli(),
}


def adapt(
    net: nn.Module,
    train: Data,
    trusted: Data,
    loss: LossName,
    *,
    readout: Readout | None = None,
    n_landmarks: int = 1000,
    seed: int = 0,
) -> AdaptedModel:
    """Correct a trained network with a few trusted rows. `net` itself is left as it was.

    Args:
        net: The trained network. Only its parameters that require gradients move.
        train: Rows like those it was trained on, as `(x, y)` or a DataLoader. They say which modes are settled.
        trusted: Rows from where it will run.
        loss: "mse", "cross_entropy" or "binary_cross_entropy", the last two on logits.
        readout: Picks the outputs from what the module returns.
        n_landmarks: How many training rows times outputs span the modes. Every row counts regardless.
        seed: For the choice of landmarks and the averaging over the prior's settings.
    """
    objective, likelihood = loss_named(loss), _LIKELIHOODS[loss]
    if n_landmarks < 1:
        raise InputError(f"n_landmarks is {n_landmarks}. Make it at least 1.")
    (x, y), (x_trusted, y_trusted) = gather(train, "train"), gather(trusted, "trusted")
    linearization, generator = Linearization(net, readout), torch.Generator().manual_seed(seed)
    outputs = linearization.measure(x_trusted).outputs
    if len(y_trusted) * outputs > MOST_TRUSTED_SLOTS:
        raise InputError(
            f"{len(y_trusted):,} trusted rows times {outputs:,} outputs is over the limit of {MOST_TRUSTED_SLOTS:,}. "
            "Pass fewer trusted rows, or a readout that picks fewer outputs."
        )
    on_trusted = linearization.jacobian(x_trusted)
    base, targets = on_trusted.outputs, objective.targets(y_trusted, on_trusted.outputs)

    count = math.ceil(n_landmarks / outputs)
    chosen = take_rows(x, torch.randperm(len(y), generator=generator)[:count])
    landmarks = linearization.jacobian(join_rows([chosen, take_rows(x_trusted, slice(2 * count))]))
    (weights,) = unit_diagonal(landmarks, [_layers(landmarks)])
    chunk_rows = min(math.ceil(_CHUNK_SLOTS / outputs), linearization.measure(x).chunk_rows)
    training = _TrainingRows(linearization, x, y, objective, chunk_rows)
    shapes = shapes_at(on_trusted, find_modes(landmarks, weights, training), [weights])

    # A softmax label speaks of all its row's outputs at once. Otherwise each output has a label of its own.
    labels = len(base) if loss == "cross_entropy" else base.numel()
    groups = None if labels == len(base) else torch.arange(len(base), device=base.device).repeat_interleave(outputs)
    nuisances = nuisance_kernels(shapes.kernels[0], len(base), None if groups is None else groups[::outputs])
    pivot = base.mean(0) * likelihood.is_gaussian
    shift = Shift(
        base.view(labels, -1), (base - pivot).view(1, labels, -1), torch.cat([shapes.kernels, nuisances]), groups
    )
    # The network has seen its training rows, so their error may be far below the noise.
    usual = max(training.squared_error / y.numel(), 0.05 * float((targets - base).square().mean()))
    beliefs = shifted_or_not(shift, targets.view(labels, -1), likelihood, usual)
    posterior = infer(shift, beliefs, targets.view(labels, -1), likelihood, generator)

    *on_shapes, on_intercept = posterior.duals[: len(shapes.kernels) + 1]
    tangent = {name: direction[0] for name, direction in shapes.fold(torch.stack(on_shapes)).items()}
    intercept = on_intercept.view(base.shape).sum(0) - posterior.scales[0] * pivot
    fold = Fold(posterior.base_scale + posterior.scales[0], tangent, intercept)
    errors = likelihood.predict(posterior.left_out).view(base.shape) - targets
    return AdaptedModel(copy.deepcopy(net), fold, readout, _expected_loss(errors, loss))


@dataclass
class _TrainingRows:
    """Streams the rows' Fisher terms, and adds up their squared error on the way."""

    linearization: Linearization
    x: Inputs
    y: Tensor
    loss: Loss
    chunk_rows: int
    squared_error: float = field(default=0.0, init=False)

    def __iter__(self) -> Iterator[Chunk]:
        for rows in row_slices(len(self.y), self.chunk_rows):
            jacobian = self.linearization.jacobian(take_rows(self.x, rows))
            outputs, targets = jacobian.outputs, self.loss.targets(self.y[rows], jacobian.outputs)
            self.squared_error += float((outputs - targets).square().sum())
            yield Chunk(jacobian, -self.loss.gradient(outputs, targets).view(-1, 1), self.loss.hessian(outputs))


def _layers(jacobian: Jacobian) -> list[Layer]:
    """The parameters, grouped by the module that owns them."""
    owners: dict[str, Layer] = {}
    for name in jacobian.shapes:
        owner = name.rpartition(".")[0]
        owners[owner] = (*owners.get(owner, ()), name)
    return list(owners.values())


def _expected_loss(errors: Tensor, loss: LossName) -> Estimate:
    squares = errors.square().cpu().numpy()
    if loss == "mse":
        return expected_squared_error(squares.sum(1))
    # Each logit of the binary loss is two classes, whose errors are equal and opposite.
    return expected_brier_score(squares.sum(1) if loss == "cross_entropy" else 2 * squares.mean(1))
