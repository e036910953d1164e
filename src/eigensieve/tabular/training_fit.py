"""From a warmed-up network to its modes and the fit to the training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import torch
from torch import Tensor

from eigensieve.kernel.block import Weights
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import in_chunks, row_slices
from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.modes.landmarks import Chunk, landmark_modes, unit_diagonal
from eigensieve.modes.leverage import Influence, left_out_outputs
from eigensieve.modes.modes import Modes
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import Shard
from eigensieve.posterior.tails import Tail
from eigensieve.posterior.terms import Learned, variation
from eigensieve.progress import Progress
from eigensieve.tabular.direct import DirectPass, precision_for
from eigensieve.tabular.network import KERNELS, TableNetwork, read_kernel_probe, read_outputs, read_probe

ROUGH_FROM_ROWS = 1000  # with this many, sampling noise is far above single precision's
_MOST_SUMMED_ROWS = 200_000  # some 200 for each mode; more would barely move the step
_CHUNK_ROWS = 1024
# For a kernel whose diagonal is about 1: from near interpolation to no step at all.
_RIDGES = [10 ** (half_decades / 2) for half_decades in range(-8, 13)]
_TREE_SHARES = [tenths / 10 for tenths in range(11)]


def left_out_of_ridge(
    influence: Influence, rows: Encoded, outputs: Tensor, objective: Objective, ridge: float
) -> Tensor:
    """`rows` were counted in the modes, but the network, whose `outputs` these are, was not trained on them."""
    density = objective.log_density(outputs, rows.y, rows.weights)
    step = influence.features[:, 0] @ influence.modes.step(ridge)
    gradient = density.curvature * step - density.gradient
    return left_out_outputs(outputs + step, influence.spread(ridge), gradient, density.curvature[..., None])


@dataclass(frozen=True)
class TrainingFit(Learned):
    """The network's outputs share the tangent kernel of one scalar readout, the probe."""

    kernels: dict[str, Weights]
    landmarks: Tensor  # the inputs of the training ones, which come first in the modes' span
    landmark_outputs: Tensor  # the network's own, on the whole span
    scored: Encoded  # the rows that were held back from the warm-up
    ridge: float
    left_out: Tensor  # the outputs on those, each under the fit that lacks it
    columns: slice  # of the network's outputs
    stepped: Fold  # the network's fit, without the forest
    tree_share: float  # of the forest in `fold`
    linear: Fold  # the straight line that is nearest to the network
    typical: Tensor  # inputs like those of the training rows
    net: TableNetwork

    @cached_property
    def towards_trees(self) -> Fold | None:
        return towards_trees(self.net, self.columns, self.stepped)

    def features(self, x: Tensor) -> Tensor:
        return _features(self.modes, self.probe, x)

    def at(self, x: Tensor) -> Tensor:
        return self._direct(precision_for(len(x)))(x)

    @cached_property
    def _direct(self) -> Callable[[torch.dtype], DirectPass]:
        own = torch.eye(self.landmark_outputs.shape[1]).to(self.landmark_outputs)
        return cache(partial(DirectPass, self.net, self.fold, own, columns=self.columns))

    def in_modes(self, fold: Fold, origin: Tensor | float = 0.0) -> Tensor:
        """The (modes, outputs) coefficients that give a fit's outputs at the landmarks, less `origin`."""
        outputs = fold.at(self.landmark_outputs, self.modes.span) - origin
        return self.modes.basis.T @ self.objective.centred(outputs)

    @cached_property
    def coefficients(self) -> Tensor:
        """Of this fit itself."""
        return self.in_modes(self.fold)


