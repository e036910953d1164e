"""How a fitted estimator does on labelled rows that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from eigensieve.encoding.baseline import read_baseline
from eigensieve.encoding.dataset import Dataset, as_dataset, with_baseline
from eigensieve.errors import InputError
from eigensieve.estimators.base import Classifier, TableEstimator, predictor_of
from eigensieve.labelled import Encoded
from eigensieve.reading.cells import as_numbers
from eigensieve.report.checks import Scored
from eigensieve.report.importance import SWAPS_IN_ALL, importances
from eigensieve.report.report import Report
from eigensieve.report.scoring import Scorer
from eigensieve.serving.predictor import Predictor
from eigensieve.stats.intervals import Estimate


@dataclass(frozen=True)
class Evaluation:
    loss: float  # in the unit of `report_.expected_loss`
    rows: int
    unlabelled_rows: int
    accuracy: float | None = None
    unknown_class_rows: int | None = None
    interval_coverage: float | None = None  # of the 90% prediction intervals


def evaluate(
    model: TableEstimator, X: pd.DataFrame, y: pd.Series, baseline: pd.Series | None, threshold: float | None
) -> tuple[Evaluation, Report]:
    """Also the model's report, with its loss, metrics, baseline and importances as they were measured here."""
    predictor, given = predictor_of(model), with_baseline(as_dataset(X, y, "The table"), baseline)
    labels, notices = predictor.labels, list[str]()
    if not (labelled := labels.present(given)).any():
        raise InputError(f"Every label of {given.where} is missing. Use predict for rows without labels.")
    counts, dataset = (int(labelled.sum()), int((~labelled).sum())), given.take(labelled)
    scorer, theirs = Scorer(labels, threshold=threshold), read_baseline(dataset, labels, notices)

    if isinstance(model, Classifier):
        rows = Scored(model.predict_proba(X)[labelled], labels.encode(dataset))
        unknown, metrics = ~rows.targets.any(axis=1), scorer.metrics(rows)
        loss = (rows.losses + unknown).mean()  # the model gives such a class no probability, which costs 1
        result = Evaluation(float(loss), *counts, metrics["accuracy"].value, int(unknown.sum()))
    else:
        predicted, low, high = predictor.with_bounds(predictor.matrix(X))[labelled].T
        values = as_numbers(dataset.labels, dataset.where)
        rows, coverage = Scored(predicted[:, None], values[:, None]), ((low <= values) & (values <= high)).mean()
        result, metrics = (
            Evaluation(float(rows.losses.mean()), *counts, interval_coverage=float(coverage)),
            scorer.metrics(rows),
        )

    alternative, their_metrics = (None, {}) if theirs is None else scorer.beside(theirs, rows)
    return result, replace(
        model.report_,
        expected_loss=scorer.loss(rows),
        scored_rows=result.rows,
        metrics=metrics,
        alternatives={} if alternative is None else {"baseline": alternative},
        baseline_metrics=their_metrics,
        positive_class=getattr(labels, "positive_name", None),
        importances=_importances(predictor, dataset, type(model).__name__),
        notices=tuple(notices),
    )


def _importances(predictor: Predictor, dataset: Dataset, estimator: str) -> dict[str, Estimate]:
    dataset = dataset.take(np.random.default_rng(0).permutation(len(dataset)) < SWAPS_IN_ALL)
    table = predictor.schema.read(dataset.table, dataset.where, estimator)
    x, targets = predictor.encoder.encode(table, dataset.where), predictor.labels.encode(dataset)
    rows = Encoded(torch.from_numpy(x), torch.from_numpy(targets))
    return importances(rows, predictor, list(table.columns), lambda _: lambda x, _: predictor.expected(x.numpy()))
