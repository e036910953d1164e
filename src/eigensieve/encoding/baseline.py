"""The predictions of the model that is in use today, in the form of ours."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eigensieve.encoding.dataset import Dataset
from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.errors import InputError
from eigensieve.reading.cells import Floats, as_codes, as_numbers, holds
from eigensieve.reading.spellings import find_spellings, listed

ROUNDING = 0.02  # of the sum of a row's probabilities


@dataclass(frozen=True)
class Baseline:
    predicted: Floats  # (rows, outputs): in the label's units, or probabilities
    answers_only: bool = False  # whether it names a class, and gives no probability


def read_baseline(dataset: Dataset, labels: Labels, notices: list[str]) -> Baseline | None:
    if (table := dataset.baseline) is None:
        return None
    for _, column in table.items():
        codes, spellings = as_codes(column)
        if "" in spellings:
            _refuse(dataset, codes == spellings.index(""), "is missing", "Give it for every labelled row.")
    if isinstance(labels, ClassLabels):
        return (
            _one_column(dataset, table.iloc[:, 0], labels, notices)
            if table.shape[1] == 1
            else _by_class(dataset, table, labels)
        )
    if table.shape[1] > 1:
        raise InputError(f"baseline has {table.shape[1]} columns. Give one predicted number for each row.")
    return Baseline(as_numbers(table.iloc[:, 0], dataset.where)[:, None])


def _one_column(dataset: Dataset, column: pd.Series, labels: ClassLabels, notices: list[str]) -> Baseline:
    codes, spellings = as_codes(column)
    places = np.array(find_spellings(spellings, labels.names))[codes]
    if (places >= 0).all():
        return Baseline(np.eye(len(labels.classes))[places], answers_only=True)
    remedy = f"Give one of {listed(labels.names)} for each row, or probabilities."
    if len(labels.classes) != 2 or holds(column) != "numbers":
        _refuse(dataset, places < 0, "is not a class", remedy)
    probabilities = as_numbers(column, dataset.where)
    _refuse(
        dataset, (probabilities < 0) | (probabilities > 1), "is neither a class nor a probability from 0 to 1", remedy
    )
    both = np.column_stack([1 - probabilities, probabilities])
    return Baseline(both if class_meant(probabilities, dataset, labels, "The baseline", notices) else both[:, ::-1])


def class_meant(probabilities: Floats, dataset: Dataset, labels: ClassLabels, what: str, notices: list[str]) -> int:
    """Which of two classes one column of probabilities is of: yes rather than no, or else the one that fits better."""
    if labels.are_truths:
        return int(bool(labels.positive))
    second = labels.encode(dataset)[:, 1]
    meant = int((probabilities * second + (1 - probabilities) * (1 - second)).mean() >= 0.5)
    notices.append(f"{what} was taken as the probability of {labels.names[meant]!r}, which fits the labels better.")
    return meant


def _by_class(dataset: Dataset, table: pd.DataFrame, labels: ClassLabels) -> Baseline:
    """Columns that are named after classes go by their names."""
    places = find_spellings([str(name) for name in table.columns], labels.names)
    if isinstance(table.columns, pd.RangeIndex) or min(places) < 0:
        places = list(range(len(labels.classes)))
    if len(places) != table.shape[1]:
        raise InputError(
            f"baseline has {table.shape[1]} columns for {len(places)} classes. Give the probabilities of "
            f"{listed(labels.names)} in that order, or name each column after its class."
        )
    probabilities = np.zeros((len(table), len(labels.classes)))
    probabilities[:, places] = np.column_stack([as_numbers(column, dataset.where) for _, column in table.items()])
    wrong = (probabilities < 0).any(1) | (abs(probabilities.sum(1) - 1) > ROUNDING)
    _refuse(dataset, wrong, "is not probabilities that sum to 1", "Give those, or a class for each row.")
    return Baseline(probabilities / probabilities.sum(1, keepdims=True))


def _refuse(dataset: Dataset, wrong: np.ndarray, problem: str, remedy: str) -> None:
    if wrong.any():
        row = dataset.table.index[wrong.argmax()] + 1
        raise InputError(f"{dataset.where}, row {row}: the baseline {problem} ({wrong.sum()} such). {remedy}")
