"""The modes of a trained ensemble over all training rows, and what a ridge step along them does."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eigensieve.kernel.rows import row_slices
from eigensieve.labelled import Encoded
from eigensieve.modes.landmarks import Chunk, landmark_modes
from eigensieve.modes.leverage import Influence, functional_variance, left_out_outputs
from eigensieve.modes.matched_ridge import match_ridge
from eigensieve.modes.modes import RowModes
from eigensieve.objective.objective import Objective, weighted_mean
from eigensieve.serving.expansion import Expansion
from eigensieve.source.learner import TrainingRows
from eigensieve.source.linearized import ROUGH_FROM_ROWS, LinearizedMaps, equal_traces
from eigensieve.stats.intervals import TrainingGap

# The last three predict nothing. They hold the directions that training found useless and that a shift may need.
_KERNELS = ("members", "untrained", "linear", "additive")
_MOST_SUMMED_ROWS = 200_000  # some 200 for each mode; more would barely move the step
_CHUNK_ROWS = 2048


def outputs_on(function: Expansion, x: Tensor) -> Tensor:
    return torch.from_numpy(function(x.cpu().numpy())).to(x.device)


def training_modes(network: Expansion, rows: TrainingRows, x: Tensor) -> tuple[RowModes, Tensor]:
    """The modes in the span of the landmarks, and the features of `x` along them."""
    model, train, total = _kernel_maps(network, rows), rows.own, rows.shard.total
    landmarks = model.jacobian(rows.landmarks)
    norms = landmarks.squared_norms()
    weights = {name: each / len(_KERNELS) for part in _KERNELS for name, each in equal_traces(norms, part).items()}
    if total > _MOST_SUMMED_ROWS:
        train = informative_rows(train, outputs_on(network, train.x), rows.objective, _MOST_SUMMED_ROWS / total)

    def chunks() -> Iterator[Chunk]:
        for some in row_slices(len(train), _CHUNK_ROWS):
            rows.progress("Finding the modes", some.start, len(train))
            chunk = train.take(some)
            density = rows.objective.log_density(outputs_on(network, chunk.x), chunk.y, chunk.weights)
            jacobian = model.jacobian(chunk.x, np.float32 if total >= ROUGH_FROM_ROWS else np.float64)
            yield Chunk(jacobian, density.gradient, density.curvature[..., None])

    modes = landmark_modes(landmarks, weights, chunks(), train.y.shape[1], rough=total >= ROUGH_FROM_ROWS)
    rows.progress("Finding the modes", len(train), len(train))
    return modes, features_along(modes, model, x)


def features_along(modes: RowModes, model: LinearizedMaps, x: Tensor) -> Tensor:
    dtype = np.float32 if modes.rough else np.float64
    return torch.cat([modes.features(model.jacobian(chunk, dtype)) for chunk in x.split(_CHUNK_ROWS)])


def left_out_of_ridge(
    influence: Influence, rows: Encoded, outputs: Tensor, objective: Objective, ridge: float
) -> Tensor:
    """`rows` were counted in the modes, but the network, whose `outputs` these are, was not trained on them."""
    density = objective.log_density(outputs, rows.y, rows.weights)
    step = influence.features[:, 0] @ influence.modes.step(ridge)
    gradient = density.curvature * step - density.gradient
    return left_out_outputs(outputs + step, influence.spread(ridge), gradient, density.curvature[..., None])


def informative_rows(train: Encoded, outputs: Tensor, objective: Objective, share: float) -> Encoded:
    """About this share, weighted to stand for all. Rows with large gradients, as a rare class has, are all kept."""
    if not len(train):
        return train
    sizes = objective.log_density(outputs, train.y, train.weights).gradient.norm(dim=1)
    probabilities = (share * (1 + sizes / sizes.mean().clamp(min=1e-100)) / 2).clamp(max=1)
    kept = torch.rand(len(train), generator=torch.Generator().manual_seed(0)).to(probabilities) < probabilities
    return replace(train, weights=(1 if train.weights is None else train.weights) / probabilities).take(kept)


def training_gap(
    mean: Expansion,
    network: Expansion,
    modes: RowModes,
    seen: Encoded,
    rows: TrainingRows,
    left_out: Tensor,
    own: slice,
) -> TrainingGap:
    """Of the outputs `own`. The network was trained on the `seen` rows, and `left_out` are the held-out rows'."""
    objective, modes, held_out = (
        rows.objective,
        replace(modes, negative_gradient=modes.negative_gradient[:, own]),
        rows.held_out,
    )
    outputs, features = outputs_on(mean, seen.x)[:, own], features_along(modes, _kernel_maps(network, rows), seen.x)
    density = objective.log_density(outputs, seen.y[:, own], seen.weights)
    # Training stops early, so its strength is read from how much of each mode the model has learned.
    learned, unstepped = (
        modes.basis.T @ objective.centred(outputs_on(each, rows.landmarks)[:, own]) for each in (mean, network)
    )
    matched = match_ridge(modes, learned, modes.negative_gradient - modes.eigenvalues[:, None] * (learned - unstepped))
    terms = (Influence(modes, features[:, None]).spread(matched), -density.gradient, density.curvature[..., None])

    def mean_loss(outputs: Tensor, some: Encoded) -> float:
        return weighted_mean(objective.loss(outputs, some.y[:, own]), some.weights)

    training_loss, held_out_loss = mean_loss(outputs, seen), mean_loss(left_out[:, own], held_out)
    noise = max(held_out_loss, 1e-100) if objective.has_noise else 1.0
    nats = functional_variance(*terms, noise, objective.free_outputs(outputs.shape[1]))
    return TrainingGap(
        training_loss=training_loss,
        functional_variance=float(nats.mean()) * objective.nat * noise,
        leave_one_out=mean_loss(left_out_outputs(outputs, *terms), seen) - training_loss,
        held_out=held_out_loss - training_loss,
    )


def _kernel_maps(network: Expansion, rows: TrainingRows) -> LinearizedMaps:
    maps = {name: each for name, each in (network.maps | rows.maps).items() if name.startswith(_KERNELS)}
    return LinearizedMaps(maps, rows.own.x.shape[1], len(network.intercept), rows.own.x.device)
