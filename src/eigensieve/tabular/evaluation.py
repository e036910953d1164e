"""How a fitted estimator does on labelled rows that it has not seen."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.labelled import Encoded
from eigensieve.posterior.intervals import Estimate
from eigensieve.reading.cells import as_numbers
from eigensieve.report.checks import Scored
from eigensieve.report.report import Report
from eigensieve.tabular.base import predictor_of
from eigensieve.tabular.baseline import read_baseline
from eigensieve.tabular.estimators import Estimator, SieveClassifier, with_bounds
from eigensieve.tabular.importance import SWAPS_IN_ALL, importances
from eigensieve.tabular.inputs import Examples, as_examples, used_columns, with_baseline
from eigensieve.tabular.labels import ClassLabels
from eigensieve.tabular.predictor import Predictor
from eigensieve.tabular.profiles import column_name
from eigensieve.tabular.scoring import Scorer


@dataclass(frozen=True)
class Evaluation:
    loss: float  # in the unit of `report_.expected_loss`
    rows: int
    unlabelled_rows: int
    accuracy: float | None = None
    unknown_class_rows: int | None = None
    interval_coverage: float | None = None  # of the 90% prediction intervals


def evaluate(
    model: Estimator, X: pd.DataFrame, y: pd.Series, baseline: pd.Series | None, threshold: float | None
) -> tuple[Evaluation, Report]:
    """Also the model's report, with its loss, metrics, baseline and importances as they were measured here."""
    predictor, given = predictor_of(model), with_baseline(as_examples(X, y, "The table"), baseline)
    labels, notices = predictor.labels, list[str]()
    if not (labelled := labels.present(given)).any():
        raise InputError(f"Every label of {given.where} is missing. Use predict for rows without labels.")
    counts, examples = (int(labelled.sum()), int((~labelled).sum())), given.take(labelled)
    scorer, theirs = Scorer(labels, threshold=threshold), read_baseline(examples, labels, notices)

    if isinstance(model, SieveClassifier):
        rows = Scored(model.predict_proba(X)[labelled], labels.encode(examples))
        unknown, metrics = ~rows.targets.any(axis=1), scorer.metrics(rows)
        loss = (rows.losses + unknown).mean()  # the model gives such a class no probability, which costs 1
        result = Evaluation(float(loss), *counts, metrics["accuracy"].value, int(unknown.sum()))
    else:
        predicted, low, high = with_bounds(model, X)[labelled].T
        values = as_numbers(examples.labels, examples.where)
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
        importances=_importances(predictor, examples, type(model).__name__),
        notices=tuple(notices),
    )


def _importances(predictor: Predictor[Any], examples: Examples, estimator: str) -> dict[str, Estimate]:
    examples = examples.take(np.random.default_rng(0).permutation(len(examples)) < SWAPS_IN_ALL)
    table = used_columns(examples.table, predictor.schema, examples.where, estimator)
    x, targets = predictor.encoding.encode(table, examples.where), predictor.labels.encode(examples)
    rows, labels = Encoded(torch.from_numpy(x), torch.from_numpy(targets)), predictor.labels

    def predict(x: Tensor, _: Tensor) -> Tensor:
        outputs = predictor.network.outputs(x)
        return outputs.softmax(1) if isinstance(labels, ClassLabels) else labels.scales.mean(outputs)[:, None]

    found = importances(rows, predictor.encoding.sources, lambda _: predict, labels.unit)
    return {column_name(table.columns[position]): estimate for position, estimate in found.items()}
