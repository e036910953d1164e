"""From the user's tables to tensors: which rows and columns count, and how they are encoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from eigensieve.encoding.baseline import Baseline, read_baseline
from eigensieve.encoding.dataset import Dataset
from eigensieve.encoding.encoder import Encoder
from eigensieve.encoding.labels import MOST_CLASSES, ClassLabels, Labels, NumberLabels
from eigensieve.encoding.profiles import Profile
from eigensieve.encoding.scales import TargetScale
from eigensieve.encoding.schema import Schema, learn_formats, learn_schema
from eigensieve.encoding.site_and_time import SiteAndTime
from eigensieve.errors import InputError
from eigensieve.labelled import Encoded
from eigensieve.parallel.group import alone, gathered, processes, together
from eigensieve.parallel.shares import Shard, own_share, pooled
from eigensieve.phrases import count, row_list
from eigensieve.reading.cells import as_codes, holds
from eigensieve.reading.frames import notices_of, origin_of, read_frame
from eigensieve.reading.hints import ColumnFormat
from eigensieve.source.overlap import are_among, merged, originals

MOST_TRUSTED_ROWS = 10_000
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class TrustedData:
    dataset: Dataset  # without copies and unlabelled rows
    rows: Encoded  # the same
    encoder: Encoder  # with room for what they add, like the labels
    labels: Labels
    baseline: Baseline | None
    places: NDArray[np.intp]  # for each row that was given, its place among those; -1 if it had no label
    notices: Sequence[str]

    @cached_property
    def has_hidden_groups(self) -> bool:
        """Whether the rows have groups that no column shows, as one of sites or dates would."""
        if (groups := self.dataset.groups) is None:
            return False
        for _, cells in self.dataset.table.items():
            if holds(cells) == "dates":  # each group is a stretch of time
                ordered = groups[cells.argsort(kind="stable").to_numpy()]
                if (ordered[1:] != ordered[:-1]).sum() < len(set(groups)):
                    return False
            elif cells.nunique() == len(set(groups)) == len(set(zip(as_codes(cells)[0], groups, strict=True))):
                return False
        return True


@dataclass(frozen=True)
class TrainingData:
    sample: Dataset  # all the rows, unless they are spread over processes
    rows: Encoded  # this process's share
    table: pd.DataFrame  # the same, with each row's place in what the user passed
    originals: NDArray[np.intp]  # for each row that was passed, the place there of its first copy; -1 if left out
    schema: Schema
    encoder: Encoder
    labels: Labels
    label: Profile
    notices: Sequence[str]
    served: Tensor | None = None  # the encoder's own matrix, where that of `rows` has scores from other folds

    def without(self, trusted: Dataset) -> Self:
        """A row that is in both tables counts as a trusted row alone, so that it can be predicted without its label."""
        with together():
            copies = are_among(self.rows, encoded(trusted, self.encoder, self.labels))
        shared, rows = np.sum(gathered([copies.sum(), len(copies)]), axis=0)
        if not shared:
            return self
        if rows - shared < 2:
            raise InputError(
                f"{shared:,} of the {rows:,} training rows are trusted rows too, which leaves too few to train on. "
                "If these rows are all you have, pass them as the training rows alone."
            )
        notice = f"{shared:,} of the training rows are trusted rows too, and count only as those."
        kept = self.rows.take(torch.from_numpy(~copies))
        return replace(self, rows=kept, table=self.table[~copies], notices=[*self.notices, notice])


def prepare_training(
    train: Dataset | None,
    trusted_names: Sequence[str] | None,
    label_type: type[Labels],
    scale: TargetScale,
    named: SiteAndTime,
) -> TrainingData:
    """`train` is this process's share. The encoding comes out the same in every process."""
    if (own := own_share(train)) is None:
        raise InputError("X has no rows in any process. Give at least 2 labelled rows.")
    passed = int(own.table.index.max()) + 1 if len(own) else 0
    notices = [notice for each in gathered(notices_of(own.table)) for notice in each]
    with together():
        own, target_format = _read_labels(own, label_type)
    own = _rows_that_count(own, "training", label_type, notices, gathered)
    if len(sample := _sample_of_all(own)) < 2:
        raise InputError(
            f"{own.where} has {len(sample)} sample(s) with a label to train on. Give at least 2 labelled rows."
        )
    target = None if own.labels.name is None else str(own.labels.name)
    schema = learn_schema(
        sample.table, sample.where, trusted_names, notices, named.positions(sample.table, sample.where)
    )
    schema = replace(schema, target=target, target_format=target_format)

    def narrowed(dataset: Dataset) -> Dataset:
        return replace(dataset, table=schema.read(dataset.table, dataset.where, "The fit"))

    with together():
        sample = narrowed(sample)
        own = sample if processes() == 1 else narrowed(own)
    given = named.columns(sample.table, sample.where, notices)
    encoder, labels = (
        Encoder.learn(sample.table, sample.where, notices, given),
        label_type.learn(sample, notices, scale),
    )
    if own.weights is not None:
        own = replace(own, weights=own.weights / max(gathered(own.weights.max(initial=0))))
    with together():
        rows, first = merged(encoded(own, encoder, labels))
    if copies := sum(gathered(len(own) - len(rows))):
        notices.append(f"Merged {count(copies, 'training row')} with an equal or nearly equal one, adding the weights.")
    label, table = labels.profile(target or "the label", sample), own.take(first == np.arange(len(first))).table
    copied = np.full(passed, -1)
    copied[own.table.index] = own.table.index[first]
    return TrainingData(sample, rows, table, copied, schema, encoder, labels, label, notices)


