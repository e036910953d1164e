"""From the user's tables to tensors: which rows and columns count, and how they are encoded."""

from dataclasses import dataclass, replace
from typing import Generic

import numpy as np
import torch

from eigensieve.errors import InputError
from eigensieve.estimators.inputs import Examples, column_names, used_columns
from eigensieve.estimators.labels import ClassLabels, NumberLabels
from eigensieve.estimators.predictor import Labels
from eigensieve.tables.encoding import Encoding, learn_encoding
from eigensieve.tables.features import usable_columns
from eigensieve.tables.origin import file_columns_of, notices_of
from eigensieve.tables.schema import Schema
from eigensieve.training.sieve import Labelled

MOST_TRUSTED_ROWS = 10_000


@dataclass(frozen=True)
class Prepared(Generic[Labels]):
    schema: Schema
    encoding: Encoding
    labels: Labels
    sets: list[Examples]  # the rows and columns that count: training, then trusted if there are any
    train: Labelled
    trusted: Labelled | None
    notices: list[str]


def prepare(train: Examples, trusted: Examples | None, label_type: type[Labels], estimator: str) -> Prepared[Labels]:
    given = {"training": train} if trusted is None else {"training": train, "trusted": trusted}
    notices = [notice for each in given.values() for notice in notices_of(each.table)]
    sets = [_rows_that_count(each, kind, label_type, notices) for kind, each in given.items()]
    _check_sizes(*sets)

    schema = _learn_schema(sets[0], None if trusted is None else column_names(trusted.table), notices)
    sets = [replace(each, table=used_columns(each.table, schema, each.where, estimator)) for each in sets]
    encoding, encoding_notices = learn_encoding([(each.where, each.table) for each in sets])
    notices += encoding_notices
    labels = label_type.learn(sets, notices)
    encoded = [_encode(each, encoding, labels) for each in sets]
    return Prepared(schema, encoding, labels, sets, encoded[0], None if trusted is None else encoded[1], notices)


def _rows_that_count(
    examples: Examples, kind: str, label_type: type[NumberLabels | ClassLabels], notices: list[str]
) -> Examples:
    labelled = label_type.present(examples)
    if not labelled.any():
        raise InputError(
            f"Every label of {examples.where} is missing (NaN). Check that the right column holds the labels."
        )
    weighed = np.ones_like(labelled) if examples.weights is None else examples.weights > 0
    for left_out, lack in ((~labelled, "no label"), (labelled & ~weighed, "a weight of 0")):
        if left_out.any():
            notices.append(f"{left_out.sum():,} of the {kind} rows had {lack} and were left out.")
    return examples.take(labelled & weighed)


def _check_sizes(train: Examples, trusted: Examples | None = None) -> None:
    if len(train) < 2:
        raise InputError(
            f"{train.where} has {len(train)} sample(s) with a label to train on. Give at least 2 labelled rows."
        )
    if trusted is None:
        return
    if len(trusted) > MOST_TRUSTED_ROWS:
        raise InputError(
            f"There are {len(trusted):,} trusted rows, and the limit is {MOST_TRUSTED_ROWS:,}. Add the rest to "
            "the training rows, or train on the trusted rows alone."
        )
    if trusted.groups is not None and len(np.unique(trusted.groups)) < 2:
        raise InputError(
            "The labelled trusted rows are all in one group, so leaving it out would leave nothing to learn from. "
            "Give at least 2 groups, or none."
        )


def _learn_schema(train: Examples, trusted_names: tuple[str, ...] | None, notices: list[str]) -> Schema:
    table = train.table.copy(deep=False)
    table.attrs = {}  # pandas would copy them for every column that is looked at
    used, left_out = usable_columns(table, trusted_names)
    notices += left_out
    if not used:
        notices.append("No column is left to learn from, so every row gets the same prediction.")
    target = None if train.labels.name is None else str(train.labels.name)
    return Schema(table.shape[1], column_names(table), used, target, file_columns_of(train.table))


def _encode(examples: Examples, encoding: Encoding, labels: NumberLabels | ClassLabels) -> Labelled:
    x, targets = encoding.encode(examples.table, examples.where), labels.encode(examples)
    weights = None if examples.weights is None else torch.from_numpy(examples.weights)
    groups = None if examples.groups is None else torch.from_numpy(np.unique(examples.groups, return_inverse=True)[1])
    return Labelled(torch.from_numpy(x), torch.from_numpy(targets), weights, groups)
