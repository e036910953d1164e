"""From the user's tables to tensors: which rows and columns count, and how they are encoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self

import numpy as np
import torch
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.labelled import Encoded
from eigensieve.parallel.group import alone, gathered, processes, together
from eigensieve.parallel.shares import Shard, own_share, pooled
from eigensieve.reading.cells import holds
from eigensieve.reading.frames import notices_of, origin_of, read_frame
from eigensieve.reading.hints import Reading
from eigensieve.reading.roles import usable_columns
from eigensieve.report.shifts import Profile
from eigensieve.report.words import row_list
from eigensieve.tabular.baseline import Baseline, read_baseline
from eigensieve.tabular.encoding import Encoding, extended, learn_encoding
from eigensieve.tabular.inputs import Examples, Schema, column_labels, column_names, learn_readings, used_columns
from eigensieve.tabular.labels import MOST_CLASSES, ClassLabels, NumberLabels
from eigensieve.tabular.network import Architecture
from eigensieve.tabular.overlap import are_among, merged, originals
from eigensieve.tabular.predictor import Labels
from eigensieve.tabular.profiles import profile_label
from eigensieve.tabular.scales import TargetScale

MOST_TRUSTED_ROWS = 10_000
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Site(Generic[Labels]):
    """Where the model will run: any trusted rows, and how its rows are read."""

    schema: Schema
    encoding: Encoding
    labels: Labels
    examples: Examples | None = None  # without their copies
    trusted: Encoded | None = None  # the same rows
    baseline: Baseline | None = None
    places: NDArray[np.intp] | None = None  # for each row that was given, its place among those; -1 if it had no label
    notices: Sequence[str] = ()  # about the trusted rows


@dataclass(frozen=True)
class Prepared(Generic[Labels]):
    schema: Schema
    encoding: Encoding
    labels: Labels
    label: Profile
    training: Examples  # sampled, if spread over processes
    train: Encoded  # this process's share
    row_numbers: NDArray[np.int64]  # of those rows, from 1
    notices: Sequence[str]  # about the training rows

    def architecture(self, width: int) -> Architecture:
        sizes = (self.encoding.width, self.encoding.continuous, self.train.y.shape[1], width)
        return Architecture.for_table(*sizes, classes=isinstance(self.labels, ClassLabels))

    def without(self, trusted: Examples) -> Self:
        """A row that is in both tables counts as a trusted row alone, so that it can be predicted without its label."""
        with together():
            copies = are_among(self.train, encoded(trusted, self.encoding, self.labels))
        count, rows = np.sum(gathered([copies.sum(), len(copies)]), axis=0)
        if not count:
            return self
        if rows - count < 2:
            raise InputError(
                f"{count:,} of the {rows:,} training rows are trusted rows too, which leaves too few to train on. "
                "If these rows are all you have, pass them as the training rows alone."
            )
        notice = f"{count:,} of the training rows are trusted rows too, and count only as those."
        train = self.train.take(torch.from_numpy(~copies))
        return replace(self, train=train, row_numbers=self.row_numbers[~copies], notices=[*self.notices, notice])


def prepare(
    train: Examples | None, trusted_names: Sequence[str] | None, label_type: type[Labels], scale: TargetScale
) -> Prepared[Labels]:
    """`train` is this process's share. The encoding comes out the same in every process."""
    if (own := own_share(train)) is None:
        raise InputError("X has no rows in any process. Give at least 2 labelled rows.")
    notices = [notice for each in gathered(notices_of(own.table)) for notice in each]
    with together():
        own, target_reading = _read_labels(own, label_type)
    own = _rows_that_count(own, "training", label_type, notices, gathered)
    if len(sample := _sample_of_all(own)) < 2:
        raise InputError(
            f"{own.where} has {len(sample)} sample(s) with a label to train on. Give at least 2 labelled rows."
        )
    schema = replace(_learn_schema(sample, trusted_names, notices), target_reading=target_reading)

    def narrowed(examples: Examples) -> Examples:
        return replace(examples, table=used_columns(examples.table, schema, examples.where, "The fit"))

    with together():
        sample = narrowed(sample)
        own = sample if processes() == 1 else narrowed(own)
    encoding, encoding_notices = learn_encoding(sample.table, sample.where)
    notices += encoding_notices
    labels = label_type.learn(sample, notices, scale)
    if own.weights is not None:
        own = replace(own, weights=own.weights / max(gathered(own.weights.max(initial=0))))
    with together():
        rows, are_first = merged(encoded(own, encoding, labels))
    if copies := sum(gathered(len(own) - len(rows))):
        notices.append(f"{copies:,} of the training rows copy another, and only add to its weight.")
    label, numbers = profile_label(schema.target or "the label", sample, labels), own.table.index.to_numpy() + 1
    return Prepared(schema, encoding, labels, label, sample, rows, numbers[are_first], notices)