@together()
@alone()
def prepare_trusted(
    trusted: Dataset, schema: Schema, encoder: Encoder, labels: Labels, label: Profile, estimator: str
) -> TrustedData:
    """The rows are read as the training rows were, with room for what they add. `label` is of the training rows."""
    notices: list[str] = []
    places = np.full(len(trusted), -1)
    if isinstance(labels, NumberLabels) and schema.target_format is not None:
        trusted = _with_numbers_read(trusted, schema.target_format)
    trusted = _trusted_that_count(trusted, type(labels), notices)
    trusted = replace(trusted, table=schema.read(trusted.table, trusted.where, estimator))

    # Copies go first, or they would pass for values that many rows share.
    first = originals(
        encoded(trusted, encoder.extended(trusted.table, trusted.where, []), labels.extended(trusted, label, []))
    )
    places[trusted.table.index] = np.unique(first, return_inverse=True)[1]
    if len(copies := trusted.table.index[first != np.arange(len(first))] + 1):
        notices.append(f"Left out trusted {row_list(copies.tolist())}, for repeating an earlier trusted row.")
        trusted = _in_several_groups(trusted.take(first == np.arange(len(first))))

    encoder, labels = encoder.extended(trusted.table, trusted.where, notices), labels.extended(trusted, label, notices)
    baseline = read_baseline(trusted, labels, notices)
    return TrustedData(trusted, encoded(trusted, encoder, labels), encoder, labels, baseline, places, notices)


def labelled_rows(trusted: Dataset, label_type: type[Labels]) -> tuple[Dataset, ColumnFormat | None]:
    """For a model that has no training labels: the trusted rows that have a label, and its format."""
    trusted, target_format = _read_labels(trusted, label_type)
    return _trusted_that_count(trusted, label_type, []), target_format


def _read_labels(train: Dataset, label_type: type[Labels]) -> tuple[Dataset, ColumnFormat | None]:
    """Classes stay as they are, so that they come back as they went in."""
    origin = origin_of(train.labels)
    if label_type is ClassLabels or not len(train) or holds(train.labels) != "numbers":
        return train, origin.formats.get(train.labels.name)
    (target_format,) = learn_formats(train.labels.to_frame(), train.where, origin, [])
    return _with_numbers_read(train, target_format), target_format


def _with_numbers_read(dataset: Dataset, target_format: ColumnFormat) -> Dataset:
    labels = read_frame(dataset.labels.to_frame(), dataset.where, origin_of(dataset.labels).hints, [target_format])[0]
    return replace(dataset, labels=labels.iloc[:, 0].rename(dataset.labels.name))


def _sample_of_all(own: Dataset) -> Dataset:
    """Rows to agree on an encoding from: a sample of all processes' rows, with every class in it."""
    if processes() == 1:
        return own
    chosen = np.zeros(len(own), dtype=bool)
    chosen[Shard.of(len(own)).draw(_SAMPLE_ROWS, torch.Generator().manual_seed(0)).numpy()] = True
    chosen[np.flatnonzero(~own.labels.duplicated())[: 2 * MOST_CLASSES]] = True
    return pooled(own.take(chosen))


def _rows_that_count(
    dataset: Dataset,
    kind: str,
    label_type: type[Labels],
    notices: list[str],
    of_all_shares: Callable[[list[int]], list[list[int]]],
) -> Dataset:
    with together():
        labelled = label_type.present(dataset) if len(dataset) else np.zeros(0, dtype=bool)
    counted = labelled if dataset.weights is None else labelled & (dataset.weights > 0)
    rows, with_label, with_weight = np.sum(of_all_shares([len(dataset), labelled.sum(), counted.sum()]), axis=0)
    if not with_label:
        raise InputError(
            f"Every label of {dataset.where} is missing (NaN). Fill them in, or name the column that holds them."
        )
    for left_out, lack in ((rows - with_label, "no label"), (with_label - with_weight, "a weight of 0")):
        if left_out:
            notices.append(f"{left_out:,} of the {kind} rows had {lack} and were left out.")
    return dataset.take(counted)


def _trusted_that_count(trusted: Dataset, label_type: type[Labels], notices: list[str]) -> Dataset:
    notices += notices_of(trusted.table)
    trusted = _rows_that_count(trusted, "trusted", label_type, notices, lambda counts: [counts])
    if len(trusted) > MOST_TRUSTED_ROWS:
        raise InputError(
            f"There are {len(trusted):,} trusted rows, and the limit is {MOST_TRUSTED_ROWS:,}. Add the rest to "
            "the training rows, or train on the trusted rows alone."
        )
    return _in_several_groups(trusted)


def _in_several_groups(trusted: Dataset) -> Dataset:
    if trusted.groups is not None and len(np.unique(trusted.groups)) < 2:
        raise InputError(
            "The labelled trusted rows are all in one group, so leaving it out would leave nothing to learn from. "
            "Give at least 2 groups, or none."
        )
    return trusted


def encoded(dataset: Dataset, encoder: Encoder, labels: Labels) -> Encoded:
    x, targets = encoder.encode(dataset.table, dataset.where), labels.encode(dataset)
    weights = None if dataset.weights is None else torch.from_numpy(dataset.weights)
    groups = None if dataset.groups is None else torch.from_numpy(np.unique(dataset.groups, return_inverse=True)[1])
    return Encoded(torch.from_numpy(x), torch.from_numpy(targets), weights, groups)
