"""The estimators' fit, on encoded rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.estimators.network import Architecture, TableNetwork, read_outputs, read_probe
from eigensieve.estimators.warm_up import warm_up
from eigensieve.modes.likelihoods import Likelihood
from eigensieve.progress import Progress
from eigensieve.training.linearized import Fold, LinearizedModel
from eigensieve.training.sieve import Labelled, fit_training_rows
from eigensieve.training.update import Update, update_from_trusted_rows

_HELD_OUT_SHARE = 0.15
_ENOUGH_HELD_OUT = 100  # a small table holds out a larger share, up to a quarter, to come near this
_MOST_HELD_OUT = 4000


@dataclass(frozen=True)
class Settings:
    architecture: Architecture
    steps: int
    landmarks: int
    seed: int


@dataclass(frozen=True)
class Fitted:
    model: LinearizedModel
    left_out: Tensor  # leave-one-out outputs on the scored rows: the trusted ones, if there are any
    targets: Tensor  # of the scored rows
    weights: Tensor | None  # of the scored rows
    training_error: float  # leave-one-out, per output
    update: Update | None

    @property
    def before_update(self) -> Tensor | None:
        return None if self.update is None else self.update.alternatives["training"]


@torch.inference_mode(False)
def fit_network(
    train: Labelled, trusted: Labelled | None, likelihood: Likelihood, settings: Settings, progress: Progress
) -> Fitted:
    generator = torch.Generator().manual_seed(settings.seed)
    if train.weights is not None:
        train = replace(train, weights=train.weights / train.weights.mean())
    net = TableNetwork(settings.architecture, generator).float()

    # The network fits its own rows too well to be judged on them. The rows held out here still count in the modes.
    order = torch.randperm(len(train), generator=generator)
    held = min(max(int(_HELD_OUT_SHARE * len(train)), min(_ENOUGH_HELD_OUT, len(train) // 4), 1), _MOST_HELD_OUT)
    unseen, seen = order[:held], order[held:]
    warm_up(net.members, train.take(seen), train.take(unseen), likelihood, settings.steps, generator, progress)

    landmarks = train.x[torch.randperm(len(train), generator=generator)[: settings.landmarks]]
    if trusted is not None:
        landmarks = torch.cat([landmarks, trusted.x[: settings.landmarks]])
    fit = fit_training_rows(net.probed(), train, unseen, landmarks, likelihood, progress)
    if trusted is None:
        scored = train.take(unseen)
        return Fitted(_model(net, fit.fold()), fit.ridge.left_out, scored.targets, scored.weights, fit.error, None)

    progress("Weighing the trusted rows", 0, 1)
    fold, left_out, update = update_from_trusted_rows(fit, trusted, generator)
    progress("Weighing the trusted rows", 1, 1)
    return Fitted(_model(net, fold), left_out, trusted.targets, None, fit.error, update)


def blank_model(architecture: Architecture) -> LinearizedModel:
    """A model of the right shapes, for `load_state_dict` to fill."""
    net = TableNetwork(architecture, torch.Generator())
    trainable = {name: tensor for name, tensor in net.named_parameters() if tensor.requires_grad}
    tangent = {name: torch.zeros(architecture.outputs, *tensor.shape) for name, tensor in trainable.items()}
    return _model(net, Fold(torch.zeros(()), tangent, torch.zeros(architecture.outputs)))


def _model(net: TableNetwork, fold: Fold) -> LinearizedModel:
    # Single precision halves the file; the arithmetic on it is still float64.
    tangent = {name: direction.float().contiguous() for name, direction in fold.tangent.items()}
    stored = Fold(fold.scale.double(), tangent, fold.intercept.double())
    return LinearizedModel(net.float(), stored, read_outputs, read_probe)
