"""Tables whose rows are spread over processes. Rows that every process passes alike count once."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from eigensieve.errors import InputError
from eigensieve.parallel.group import gathered, processes
from eigensieve.parallel.shares import Shard, distinct_parts, find_share
from eigensieve.tabular.inputs import Examples
from eigensieve.tabular.labels import MOST_CLASSES

_SAMPLE_ROWS = 100_000


def own_examples(given: Examples | None) -> Examples:
    """This process's share. An empty one takes the others' columns."""
    if given is not None and processes() == 1:
        return given
    share, samples = find_share(len(given or ()), lambda rows: given and given.take(rows), _same)
    if (template := _joined(samples)) is None:
        raise InputError("X has no rows in any process. Give at least 2 labelled rows.")
    return template.take(slice(0)) if given is None else given.take(share)


def all_examples(given: Examples | None) -> Examples | None:
    """Every process's rows, in each of them."""
    return _joined(distinct_parts(given, _same))


def sample_of_all(own: Examples) -> Examples:
    """Rows to agree on an encoding from: a sample of all processes' rows, with every class in it."""
    if processes() == 1:
        return own
    chosen = np.zeros(len(own), dtype=bool)
    chosen[Shard.of(len(own)).draw(_SAMPLE_ROWS, torch.Generator().manual_seed(0)).numpy()] = True
    chosen[np.flatnonzero(~own.labels.duplicated())[: 2 * MOST_CLASSES]] = True
    return _joined(gathered(own.take(chosen))) or own


def _same(first: Examples, second: Examples) -> bool:
    return bool(first.table.equals(second.table) and first.labels.equals(second.labels))


def _joined(shares: list[Examples]) -> Examples | None:
    parts = [part for part in shares if part]
    if len(parts) < 2:
        return parts[0] if parts else None
    first = parts[0]
    for part in parts:
        if _layout(part) != _layout(first):
            raise InputError(
                f"{part.where} and {first.where} differ between processes in their columns, weights or groups. "
                "Pass the same columns, in the same order, in every process."
            )
    table = pd.concat([part.table for part in parts], ignore_index=True)
    table.attrs = first.table.attrs
    return replace(
        first,
        table=table,
        labels=pd.concat([part.labels for part in parts], ignore_index=True),
        weights=None if first.weights is None else np.hstack([np.asarray(part.weights) for part in parts]),
        groups=None if first.groups is None else np.hstack([np.asarray(part.groups) for part in parts]),
    )


def _layout(part: Examples) -> object:
    return list(part.table.columns), part.weights is None, part.groups is None
