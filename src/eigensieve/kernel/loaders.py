"""How a DataLoader is read: its rows are those that it yields, each once."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler


def read_batches(data: Iterable[Any]) -> tuple[list[Any], slice]:
    """With the rows among them that count. No global random state is used up."""
    if not isinstance(data, DataLoader):
        return list(data), slice(None)
    with torch.random.fork_rng(devices=[]):
        return list(_unshuffled(data)), slice(_without_padding(data))


def _unshuffled(loader: DataLoader[Any]) -> DataLoader[Any]:
    """In its data set's order, which means something to the caller. Any subclass keeps its own way to iterate."""
    sampler = loader.sampler
    shuffles = type(sampler) is RandomSampler and not sampler.replacement
    if loader.batch_size is None or not shuffles:
        return loader
    assert isinstance(sampler, RandomSampler)
    if sampler.num_samples != len(sampler.data_source):
        return loader
    # Shuffling drops other rows in each pass, so none is left out here.
    in_order, twin = SequentialSampler(sampler.data_source), copy.copy(loader)
    batches = BatchSampler(in_order, loader.batch_size, drop_last=False)
    vars(twin).update(sampler=in_order, batch_sampler=batches, drop_last=False, generator=None)
    vars(twin).update(persistent_workers=False, _iterator=None)
    return twin


def _without_padding(loader: DataLoader[Any]) -> int | None:
    """A DistributedSampler repeats its first rows at the end, to give every process as many."""
    sampler = loader.batch_sampler.sampler if type(loader.batch_sampler) is BatchSampler else loader.sampler
    if not isinstance(sampler, DistributedSampler) or type(sampler).__iter__ is not DistributedSampler.__iter__:
        return None
    rows: Any = sampler.dataset
    return len(range(sampler.rank, len(rows), sampler.num_replicas))
