"""The posterior over modes around a user's own trained network."""

import copy
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from eigensieve.adaptation.adapted import AdaptedModel
from eigensieve.errors import InputError, check_counts, check_seed
from eigensieve.kernel.block import Weights
from eigensieve.kernel.data import Data, join_rows
from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, check_finite, row_slices, take_rows
from eigensieve.labelled import Labelled, read_rows
from eigensieve.linearized import Fold
from eigensieve.modes.landmarks import Chunk, landmark_modes, unit_diagonal
from eigensieve.objective.objective import LossName, Objective, objective_named
from eigensieve.parallel.shares import Shard, own_share, pooled, summed
from eigensieve.posterior import beliefs
from eigensieve.posterior.intervals import expected_loss
from eigensieve.posterior.listed import Listed
from eigensieve.posterior.posterior import infer_robustly
from eigensieve.posterior.prior import Prior
from eigensieve.posterior.sampled import SHIFTED_OR_NOT
from eigensieve.posterior.tails import Tail, usual_chances
from eigensieve.posterior.terms import AnyChange, Intercept, Learned, Noise, OpenModes, Trend

MOST_TRUSTED_SLOTS = 10_000
_CHUNK_SLOTS = 2048
_WILD_SQUARE = 50.0  # times the median one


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
    own, trusted_rows = read_rows(train, "train", own_share), read_rows(trusted, "trusted")
    generator = torch.Generator().manual_seed(int(seed))
    network = Linearization(net, readout)
    prior, targets = _prior(network, own, trusted_rows, objective, n_landmarks, generator)
    (posterior,), chances = infer_robustly([prior], [Labelled(trusted_rows.x, targets)], generator)
    # The posterior itself holds Jacobians, which for a large network are far larger than its weights.
    fold = replace(posterior.fold, tangent={name: each[0] for name, each in posterior.fold.tangent.items()})
    predicted, labels, weights = (
        each.cpu().numpy() for each in (objective.predict(posterior.left_out), targets, chances)
    )
    estimate = expected_loss(objective, predicted[weights > 0], labels[weights > 0], None, weights[weights > 0])
    if len(wild := np.flatnonzero(weights < beliefs.DISCOUNTED_BELOW)):
        estimate = replace(estimate, high=max(estimate.high, float(np.square(predicted - labels).sum(1).mean())))
        warnings.warn(
            f"adapt discounted the trusted rows at positions {wild.tolist()}, whose labels are too far from what the "
            "others imply. Only the upper end of the expected loss counts them in full. Correct any that are mistyped.",
            stacklevel=2,
        )
    return AdaptedModel(copy.deepcopy(net), fold, readout, estimate)


def _prior(
    network: Linearization,
    train: Labelled[Inputs],
    trusted: Labelled[Inputs],
    objective: Objective,
    n_landmarks: int,
    generator: torch.Generator,
) -> tuple[Prior, Tensor]:
    """The prior, and the trusted rows' targets. `train` is this process's share."""
    size = network.measure(trusted.x)
    if len(trusted) * size.outputs > MOST_TRUSTED_SLOTS:
        raise InputError(
            f"{len(trusted):,} trusted rows times {size.outputs:,} outputs is over the limit of "
            f"{MOST_TRUSTED_SLOTS:,}. Pass fewer trusted rows, or a readout that picks fewer outputs."
        )
    outputs = network.outputs(trusted.x)
    check_finite(outputs, "The module's outputs")
    targets, shard = objective.targets(trusted.y, outputs), Shard.of(len(train))

    count = math.ceil(n_landmarks / size.outputs)
    chosen = [pooled(train.take(shard.draw(count, generator))), trusted.take(slice(2 * count))]
    landmarks = network.jacobian(join_rows([each.to(outputs.device).x for each in chosen]))
    weights, squares = unit_diagonal(landmarks.squared_norms()), outputs.new_zeros(())
    seen = landmarks.outputs[: len(chosen[0])]
    known = objective.targets(chosen[0].y, seen)
    tails = list(map(Tail.of, (known - seen).T, known.T)) if objective.has_noise else []

    def chunks() -> Iterator[Chunk]:
        for rows in row_slices(len(train), min(math.ceil(_CHUNK_SLOTS / size.outputs), size.chunk_rows)):
            jacobian = network.jacobian(take_rows(train.x, rows))
            own, labels = jacobian.outputs, objective.targets(train.y[rows], jacobian.outputs)
            for tail, residuals in zip(tails, (labels - own).T, strict=False):
                squares.add_(usual_chances([tail.log_odds(residuals)]) @ residuals.square())
            yield Chunk(jacobian, -objective.gradient(own, labels).view(-1, 1), objective.hessian(own))

    modes = landmark_modes(landmarks, weights, chunks())
    error = float(summed(squares)) / (shard.total * size.outputs)
    misses = (targets - outputs).square()
    usual = max(error, beliefs.LEAST_USUAL_SHARE * float(misses.clamp(max=_WILD_SQUARE * misses.median()).mean()))

    learned = Learned(network, network, objective, modes, Fold(1.0), usual, tails)
    prior = prior_on_numbers(learned, weights) if objective.has_noise else prior_on_logits(learned)
    return prior, targets


def prior_on_numbers(learned: Learned, weights: Weights) -> Prior:
    scale, opened = Trend("scale", beliefs.SCALE, learned.fold), OpenModes(beliefs.ADAPTED_OPEN_BELOW)
    return Prior(learned, [scale, opened, AnyChange("any change", weights), Intercept(), Noise()], SHIFTED_OR_NOT)


def prior_on_logits(learned: Learned) -> Prior:
    """One hypothesis for each idea of which modes are open."""
    scale, intercept = Trend("scale", beliefs.SCALE, learned.fold, centred=False), Intercept()
    opened = [OpenModes(below, f"modes below {below}") for below in beliefs.LOGITS_OPEN_BELOW]

    def hypothesis(modes: OpenModes) -> Listed:
        sizes = [
            {scale.name: factor - 1, modes.name: variance, intercept.name: of_intercept}
            for factor, variance, of_intercept, _ in beliefs.LOGIT_SETTINGS
        ]
        return Listed(modes.name, sizes, [log_odds for *_, log_odds in beliefs.LOGIT_SETTINGS])

    return Prior(learned, [scale, *opened, intercept], [hypothesis(modes) for modes in opened])