def fit_training_rows(
    net: TableNetwork,
    train: Encoded,
    unseen: Encoded,
    landmarks: Tensor,
    objective: Objective,
    progress: Progress,
    trees: Tensor | None = None,
) -> list[TrainingFit]:
    """The ridge fit on every process's training rows, scored on those that the network was not trained on.

    Classes get one fit, and a number gets one for each of its scales.
    `unseen` and `landmarks` are the same in every process.
    `trees` are the forest's outputs on `unseen`, had it not seen them.
    """
    network, probe = Linearization.unchecked(net, read_outputs), Linearization.unchecked(net, read_probe)
    on_landmarks = probe.jacobian(landmarks)
    norms = on_landmarks.squared_norms()
    kernels = {part: unit_diagonal(norms, part) for part in KERNELS}
    weights = {name: weight / len(kernels) for kernel in kernels.values() for name, weight in kernel.items()}

    rough = (total := Shard.of(len(train)).total) >= ROUGH_FROM_ROWS
    quick = Linearization.unchecked(net, read_outputs, torch.float32)
    for_modes = Linearization.unchecked(net, read_kernel_probe, torch.float32 if rough else torch.float64)
    if total > _MOST_SUMMED_ROWS:
        train = _telling_rows(train, quick, objective, _MOST_SUMMED_ROWS / total)

    def chunks() -> Iterator[Chunk]:
        for rows in row_slices(len(train), _CHUNK_ROWS):
            progress("Finding the modes", rows.start, len(train))
            chunk = train.take(rows)
            density = objective.log_density(
                (quick if rough else network).outputs(chunk.x).double(), chunk.y, chunk.weights
            )
            yield Chunk(for_modes.jacobian(chunk.x), density.gradient, density.curvature[..., None])

    modes = landmark_modes(on_landmarks, weights, chunks(), train.y.shape[1], rough=rough)
    features, outputs, at_landmarks = (
        _features(modes, for_modes, unseen.x),
        network.outputs(unseen.x),
        network.outputs(landmarks),
    )
    progress("Finding the modes", len(train), len(train))

    def fit(columns: slice) -> TrainingFit:
        own, scored = replace(modes, pull=modes.pull[:, columns]), replace(unseen, y=unseen.y[:, columns])
        error = partial(objective.mean_squared_error, targets=scored.y, weights=scored.weights)
        under = partial(left_out_of_ridge, Influence(own, features[:, None]), scored, outputs[:, columns], objective)
        ridge = min(_RIDGES, key=lambda ridge: error(under(ridge)))
        stepped = Fold(outputs.new_ones(()), own.fold(own.step(ridge)), torch.zeros_like(scored.y[0]))
        left_out, share = under(ridge), 0.0
        if trees is not None:
            share = min(_TREE_SHARES, key=lambda share: error(left_out.lerp(trees[:, columns], share)))
            left_out = left_out.lerp(trees[:, columns], share)
        return TrainingFit(
            network=Linearization.unchecked(net, partial(read_outputs, columns=columns)),
            probe=probe,
            objective=objective,
            modes=own,
            fold=with_trees(net, columns, stepped, share),
            error=error(left_out) / scored.y.shape[1],
            tails=[Tail.of((scored.y - left_out)[:, 0], scored.y[:, 0])] if objective.has_noise else [],
            kernels=kernels,
            landmark_outputs=at_landmarks[:, columns],
            landmarks=landmarks,
            scored=scored,
            ridge=ridge,
            left_out=left_out,
            columns=columns,
            stepped=stepped,
            tree_share=share,
            linear=nearest(on_landmarks, kernels["linear"], at_landmarks[:, columns]),
            typical=unseen.x,
            net=net,
        )

    return [fit(columns) for columns in columns_of_fits(objective, outputs.shape[1])]


def _telling_rows(train: Encoded, network: Linearization, objective: Objective, share: float) -> Encoded:
    """About this share, weighted to stand for all. Rows that pull hard, as those of a rare class do, are all kept."""
    if not len(train):
        return train
    outputs = in_chunks(network.outputs, train.x, _CHUNK_ROWS).double()
    pulls = objective.log_density(outputs, train.y, train.weights).gradient.norm(dim=1)
    chances = (share * (1 + pulls / pulls.mean().clamp(min=1e-100)) / 2).clamp(max=1)
    kept = torch.rand(len(train), generator=torch.Generator().manual_seed(0)).to(chances) < chances
    return replace(train, weights=(1 if train.weights is None else train.weights) / chances).take(kept)


def columns_of_fits(objective: Objective, outputs: int) -> list[slice]:
    return [slice(scale, scale + 1) for scale in range(outputs)] if objective.has_noise else [slice(None)]


def towards_trees(net: TableNetwork, columns: slice, stepped: Fold) -> Fold | None:
    """From the network's fit to the forest's."""
    return None if net.forest is None else Fold(tangent=net.forest_tangent(columns)) - stepped


def with_trees(net: TableNetwork, columns: slice, stepped: Fold, share: float) -> Fold:
    return stepped if (towards := towards_trees(net, columns, stepped)) is None else stepped + towards * share


def nearest(jacobian: Jacobian, weights: Weights, values: Tensor) -> Fold:
    """The function in one kernel that is nearest to these (rows, outputs) values, held back by one row's worth."""
    kernel = jacobian.gram(weights=weights)
    kernel.diagonal().add_(variation(kernel, len(kernel)))
    duals = torch.linalg.solve(kernel, values - values.mean(0))
    return Fold(0.0, jacobian.rmatvec(duals.T.unsqueeze(-1), weights), values.mean(0))


def _features(modes: Modes, probe: Linearization, x: Tensor) -> Tensor:
    return torch.cat([modes.features(probe.jacobian(chunk)) for chunk in x.split(_CHUNK_ROWS)])
