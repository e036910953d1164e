"""Measuring a fitted estimator on labelled rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eigensieve.errors import InputError
from eigensieve.reading.cells import as_numbers
from eigensieve.tabular.base import predictor_of
from eigensieve.tabular.estimators import SieveClassifier
from eigensieve.tabular.inputs import as_examples
from eigensieve.tabular.model_file import Estimator


@dataclass(frozen=True)
class Evaluation:
    loss: float  # in the unit of `report_.expected_loss`
    rows: int
    unlabelled_rows: int
    accuracy: float | None = None
    unknown_class_rows: int | None = None
    interval_coverage: float | None = None  # of the 90% prediction intervals


def evaluate(model: Estimator, X: pd.DataFrame, y: pd.Series) -> Evaluation:
    labels, examples = predictor_of(model).labels, as_examples(X, y, "The table")
    labelled = labels.present(examples)
    if not labelled.any():
        raise InputError(f"Every label of {examples.where} is missing. Use predict for rows without labels.")
    counts, examples = (int(labelled.sum()), int((~labelled).sum())), examples.take(labelled)

    if isinstance(model, SieveClassifier):
        probabilities, truth = model.predict_proba(X)[labelled], labels.encode(examples)
        unknown = ~truth.any(axis=1)  # the model gives such a class no probability, which costs 1
        loss = (np.square(probabilities - truth).sum(axis=1) + unknown).mean()
        accuracy = truth[np.arange(len(truth)), probabilities.argmax(axis=1)].mean()
        return Evaluation(float(loss), *counts, accuracy=float(accuracy), unknown_class_rows=int(unknown.sum()))

    low, high = model.predict_interval(X)[labelled].T
    values = as_numbers(examples.labels, examples.where)
    loss, coverage = np.square((low + high) / 2 - values).mean(), ((low <= values) & (values <= high)).mean()
    return Evaluation(float(loss), *counts, interval_coverage=float(coverage))
