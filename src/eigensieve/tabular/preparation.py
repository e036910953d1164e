"""From the user's tables to tensors: which rows and columns count, and how they are encoded."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Generic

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
from eigensieve.tabular.baseline import Baseline, read_baseline
from eigensieve.tabular.encoding import Encoding, extended, learn_encoding
from eigensieve.tabular.inputs import Examples, Schema, column_labels, column_names, learn_readings, used_columns
from eigensieve.tabular.kept import Kept
from eigensieve.tabular.labels import MOST_CLASSES, ClassLabels, NumberLabels
from eigensieve.tabular.network import Architecture
from eigensieve.tabular.predictor import Labels
from eigensieve.tabular.scales import TargetScale

MOST_TRUSTED_ROWS = 10_000
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Site(Generic[Labels]):
    """Where the model will run: any trusted rows, and how its rows are read."""

    schema: Schema
    encoding: Encoding
    labels: Labels
    examples: Examples | None
    trusted: Encoded | None  # the same rows
    baseline: Baseline | None
    given_rows: int  # with those that had no label
    notices: list[str]


@dataclass(frozen=True)
class Prepared(Site[Labels]):
    training: Examples  # sampled, if spread over processes
    train: Encoded  # this process's share
    row_numbers: NDArray[np.int64]  # of this process's training rows, from 1

    @property
    def site(self) -> Site[Labels]:
        """Without the training rows."""
        return Site(*(getattr(self, field.name) for field in fields(Site)))

    @property
    def training_notices(self) -> list[str]:
        """Those that still hold under other trusted rows."""
        where: list[str] = [] if self.examples is None else [self.examples.where]
        return [
            notice for notice in self.notices if not any(word in notice for word in ("trusted", "baseline", *where))
        ]

    def architecture(self, width: int) -> Architecture:
        sizes = (self.encoding.width, self.encoding.continuous, self.train.y.shape[1], width)
        return Architecture.for_table(*sizes, classes=isinstance(self.labels, ClassLabels))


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
        sets.append(_trusted_that_count(trusted, label_type, notices))
    if len(sets[0]) < 2:
        raise InputError(
            f"{own.where} has {len(sets[0])} sample(s) with a label to train on. Give at least 2 labelled rows."
        )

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
    examples, rows = (None, None) if trusted is None else (sets[1], encoded[1])
    baseline, given = None if examples is None else read_baseline(examples, labels, notices), len(trusted or ())
    numbers = own.table.index.to_numpy() + 1
    return Prepared(schema, encoding, labels, examples, rows, baseline, given, notices, sets[0], encoded[0], numbers)


def prepare_update(trusted: Examples, schema: Schema, kept: Kept, estimator: str) -> Site[Any]:
    """The rows are read as those of the fit were, with room for what they add."""
    notices: list[str] = []
    given_rows = len(trusted)
    if isinstance(kept.labels, NumberLabels) and schema.target_reading is not None:
        trusted = _with_numbers_read(trusted, schema.target_reading)
    trusted = _trusted_that_count(trusted, type(kept.labels), notices)
    trusted = replace(trusted, table=used_columns(trusted.table, schema, trusted.where, estimator))
    encoding, encoding_notices = extended(kept.encoding, trusted.table, trusted.where)
    notices += encoding_notices
    label = kept.background.label
    labels: NumberLabels | ClassLabels
    if isinstance(kept.labels, ClassLabels):
        labels = kept.labels.extended(trusted, label.counts[1:], notices)
    else:
        labels = kept.labels.extended(trusted, np.array(label.marks or [kept.labels.centre]), notices)
    encoded, baseline = _encode(trusted, encoding, labels), read_baseline(trusted, labels, notices)
    return Site[Any](schema, encoding, labels, trusted, encoded, baseline, given_rows, notices)


def _read_labels(
    train: Examples, trusted: Examples | None, label_type: type[NumberLabels | ClassLabels]
) -> tuple[Examples, Examples | None, Reading | None]:
    """Numbers are read in one way in both. Classes stay as they are, so that they come back as they went in."""
    origin = origin_of(train.labels)
    if label_type is ClassLabels or not len(train) or holds(train.labels) != "numbers":
        return train, trusted, origin.readings.get(train.labels.name)
    (reading,) = learn_readings(train.labels.to_frame(), train.where, origin, [])
    return _with_numbers_read(train, reading), trusted and _with_numbers_read(trusted, reading), reading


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
    if trusted.groups is not None and len(np.unique(trusted.groups)) < 2:
        raise InputError(
            "The labelled trusted rows are all in one group, so leaving it out would leave nothing to learn from. "
            "Give at least 2 groups, or none."
        )
    return trusted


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
