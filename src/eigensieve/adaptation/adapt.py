"""`adapt`: from a trained network and a few trusted rows to the corrected model."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from eigensieve.adaptation.adapted import AdaptedModel
from eigensieve.adaptation.head import head_names
from eigensieve.adaptation.priors import learned_by, prior_on_logits, prior_on_numbers
from eigensieve.errors import InputError, check_counts, check_seed
from eigensieve.kernel.chunked import Chunked
from eigensieve.kernel.data import Data
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout, check_dtype
from eigensieve.kernel.repeats import Repeats
from eigensieve.kernel.rows import Inputs, picks_of, take_rows, without_picks
from eigensieve.kernel.running import copy_module, trainable_names
from eigensieve.kernel.trunk import frozen_parts_remembered
from eigensieve.labelled import Labelled, read_rows
from eigensieve.linearized import check_not_linearized
from eigensieve.objective.loss import Criterion, Loss, LossName
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import own_share, summed
from eigensieve.progress import Progress, silent
from eigensieve.shift.posterior import Posterior, infer_robustly
from eigensieve.stats.intervals import Estimate, expected_brier_score, expected_squared_error
from eigensieve.stats.tails import OUTLIER_BELOW

MOST_TRUSTED_SLOTS = 10_000
_LARGE_FROM = 1_000_000  # parameters
_FEWEST_NEW_ROWS = 2


@own_defaults()
def adapt(
    net: nn.Module,
    train: Data | None,
    trusted: Data,
    loss: LossName | Criterion,
    *,
    readout: Readout | None = None,
    n_landmarks: int = 1000,
    seed: int = 0,
    dtype: torch.dtype | None = None,
    progress: Progress | None = None,
) -> AdaptedModel:
    """Correct a trained network with a few trusted rows. `net` itself is left as it was.

    Under a process group, each process passes its share of the rows, and all get the same result.

    Parameters
    ----------
    net : torch.nn.Module
        The trained network. Only its parameters that require gradients move.
    train : (x, y), dict or DataLoader, or None
        Rows like those it was trained on, which say what is settled, or None if there are none at hand.
    trusted : (x, y), dict or DataLoader
        Rows from where it will run: `(x, y)`, a dict with "labels", or a DataLoader of either.
    loss : str or torch.nn.Module
        "mse", or "cross_entropy" or "binary_cross_entropy" on logits, or torch's module for one of them.
    readout : callable, default=None
        Picks the outputs from what the module returns. By default that itself, or its `logits`.
    n_landmarks : int, default=1000
        How many training rows times outputs span the modes. Every row counts regardless.
    seed : int, default=0
        For the choice of landmarks and the averaging over the prior's hyperparameters.
    dtype : torch.dtype, default=None
        What the network runs in. By default float32 from a million parameters up, and otherwise float64.
    progress : callable, default=None
        Called with a stage, the units done and their total.

    Returns
    -------
    AdaptedModel
        The corrected model. Call it as you call the network.
    """
    check_not_linearized(net)
    given, names, progress = Loss.unweighted(loss, "adapt"), trainable_names(net), progress or silent
    check_counts(n_landmarks=n_landmarks)
    check_seed(seed)
    check_dtype(dtype := dtype or _precision_for(net))
    own, rows = None if train is None else read_rows(train, "train", own_share), read_rows(trusted, "trusted")
    net, generator = copy_module(net), torch.Generator().manual_seed(int(seed))
    network = Chunked(net, readout, dtype)
    is_new, firsts = ~_are_training_rows(rows, own), Repeats.among([rows.x], [rows.y]).firsts
    # Copies would also pass for labels without noise, so only the first of each is used.
    own, rows = own and given.counted(own, network), given.counted(_numbered(rows.take(firsts)), network)
    assert rows.groups is not None
    positions, rows = firsts[rows.groups], rows if picks_of(rows.x) is not None else replace(rows, groups=None)
    _check_new_rows(is_new[positions.unique()])
    _check_free_weights(network, sample := without_picks(take_rows(rows.x, slice(2))))
    head = head_names(net, network, sample)
    _check_size(len(rows), network.measure(rows.x).outputs)

    with frozen_parts_remembered(net, names):
        rows = replace(rows, y=given.objective.targets(rows.y, network.keep(rows.x, progress).outputs))
        rows = replace(rows, groups=None if rows.groups is None else rows.groups.to(rows.y.device))
    learned = learned_by(network, own, rows, given.objective, n_landmarks, generator, progress)
    prior = (prior_on_numbers if given.objective.has_noise else prior_on_logits)(learned, head)
    progress("Weighing the trusted rows", 0, 1)
    sets = _balanced_sets(rows, given.objective)
    (posterior,), inliers = infer_robustly([prior], [rows if sets is None else replace(rows, groups=sets)], generator)
    progress("Weighing the trusted rows", 1, 1)

    # The posterior itself holds Jacobians, which for a large network are far larger than its weights.
    update = replace(posterior.update, tangent={name: each[0] for name, each in posterior.update.tangent.items()})
    if (picks := picks_of(rows.x)) is not None and picks[0, 1] - picks[0, 0] > 1:  # the classes come first
        ones = [1] * (len(network.latest_row_shape) - 1)
        update = replace(update, intercept=torch.as_tensor(update.intercept).view(-1, *ones))
    loss_estimate = _expected_loss(posterior, rows, inliers, positions, is_new[positions])
    if sets is not None:  # the fits that were scored lacked a whole set, and errors fall as the root of the rows
        loss_estimate = replace(loss_estimate, low=loss_estimate.low * (1 - 1 / len(sets.unique())) ** 0.5)
    return AdaptedModel(net, update, readout, loss_estimate)


def _balanced_sets(rows: Labelled[Inputs], objective: Objective) -> Tensor | None:
    """Where the classes are about equally many: sets with one row of each, to be left out together.

    A row that is left out alone makes its own class the rarest, and so is predicted too badly.
    """
    if objective.has_noise or rows.groups is not None or not (rows.y == rows.y.round()).all():
        return None
    members = rows.y if rows.y.shape[1] > 1 else torch.cat([rows.y, 1 - rows.y], dim=1)
    counts = members.sum(0)
    present = counts[counts > 0]
    is_even = len(present) > 1 and present.max() - present.min() <= 1 and (present.min() > 1 or counts.all())
    return (members.cumsum(0) * members).sum(1).long() if is_even and (members.sum(1) == 1).all() else None


def _numbered(rows: Labelled[Inputs]) -> Labelled[Inputs]:
    """Each in a group of its own, which says where it came from after some are dropped or split into tokens."""
    return replace(rows, groups=torch.arange(len(rows)))


def _are_training_rows(trusted: Labelled[Inputs], train: Labelled[Inputs] | None) -> Tensor:
    """`train` is this process's share."""
    found = torch.zeros(len(trusted))
    if train:
        codes = Repeats.among([trusted.x, train.x], [trusted.y, train.y]).codes
        found += torch.isin(codes[: len(trusted)], codes[len(trusted) :])
    return (found if train is None else summed(found)) > 0


