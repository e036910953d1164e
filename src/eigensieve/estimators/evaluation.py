"""Measuring a fitted estimator on labelled rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eigensieve.errors import InputError
from eigensieve.estimators.classifier import SieveClassifier
from eigensieve.estimators.inputs import as_examples
from eigensieve.estimators.model_file import Estimator
from eigensieve.tables.cells import as_numbers
from eigensieve.tables.columns import split_target


@dataclass(frozen=True)
class Evaluation:
    loss: float  # in the unit of `report_.expected_loss`
    rows: int
    unlabelled_rows: int
    accuracy: float | None = None
    unknown_class_rows: int | None = None
    interval_coverage: float | None = None  # of the 90% prediction intervals


def evaluate(model: Estimator, table: pd.DataFrame, target: str | None = None) -> Evaluation:
    """`target` names the label column; by default it is the one that the model was fitted to."""
    target = target or model._target
    if target is None:
        raise InputError("The model was fitted to labels without a name. Name the label column with --target.")
    features, column = split_target(table, target)
    examples = as_examples(features, column, "The table")
    labelled = examples.labelled
    counts = int(labelled.sum()), int((~labelled).sum())

    if isinstance(model, SieveClassifier):
        probabilities, truth = model.predict_proba(features)[labelled], model._labels.encode(examples)
        unknown = ~truth.any(axis=1)  # the model gives such a class no probability, which costs 1
        loss = (np.square(probabilities - truth).sum(axis=1) + unknown).mean()
        accuracy = truth[np.arange(len(truth)), probabilities.argmax(axis=1)].mean()
        return Evaluation(float(loss), *counts, accuracy=float(accuracy), unknown_class_rows=int(unknown.sum()))

    low, high = model.predict_interval(features)[labelled].T
    labels = as_numbers(column, examples.where)[labelled]
    loss, coverage = np.square((low + high) / 2 - labels).mean(), ((low <= labels) & (labels <= high)).mean()
    return Evaluation(float(loss), *counts, interval_coverage=float(coverage))
