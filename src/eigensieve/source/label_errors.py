"""Which training labels are wrong. Each row is judged by a model that was trained without it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.kernel.defaults import own_defaults
from eigensieve.labelled import Encoded
from eigensieve.parallel.group import alone
from eigensieve.progress import silent
from eigensieve.serving.features import Array
from eigensieve.serving.flips import unflipped
from eigensieve.source.learner import Learner
from eigensieve.source.training import training_rows
from eigensieve.stats.tails import within_tails
from eigensieve.stats.unrelated import Unrelated

_FOLDS, _LANDMARKS = 4, 300
_LEAST_SHARE = 0.003  # so that rows are ranked even where none seems wrong


@dataclass(frozen=True, eq=False)
class TrainingLabels:
    """It holds this process's training rows, so it is never saved."""

    rows: Encoded  # as the learner got them
    given: Array  # their targets before any site's level was taken out
    places: Array  # for each row that the user passed, its place among those; -1 if it is not among them
    are_trusted: Array  # which of those the fit had as trusted rows too
    labels: Labels
    learner: Learner
    continuous: int
    width: int
    seed: int

    def errors(self, wrong_share: float, flips: Array | None) -> pd.DataFrame:
        """For each row that the user passed: the probability that its label is wrong, and the likeliest label."""
        outputs, targets = self._out_of_fold, self.rows.y.numpy()
        if isinstance(self.labels, ClassLabels):
            assert flips is not None
            flips = (1 - _LEAST_SHARE) * flips + _LEAST_SHARE / len(flips)
            joint = unflipped(self.labels.expected(outputs), flips) * (targets @ flips.T)
            wrong = 1 - (joint * targets).sum(1) / joint.sum(1)
            likely = self.labels.classes[(joint * (1 - targets)).argmax(1)]
        else:
            unrelated = Unrelated.of(outputs[:, -1], targets[:, -1], max(wrong_share, _LEAST_SHARE))
            right = (1 - unrelated.probabilities(outputs[:, -1], targets[:, -1])) * within_tails(
                outputs, targets, outputs, targets
            )
            wrong, likely = 1 - right, self.labels.decode(self.labels.expected(outputs + self.given - targets))[:, 0]
        table = pd.DataFrame({"probability": wrong, "likely": pd.Series(likely, dtype=object)})
        table = table.reindex(self.places).reset_index(drop=True)
        return table.assign(probability=table["probability"].mask(self.are_trusted, 0.0))

    @cached_property
    @own_defaults()
    @alone()
    def _out_of_fold(self) -> Array:
        count, outputs = len(self.rows), np.zeros(self.rows.y.shape)
        folds = torch.from_numpy(np.random.default_rng([self.seed, 5]).permutation(count) % _FOLDS)
        for fold in range(_FOLDS if count >= _FOLDS else 0):
            others = self.rows.take(folds != fold)
            rows = training_rows(others, self.labels, self.continuous, self.width, _LANDMARKS, self.seed, silent)
            outputs[folds.numpy() == fold] = self.learner.learn(rows).mean(self.rows.x[folds == fold].numpy())
        return outputs
