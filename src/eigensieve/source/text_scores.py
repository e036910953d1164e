"""What a ridge on a text column's terms predicts of the label, as an input of the source model.

A training row's score comes from a ridge that lacks its fold. With its own label in it, the score would look perfect.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
import torch
from sklearn.linear_model import Ridge

from eigensieve.encoding.encoder import Encoder
from eigensieve.encoding.labels import ClassLabels
from eigensieve.encoding.text import Projection, TextColumn, squashed
from eigensieve.parallel.group import gathered, rank
from eigensieve.parallel.shares import Shard, agreed
from eigensieve.serving.features import Array
from eigensieve.source.preparation import TrainingData

_FOLDS, _RIDGE = 10, 1.5
_MOST_ROWS, _MOST_SCORES = 200_000, 12
_MOST_DEVIATIONS = 4.0  # of a label, so that no outlier sets a word's weight
_SURE = 2.0  # standard errors of a correlation


def with_text_scores(data: TrainingData, seed: int) -> TrainingData:
    """Copies of a row, and of trusted rows, must have been taken out. A column without a score loses its topics too."""
    texts = [column for column in data.encoder.columns if isinstance(column, TextColumn)]
    if not texts:
        return data
    used = Shard.of(len(data.rows)).draw(_MOST_ROWS, torch.Generator().manual_seed(seed)).numpy()
    folds = np.random.default_rng([seed, rank()]).permutation(len(data.rows)) % _FOLDS
    own = (data.rows.y.numpy(), np.ones(len(folds)) if data.rows.weights is None else data.rows.weights.numpy(), folds)
    labels, weights, sample_folds = (np.concatenate(gathered(each[used])) for each in own)
    sample = _Sample(_targets(labels, isinstance(data.labels, ClassLabels)), weights / weights.mean(), sample_folds)

    columns, scores = list(data.encoder.columns), {}
    for column in texts:
        vectors = column.vectors(column.read(data.table.iloc[:, column.position], data.sample.where))
        whole, by_fold = agreed(sample.ridges(scipy.sparse.vstack(gathered(vectors[used]), format="csr")))
        columns[owner := columns.index(column)] = scored = replace(
            column, scores=whole, topics=column.topics if whole.centres else Projection()
        )
        out_of_fold = whole(vectors)
        for fold, without in enumerate(by_fold):
            out_of_fold[folds == fold] = without(vectors[folds == fold])
        for name, *pair in zip(scored.score_names, whole(vectors).T, out_of_fold.T, strict=True):
            scores[owner, name] = squashed(np.array(pair))

    encoder, old = Encoder.of(columns), dict(zip(data.encoder.layout, data.rows.x.numpy().T, strict=True))
    served, x = (
        torch.from_numpy(
            np.column_stack([scores[each][side] if each in scores else old[each] for each in encoder.layout])
        )
        for side in (0, 1)
    )
    return replace(data, encoder=encoder, rows=replace(data.rows, x=x), served=served)


def _targets(labels: Array, are_classes: bool) -> Array:
    """A number on its last scale, or the directions in which the classes' indicators vary most."""
    if not are_classes:
        return labels[:, -1:].clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    centred = labels - labels.mean(0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, :0:-1][:, :_MOST_SCORES]


@dataclass(frozen=True)
class _Sample:
    targets: Array
    weights: Array
    folds: Array

    def ridges(self, vectors: Any) -> tuple[Projection, list[Projection]]:
        """That of all rows, and one without each fold. They have only the scores that beat chance."""
        if not vectors.nnz or not self.targets.size or len(self.folds) < 2 * _FOLDS:
            return Projection(), [Projection()] * _FOLDS

        models, left_out = [], np.zeros_like(self.targets)
        for fold in range(_FOLDS + 1):  # the last leaves none out
            others = self.folds != fold
            models.append(Ridge(_RIDGE, tol=1e-3).fit(vectors[others], self.targets[others], self.weights[others]))
            if not others.all():
                left_out[~others] = models[-1].predict(vectors[~others]).reshape(-1, left_out.shape[1])
        centres, spreads = left_out.mean(0), left_out.std(0) + 1e-100
        overlaps = ((left_out - centres) / spreads * (self.targets - self.targets.mean(0))).mean(0)
        kept = overlaps > _SURE * self.targets.std(0) / len(left_out) ** 0.5 + 1e-9

        def projection(model: Ridge) -> Projection:
            weights = model.coef_.reshape(len(kept), -1)[kept].T / spreads[kept]
            offsets = ((centres - model.intercept_) / spreads)[kept]
            return Projection(
                np.arange(len(weights), dtype=np.int32), weights.astype(np.float16), tuple(offsets.tolist())
            )

        return projection(models[-1]), list(map(projection, models[:-1]))