def _check_new_rows(is_new: Tensor) -> None:
    if (new := int(is_new.sum())) < min(len(is_new), _FEWEST_NEW_ROWS):
        raise InputError(
            f"{len(is_new) - new} of the {len(is_new)} trusted rows are also training rows, whose labels the network "
            "has seen, so too few are left to estimate its loss. Pass other trusted rows or, if it was not trained on "
            "these, take them out of train."
        )


def _precision_for(net: nn.Module) -> torch.dtype:
    weights = list(net.parameters())
    is_large = sum(each.numel() for each in weights) >= _LARGE_FROM
    return torch.float32 if is_large and all(each.dtype != torch.float64 for each in weights) else torch.float64


@torch.enable_grad()
def _check_free_weights(network: Chunked, x: Inputs) -> None:
    if not network.function(x, network.function.live_parameters()).requires_grad:
        raise InputError(
            f"The outputs depend on no parameter that may move, such as {next(iter(network.function.parameters))!r}. "
            "Unfreeze a layer that the module uses, and do not detach its outputs."
        )


def _check_size(rows: int, outputs: int) -> None:
    if rows * outputs > MOST_TRUSTED_SLOTS:
        raise InputError(
            f"{rows:,} trusted rows times {outputs:,} outputs is over the limit of {MOST_TRUSTED_SLOTS:,}. Each "
            "labelled token counts as a row. Pass fewer trusted rows, or a readout that picks fewer outputs."
        )


def _expected_loss(
    posterior: Posterior, rows: Labelled[Inputs], inliers: Tensor, positions: Tensor, is_new: Tensor
) -> Estimate:
    """From the rows that are new to the network. `positions` are those of the rows as they were given."""
    objective = posterior.prior.learned.objective
    predicted, labels, weights = (
        each.cpu().numpy() for each in (objective.predict(posterior.left_out), rows.y, inliers)
    )
    new = is_new.numpy()
    weights_used = weights * new if (weights * new).any() else 1.0 * new
    used = weights_used > 0
    groups = None if rows.groups is None else rows.groups.cpu().numpy()[used]
    if objective.has_noise:
        errors = (predicted - labels)[used]
        estimate = expected_squared_error(np.square(errors).sum(1), groups, weights_used[used], errors)
    else:
        by_class = map(objective.by_class, (predicted[used], labels[used]))
        estimate = expected_brier_score(next(by_class), next(by_class), groups, weights_used[used])
    if not len(outliers := np.flatnonzero(weights < OUTLIER_BELOW)):
        return estimate
    warnings.warn(
        f"adapt discounted the trusted rows at positions {positions[outliers].tolist()}, whose labels are too far from "
        "what the others imply. Only the upper end of the expected loss counts them in full. Correct any that are "
        "mistyped.",
        stacklevel=4,
    )
    return replace(estimate, high=max(estimate.high, float(np.square(predicted - labels)[new].sum(1).mean())))