@together()
@alone()
def prepare_update(
    trusted: Examples, schema: Schema, encoding: Encoding, labels: Any, label: Profile, estimator: str
) -> Site[Any]:
    """The rows are read as the training rows were, with room for what they add. `label` is of the training rows."""
    notices: list[str] = []
    places = np.full(len(trusted), -1)
    if isinstance(labels, NumberLabels) and schema.target_reading is not None:
        trusted = _with_numbers_read(trusted, schema.target_reading)
    trusted = _trusted_that_count(trusted, type(labels), notices)
    trusted = replace(trusted, table=used_columns(trusted.table, schema, trusted.where, estimator))
    known = label.counts[1:] if isinstance(labels, ClassLabels) else np.array(label.marks or [labels.centre])

    # Copies go first, or they would pass for values that many rows share.
    first = originals(
        encoded(trusted, extended(encoding, trusted.table, trusted.where)[0], labels.extended(trusted, known, []))
    )
    places[trusted.table.index] = np.unique(first, return_inverse=True)[1]
    if len(copies := trusted.table.index[first != np.arange(len(first))] + 1):
        notices.append(f"Left out trusted {row_list(copies.tolist())}, for repeating an earlier trusted row.")
        trusted = _in_several_groups(trusted.take(first == np.arange(len(first))))

    encoding, encoding_notices = extended(encoding, trusted.table, trusted.where)
    notices += encoding_notices
    labels = labels.extended(trusted, known, notices)
    rows, baseline = encoded(trusted, encoding, labels), read_baseline(trusted, labels, notices)
    return Site[Any](schema, encoding, labels, trusted, rows, baseline, places, notices)


def _read_labels(train: Examples, label_type: type[NumberLabels | ClassLabels]) -> tuple[Examples, Reading | None]:
    """Classes stay as they are, so that they come back as they went in."""
    origin = origin_of(train.labels)
    if label_type is ClassLabels or not len(train) or holds(train.labels) != "numbers":
        return train, origin.readings.get(train.labels.name)
    (reading,) = learn_readings(train.labels.to_frame(), train.where, origin, [])
    return _with_numbers_read(train, reading), reading


def _with_numbers_read(examples: Examples, reading: Reading) -> Examples:
    labels = read_frame(examples.labels.to_frame(), examples.where, origin_of(examples.labels).hints, [reading])[0]
    return replace(examples, labels=labels.iloc[:, 0].rename(examples.labels.name))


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
            f"Every label of {examples.where} is missing (NaN). Fill them in, or name the column that holds them."
        )
    for left_out, lack in ((rows - with_label, "no label"), (with_label - with_weight, "a weight of 0")):
        if left_out:
            notices.append(f"{left_out:,} of the {kind} rows had {lack} and were left out.")
    return examples.take(counted)


def _trusted_that_count(
    trusted: Examples, label_type: type[NumberLabels | ClassLabels], notices: list[str]
) -> Examples:
    notices += notices_of(trusted.table)
    trusted = _rows_that_count(trusted, "trusted", label_type, notices, lambda counts: [counts])
    if len(trusted) > MOST_TRUSTED_ROWS:
        raise InputError(
            f"There are {len(trusted):,} trusted rows, and the limit is {MOST_TRUSTED_ROWS:,}. Add the rest to "
            "the training rows, or train on the trusted rows alone."
        )
    return _in_several_groups(trusted)


def _in_several_groups(trusted: Examples) -> Examples:
    if trusted.groups is not None and len(np.unique(trusted.groups)) < 2:
        raise InputError(
            "The labelled trusted rows are all in one group, so leaving it out would leave nothing to learn from. "
            "Give at least 2 groups, or none."
        )
    return trusted


def _learn_schema(train: Examples, trusted_names: Sequence[str] | None, notices: list[str]) -> Schema:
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


def encoded(examples: Examples, encoding: Encoding, labels: NumberLabels | ClassLabels) -> Encoded:
    x, targets = encoding.encode(examples.table, examples.where), labels.encode(examples)
    weights = None if examples.weights is None else torch.from_numpy(examples.weights)
    groups = None if examples.groups is None else torch.from_numpy(np.unique(examples.groups, return_inverse=True)[1])
    return Encoded(torch.from_numpy(x), torch.from_numpy(targets), weights, groups)
