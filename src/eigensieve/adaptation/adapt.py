"""The posterior over modes around a user's own trained network."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from eigensieve.adaptation.adapted import AdaptedModel
from eigensieve.errors import InputError, check_counts, check_seed
from eigensieve.kernel.data import Data, join_rows
from eigensieve.kernel.function import Readout
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, map_tensors, row_slices, take_rows
from eigensieve.labelled import read_rows
from eigensieve.linearized import Fold
from eigensieve.modes.landmarks import Chunk, landmark_modes
from eigensieve.objective.objective import LossName, Objective, SquaredError, objective_named
from eigensieve.parallel.shares import Shard, own_share, pooled, summed
from eigensieve.posterior.intervals import Estimate, expected_brier_score, expected_squared_error
from eigensieve.posterior.kernels import Layer, unit_diagonal
from eigensieve.posterior.logits import infer_logits
from eigensieve.posterior.posterior import Posterior, Shift, infer
from eigensieve.posterior.prior import nuisance_kernels, shifted_or_not
from eigensieve.posterior.shapes import Shapes, any_change, open_modes

MOST_TRUSTED_SLOTS = 10_000
_CHUNK_SLOTS = 2048
_NUMBER_RIDGE = 1.0  # a mode is open if it is weaker than one row
# A trained classifier is sure of most of its rows, so its Fisher matrix is far smaller than its kernel.
_LOGIT_RIDGES = (0.1, 0.003)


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

    Under a process group, each process passes its share of the rows, and all get the same result.

    Args:
        net: The trained network. Only its parameters that require gradients move.
        train: Rows like those it was trained on, as `(x, y)` or a DataLoader. They say which modes are settled.
        trusted: Rows from where it will run.
        loss: "mse", "cross_entropy" or "binary_cross_entropy", the last two on logits.
        readout: Picks the outputs from what the module returns.
        n_landmarks: How many training rows times outputs span the modes. Every row counts regardless.
        seed: For the choice of landmarks and the averaging over the prior's settings.
    """
    objective = objective_named(loss)
    check_counts(n_landmarks=n_landmarks)
    check_seed(seed)
    own, checked = read_rows(train, "train", own_share), read_rows(trusted, "trusted")
    x, y, x_trusted, y_trusted = own.x, own.y, checked.x, checked.y
    linearization, generator = Linearization(net, readout), torch.Generator().manual_seed(int(seed))
    size = linearization.measure(x_trusted)
    outputs = size.outputs
    if len(y_trusted) * outputs > MOST_TRUSTED_SLOTS:
        raise InputError(
            f"{len(y_trusted):,} trusted rows times {outputs:,} outputs is over the limit of {MOST_TRUSTED_SLOTS:,}. "
            "Pass fewer trusted rows, or a readout that picks fewer outputs."
        )
    on_trusted = linearization.jacobian(x_trusted)
    base, targets = on_trusted.outputs, objective.targets(y_trusted, on_trusted.outputs)

    count = math.ceil(n_landmarks / outputs)
    shard = Shard.of(len(y))
    chosen = [pooled(own.take(shard.draw(count, generator))).x, take_rows(x_trusted, slice(2 * count))]
    landmark_x = join_rows([map_tensors(lambda tensor: tensor.to(base.device), each) for each in chosen])
    landmarks = linearization.jacobian(landmark_x)
    (weights,) = unit_diagonal(landmarks, [_layers(landmarks)])
    chunk_rows = min(math.ceil(_CHUNK_SLOTS / outputs), size.chunk_rows)
    training = _TrainingRows(linearization, x, y, objective, chunk_rows)
    modes = landmark_modes(landmarks, weights, training)
    features = modes.features(on_trusted)

    if loss == "mse":
        shapes = Shapes.of([open_modes(modes, features, _NUMBER_RIDGE), any_change(on_trusted, weights)], len(base))
        error = float(summed(torch.tensor(training.squared_error, dtype=torch.float64))) / (shard.total * outputs)
        posterior, pivot = _infer_numbers(base, shapes.kernels, targets, error, generator), base.mean(0)
    else:
        shapes = Shapes.of([open_modes(modes, features, ridge) for ridge in _LOGIT_RIDGES], len(base))
        posterior, pivot = infer_logits(base, shapes.kernels, targets, objective), torch.zeros_like(base[0])

    count = len(shapes.kernels)
    tangent = {name: direction[0] for name, direction in shapes.fold(posterior.duals[:count]).items()}
    intercept = posterior.duals[count].view(base.shape).sum(0) - posterior.scales[0] * pivot
    fold = Fold(posterior.base_scale + posterior.scales[0], tangent, intercept)
    expected_loss = _expected_loss(posterior.left_out.view(base.shape), targets, loss)
    return AdaptedModel(copy.deepcopy(net), fold, readout, expected_loss)


def _infer_numbers(
    base: Tensor, kernels: Tensor, targets: Tensor, training_error: float, generator: torch.Generator
) -> Posterior:
    """Each output of each row is an observation of its own, and a row's are left out together."""
    rows, outputs = base.shape
    codes = None if outputs == 1 else torch.arange(rows, device=base.device)
    shift = Shift(
        base=base.reshape(-1, 1),
        trends=(base - base.mean(0)).reshape(1, -1, 1),
        kernels=torch.cat([kernels, nuisance_kernels(kernels[0], rows, codes)]),
        groups=None if codes is None else codes.repeat_interleave(outputs),
    )
    # The network has seen its training rows, so their error may be far below the noise.
    usual, labels = max(training_error, 0.05 * float((targets - base).square().mean())), targets.reshape(-1, 1)
    return infer(shift, shifted_or_not(shift, labels, SquaredError(), usual), labels, SquaredError(), generator)


@dataclass
class _TrainingRows:
    """Streams the rows' Fisher terms, and adds up their squared error on the way."""

    linearization: Linearization
    x: Inputs
    y: Tensor
    objective: Objective
    chunk_rows: int
    squared_error: float = field(default=0.0, init=False)

    def __iter__(self) -> Iterator[Chunk]:
        for rows in row_slices(len(self.y), self.chunk_rows):
            jacobian = self.linearization.jacobian(take_rows(self.x, rows))
            outputs, targets = jacobian.outputs, self.objective.targets(self.y[rows], jacobian.outputs)
            self.squared_error += float((outputs - targets).square().sum())
            yield Chunk(
                jacobian, -self.objective.gradient(outputs, targets).view(-1, 1), self.objective.hessian(outputs)
            )


def _layers(jacobian: Jacobian) -> list[Layer]:
    """The parameters, grouped by the module that owns them."""
    owners: dict[str, Layer] = {}
    for name in jacobian.shapes:
        owner = name.rpartition(".")[0]
        owners[owner] = (*owners.get(owner, ()), name)
    return list(owners.values())


def _expected_loss(outputs: Tensor, targets: Tensor, loss: LossName) -> Estimate:
    if loss == "mse":
        return expected_squared_error((outputs - targets).square().sum(1).cpu().numpy())
    if loss == "cross_entropy":
        return expected_brier_score(outputs.softmax(1).cpu().numpy(), targets.cpu().numpy())
    # Each logit of the binary loss is a pair of classes.
    p, y = (torch.stack([each.T, 1 - each.T], dim=-1).cpu().numpy() for each in (outputs.sigmoid(), targets))
    return expected_brier_score(p, y)
