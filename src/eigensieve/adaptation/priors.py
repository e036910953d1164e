"""The prior around a user's own network."""

import math
from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from eigensieve.kernel.block import Weights
from eigensieve.kernel.data import join_rows
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, row_slices, take_rows
from eigensieve.labelled import Labelled
from eigensieve.linearized import LinearizedUpdate
from eigensieve.modes.landmarks import Chunk, landmark_modes, unit_diagonal
from eigensieve.modes.modes import RowModes
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import Shard, pooled, summed
from eigensieve.progress import Progress
from eigensieve.shift import hyperpriors
from eigensieve.shift.listed import Listed
from eigensieve.shift.prior import ShiftPrior
from eigensieve.shift.sampled import SHIFTED_OR_NOT
from eigensieve.shift.terms import Intercept, Learned, MeanFunction, Noise, OpenModes, TangentKernel
from eigensieve.stats.tails import Tail, inlier_probabilities

_CHUNK_SLOTS = 2048
_OUTLYING_SQUARE = 50.0  # times the median one


def learned_by(
    network: Linearization,
    train: Labelled[Inputs] | None,
    trusted: Labelled[Inputs],
    objective: Objective,
    n_landmarks: int,
    generator: torch.Generator,
    progress: Progress,
) -> Learned:
    """`train` is this process's share, and `trusted.y` are targets."""
    jacobian = network.jacobian(trusted.x)
    misses = trusted.y - jacobian.outputs
    if train is None:  # the trusted rows' own scatter then stands for the noise
        scatter, none = misses - misses.median(0).values, misses.new_zeros(misses.numel(), 0)
        modes = RowModes(none[0], none[0], jacobian, unit_diagonal(jacobian.squared_norms()), none)
        tails = _tails(scatter, trusted.y) if objective.has_noise else []
        return Learned(network, objective, modes, LinearizedUpdate(1.0), _typical_square(scatter), tails)

    size, shard = network.measure(trusted.x), Shard.of(len(train))
    count = math.ceil(n_landmarks / size.outputs)
    chosen = [pooled(train.take(shard.draw(count, generator))), trusted.take(slice(2 * count))]
    landmarks = network.jacobian(join_rows([each.to(misses.device).x for each in chosen]))
    squares, seen = misses.new_zeros(()), landmarks.outputs[: len(chosen[0])]
    known = objective.targets(chosen[0].y, seen)
    tails = _tails(known - seen, known) if objective.has_noise else []

    def chunks() -> Iterator[Chunk]:
        for rows in row_slices(len(train), min(math.ceil(_CHUNK_SLOTS / size.outputs), size.chunk_rows)):
            jacobian = network.jacobian(take_rows(train.x, rows))
            own, labels = jacobian.outputs, objective.targets(train.y[rows], jacobian.outputs)
            for tail, residuals in zip(tails, (labels - own).T, strict=False):
                squares.add_(
                    residuals.new_tensor(inlier_probabilities([tail.log_odds(residuals.cpu().numpy())]))
                    @ residuals.square()
                )
            yield Chunk(jacobian, -objective.gradient(own, labels).view(-1, 1), objective.hessian(own))
            progress("Finding the modes", rows.stop, len(train))

    modes = landmark_modes(landmarks, unit_diagonal(landmarks.squared_norms()), chunks())
    error = float(summed(squares)) / (shard.total * size.outputs)
    error = max(error, hyperpriors.LEAST_ERROR_SHARE * _typical_square(misses))
    return Learned(network, objective, modes, LinearizedUpdate(1.0), error, tails)


def _tails(residuals: Tensor, labels: Tensor) -> list[Tail]:
    return list(map(Tail.of, residuals.T.cpu().numpy(), labels.T.cpu().numpy()))


def _typical_square(misses: torch.Tensor) -> float:
    return float(misses.square().clamp(max=_OUTLYING_SQUARE * misses.square().median()).mean())


def prior_on_numbers(learned: Learned, head: Collection[str]) -> ShiftPrior:
    opened = _opened(learned, hyperpriors.ADAPTED_OPEN_BELOW)
    terms = [
        MeanFunction("scale", hyperpriors.SCALE, learned.update),
        *opened,
        *_changes(learned, head),
        Intercept(),
        Noise(),
    ]
    return ShiftPrior(learned, terms, SHIFTED_OR_NOT)


def prior_on_logits(learned: Learned, head: Collection[str]) -> ShiftPrior:
    """Each candidate, with the change in the head, in the rest, or in the modes that training left open."""
    scale, intercept = MeanFunction("scale", hyperpriors.SCALE, learned.update, centred=False), Intercept()
    changes = [*_opened(learned, hyperpriors.LOGITS_OPEN_BELOW), *_changes(learned, head)]
    sizes = [
        {scale.name: factor - 1, change.name: variance, intercept.name: of_intercept}
        for change in changes
        for factor, variance, of_intercept, _ in hyperpriors.LOGIT_CANDIDATES
    ]
    log_odds = [log_odds for *_, log_odds in hyperpriors.LOGIT_CANDIDATES] * len(changes)
    return ShiftPrior(learned, [scale, *changes, intercept], [Listed("listed", sizes, log_odds)])


def _opened(learned: Learned, below: float) -> list[OpenModes]:
    return [OpenModes(below)] if len(learned.modes.eigenvalues) else []


def _changes(learned: Learned, head: Collection[str]) -> list[TangentKernel]:
    parts: dict[str, dict[str, float]] = {}
    weights: Weights = learned.modes.weights or {}
    for name, weight in weights.items():
        parts.setdefault("head" if name in head else "body", {})[name] = weight
    return [TangentKernel(name, each) for name, each in parts.items()]
