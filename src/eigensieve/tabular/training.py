"""Learning from the training rows: the warm-up, the search for mistakes, the trees and the step along the modes."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import Shard, agreed, pooled, summed
from eigensieve.posterior.beliefs import DISCOUNTED_BELOW
from eigensieve.posterior.tails import Tail, usual_chances, usual_range
from eigensieve.progress import Progress
from eigensieve.tabular.network import Architecture, TableNetwork
from eigensieve.tabular.training_fit import TrainingFit, fit_training_rows
from eigensieve.tabular.trees import grow_forest
from eigensieve.tabular.warm_up import Budget, warm_up

_HELD_OUT_SHARE = 0.15
_ENOUGH_HELD_OUT = 100  # a small table holds out a larger share, up to a quarter, to come near this
_MOST_HELD_OUT = 4000
_SEEN_ROWS, _TREE_ROWS = 3000, 100_000
_MANY_MISTAKES = 0.01  # a share of the rows that is worth warming up again without
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    steps: int | None
    landmarks: int
    seed: int
    device: torch.device | str = "cpu"


@dataclass(frozen=True)
class Trained:
    fits: list[TrainingFit]  # one for classes, or one for each scale of a number
    held_out: Encoded  # with the user's own weights
    held_out_chances: Tensor  # that their labels are usual


@dataclass(frozen=True)
class TrainedOnRows(Trained):
    """With what only a fit has, and an update lacks."""

    rows: int  # in all processes
    seen: Encoded  # a sample of the other rows, each weighted by its chance too
    chances: Tensor  # of this process's rows
    outliers: Tensor  # of the rows that it discounted: their residuals, and their shares of all rows' weight


def learn_training_rows(
    train: Encoded,
    objective: Objective,
    recipe: Recipe,
    generator: torch.Generator,
    progress: Progress,
) -> TrainedOnRows:
    """`train` is this process's share. The recipe is the same in every process."""
    shard, device = Shard.of(len(train)), train.x.device
    weights = train.y.new_ones(len(train)) if train.weights is None else train.weights
    train = replace(train, weights=(weights := weights * shard.total / summed(weights.sum())))
    net = TableNetwork(recipe.architecture, generator).to(device, torch.float32)

    def from_all(rows: Encoded, chosen: Tensor) -> Encoded:
        return pooled(rows.take(chosen)).to(device)

    def trained_on(count: int) -> Tensor:
        return (rows := shard.draw(count, generator))[~torch.isin(rows, held)]

    # The network fits its own rows too well to be judged on them. The rows held out here still count in the modes.
    count = max(int(_HELD_OUT_SHARE * shard.total), min(_ENOUGH_HELD_OUT, shard.total // 4), 1)
    held = shard.draw(min(count, _MOST_HELD_OUT), generator)
    held_out = from_all(train, held)
    budget = Budget.for_rows(shard.total - len(held_out), recipe.steps)
    reach = (usual_range(held_out.y[:, 0]) if objective.has_noise else 0) or math.inf

    def warm(members: torch.nn.ModuleList, rows: Encoded, budget: Budget, stage: str) -> None:
        drawn = replace(rows, weights=rows.weights.index_fill(0, held.to(device), 0))  # type: ignore[union-attr]
        warm_up(members, drawn, from_all(rows, held), objective, budget, generator, progress, stage, reach)

    warm(net.members, train, budget, "Warming up the network")
    chances = _chances(net, train, held_out) if objective.has_noise else torch.ones_like(weights)
    if summed((1 - chances).sum()) > _MANY_MISTAKES * shard.total:
        net = TableNetwork(recipe.architecture, generator).to(device, torch.float32)
        warm(net.members, replace(train, weights=weights * chances), budget, "Warming up without the wild labels")
        chances = _chances(net, train, held_out)
    usual = replace(train, weights=weights * chances)
    if net.plain:
        warm(net.plain, usual, budget.brief(), "Warming up the plain network")

    landmarks = from_all(train, shard.draw(recipe.landmarks, generator)).x
    unseen, seed = from_all(usual, held), recipe.seed % 2**32
    trees = None
    if grown := agreed(grow_forest(from_all(usual, trained_on(_TREE_ROWS)), unseen, objective.has_noise, seed)):
        net.plant(grown.forest)
        trees = grown.held_out.to(device)
    fits = fit_training_rows(net, usual, unseen, landmarks, objective, progress, trees)
    held_chances = from_all(replace(train, y=chances), held).y
    outliers = train.take(chances < DISCOUNTED_BELOW)
    residuals = (outliers.y[:, 0] - _outputs(net, outliers.x)[:, 0], weights[chances < DISCOUNTED_BELOW] / shard.total)
    seen = from_all(usual, trained_on(_SEEN_ROWS))
    return TrainedOnRows(fits, held_out, held_chances, shard.total, seen, chances, torch.stack(residuals).cpu())


@torch.no_grad()
def _outputs(net: TableNetwork, x: Tensor) -> Tensor:
    return torch.cat([torch.stack([member(part) for member in net.members]).mean(0) for part in x.split(_CHUNK_ROWS)])


def _chances(net: TableNetwork, train: Encoded, held_out: Encoded) -> Tensor:
    """That each label is usual, by the tails that the held-out rows show."""

    def residuals(rows: Encoded) -> Tensor:
        return (rows.y - _outputs(net, rows.x)).T

    tails = map(Tail.of, residuals(held_out), held_out.y.T)
    return usual_chances([tail.log_odds(own) for tail, own in zip(tails, residuals(train), strict=True)])
