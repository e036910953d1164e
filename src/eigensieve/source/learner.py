"""What a way of learning from the training rows gets, and gives. A new source model is one class with `learn`."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.modes.modes import RowModes
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import Shard, pooled
from eigensieve.progress import Progress
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array, FeatureMap
from eigensieve.stats.intervals import TrainingGap


@dataclass(frozen=True)
class TrainingRows:
    own: Encoded  # this process's share, with weights that average 1 over all processes
    held: Tensor  # the places among those of the rows on which the model will be judged
    shard: Shard
    objective: Objective
    continuous: int  # how many of the first columns are quantities
    landmarks: Tensor  # the inputs of some rows, the same in every process
    maps: dict[str, FeatureMap]  # that every correction uses, whatever the source model
    generator: torch.Generator
    progress: Progress

    @property
    def held_out(self) -> Encoded:
        """Of all processes."""
        return pooled(self.own.take(self.held)).to(self.own.x.device)

    def sample(self, count: int) -> Encoded:
        """About so many of the other rows of all processes."""
        return pooled(self.own.take(self.others(count))).to(self.own.x.device)

    def others(self, count: int) -> Tensor:
        """The places of this process's part of such a sample."""
        chosen = self.shard.draw(count, self.generator)
        return chosen[~torch.isin(chosen, self.held)]

    def reweighted(self, factors: Array) -> "TrainingRows":
        assert self.own.weights is not None
        return replace(self, own=replace(self.own, weights=self.own.weights * self.own.weights.new_tensor(factors)))


@dataclass(frozen=True)
class Learning:
    """Only the first two are needed."""

    mean: Expansion
    unseen: Expansion  # a model like it that did not see the held-out rows; it may be the same
    held_out: Array | None = None  # their outputs without their labels, if better than those of `unseen`
    inliers: Array | None = None  # for each of this process's rows, the probability that its label is no outlier
    alternatives: dict[str, Expansion] = field(default_factory=dict)
    modes: RowModes | None = None  # in the span of the landmarks; without them, every direction counts as open
    ridges: tuple[float, ...] = ()  # of each fit's step along the modes
    gap: TrainingGap | None = None  # in the label's standard units
    wrong_share: float = 0.0  # of numbers that are unrelated to their rows, if there clearly are many


class Learner(Protocol):
    def learn(self, rows: TrainingRows) -> Learning:
        """Called in every process, which must all get the same model."""
