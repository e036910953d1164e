"""From the user's tables to tensors: which rows and columns count, and how they are encoded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np
import torch
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.labelled import Encoded
from eigensieve.parallel.group import gathered, processes, together
from eigensieve.parallel.shares import Shard, all_shares, own_share, pooled
from eigensieve.reading.cells import holds
from eigensieve.reading.frames import notices_of, origin_of, read_frame
from eigensieve.reading.hints import Reading
from eigensieve.reading.roles import usable_columns
from eigensieve.tabular.encoding import Encoding, learn_encoding
from eigensieve.tabular.inputs import Examples, Schema, column_labels, column_names, learn_readings, used_columns
from eigensieve.tabular.labels import MOST_CLASSES, ClassLabels, NumberLabels
from eigensieve.tabular.network import Architecture
from eigensieve.tabular.predictor import Labels
from eigensieve.tabular.scales import TargetScale

MOST_TRUSTED_ROWS = 10_000
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Prepared(Generic[Labels]):
    schema: Schema
    encoding: Encoding
    labels: Labels
    sets: list[Examples]  # training, sampled if spread over processes, then trusted if there are any
    train: Encoded  # this process's share
    trusted: Encoded | None
    notices: list[str]
    row_numbers: NDArray[np.int64]  # of this process's training rows, from 1

    def architecture(self, width: int) -> Architecture:
        sizes = (self.encoding.width, self.encoding.continuous, self.train.y.shape[1], width)
        classes = isinstance(self.labels, ClassLabels)
        return Architecture.for_table(*sizes, classes=classes, trusted=self.trusted is not None)


def prepare(
    train: Examples | None, trusted: Examples | None, label_type: type[Labels], estimator: str, scale: TargetScale
) -> Prepared[Labels]:
    """The arguments are this process's shares. The encoding comes out the same in every process."""
    own, trusted = own_share(train), all_shares(trusted)
    if own is None:
        raise InputError("X has no rows in any process. Give at least 2 labelled rows.")
    notices = [notice for each in gathered(notices_of(own.table)) for notice in each]
    with together():
        own, trusted, target_reading = _read_labels(own, trusted, label_type)
    own = _rows_that_count(own, "training", label_type, notices, gathered)
    sets: list[Examples] = [_sample_of_all(own)]
    if trusted is not None:
        notices += notices_of(trusted.table)
        sets.append(_rows_that_count(trusted, "trusted", label_type, notices, lambda counts: [counts]))
    _check_sizes(*sets)

    schema = _learn_schema(sets[0], None if trusted is None else column_names(trusted.table), notices)
    schema = replace(schema, target_reading=target_reading)

    def narrowed(examples: Examples) -> Examples:
        return replace(examples, table=used_columns(examples.table, schema, examples.where, estimator))

    with together():
        sets = [narrowed(each) for each in sets]
        own = sets[0] if processes() == 1 else narrowed(own)
    encoding, encoding_notices = learn_encoding([(each.where, each.table) for each in sets])
    notices += encoding_notices
    labels = label_type.learn(sets, notices, scale)
    if own.weights is not None:
        own = replace(own, weights=own.weights / max(gathered(own.weights.max(initial=0))))
    with together():
        encoded = [_encode(each, encoding, labels) for each in (own, *sets[1:])]
    return Prepared(
        schema,
        encoding,
        labels,
        sets,
        encoded[0],
        None if trusted is None else encoded[1],
        notices,
        own.table.index.to_numpy() + 1,
    )


def _read_labels(
    train: Examples, trusted: Examples | None, label_type: type[NumberLabels | ClassLabels]
) -> tuple[Examples, Examples | None, Reading | None]:
    """Numbers are read in one way in both. Classes stay as they are, so that they come back as they went in."""
    origin = origin_of(train.labels)
    if label_type is ClassLabels or not len(train) or holds(train.labels) != "numbers":
        return train, trusted, origin.readings.get(train.labels.name)
    readings = learn_readings(train.labels.to_frame(), train.where, origin, [])

    def read(examples: Examples) -> Examples:
        labels = read_frame(examples.labels.to_frame(), examples.where, origin_of(examples.labels).hints, readings)[0]
        return replace(examples, labels=labels.iloc[:, 0].rename(examples.labels.name))

    return read(train), trusted and read(trusted), readings[0]


def _sample_of_all(own: Examples) -> Examples:
    """Rows to agree on an encoding from: a sample of all processes' rows, with every class in it."""
    if processes() == 1:
        return own
    chosen = np.zeros(len(own), dtype=bool)
    chosen[Shard.of(len(own)).draw(_SAMPLE_ROWS, torch.Generator().manual_seed(0)).numpy()] = True
    chosen[np.flatnonzero(~own.labels.duplicated())[: 2 * MOST_CLASSES]] = True
    return pooled(own.take(chosen))


def _rows_that_count(
    examples: Examples,
    kind: str,
    label_type: type[NumberLabels | ClassLabels],
    notices: list[str],
    of_all_shares: Callable[[list[int]], list[list[int]]],
) -> Examples:
    with together():
        labelled = label_type.present(examples) if len(examples) else np.zeros(0, dtype=bool)
    counted = labelled if examples.weights is None else labelled & (examples.weights > 0)
    rows, with_label, with_weight = np.sum(of_all_shares([len(examples), labelled.sum(), counted.sum()]), axis=0)
    if not with_label:
        raise InputError(
            f"Every label of {examples.where} is missing (NaN). Check that the right column holds the labels."
        )
    for left_out, lack in ((rows - with_label, "no label"), (with_label - with_weight, "a weight of 0")):
        if left_out:
            notices.append(f"{left_out:,} of the {kind} rows had {lack} and were left out.")
    return examples.take(counted)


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
    origin = origin_of(train.table)
    readings = learn_readings(table.iloc[:, list(used)], train.where, origin, notices)
    schema = Schema(table.shape[1], column_names(table), used, target, origin.columns, column_labels(table), readings)
    return replace(schema, separator=origin.separator, text_encoding=origin.hints.encoding)


def _encode(examples: Examples, encoding: Encoding, labels: NumberLabels | ClassLabels) -> Encoded:
    x, targets = encoding.encode(examples.table, examples.where), labels.encode(examples)
    weights = None if examples.weights is None else torch.from_numpy(examples.weights)
    groups = None if examples.groups is None else torch.from_numpy(np.unique(examples.groups, return_inverse=True)[1])
    return Encoded(torch.from_numpy(x), torch.from_numpy(targets), weights, groups)
