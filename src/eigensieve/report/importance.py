"""Which columns matter: how much a row's loss grows when one of its cells is swapped for another row's.

The fit has learned from the very rows that it is scored on, and a column that tells them apart, such as a name, would
seem to matter for that alone. So the labels of both rows are taken out of the fit, before the swap and after it.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from eigensieve.encoding.encoder import NO_COLUMN
from eigensieve.encoding.profiles import column_name
from eigensieve.labelled import Encoded
from eigensieve.report.checks import mean_of
from eigensieve.serving.predictor import Predictor
from eigensieve.stats.intervals import Estimate, Floats, Sample

Predict = Callable[[Tensor, Tensor], Floats]
"""From inputs, and the place of the pair that each comes from, to probabilities or a column of standard means."""

SWAPS_IN_ALL = 4096
_SWAPS_A_COLUMN, _FEWEST_ROWS, _MOST_COLUMNS = 192, 8, 1000
_CHUNK_ROWS = 1024


def importances(
    rows: Encoded, predictor: Predictor, names: Sequence[object], without: Callable[[Tensor], Predict]
) -> dict[str, Estimate]:
    """By the used columns' `names`, largest first. `without` takes the (2, pairs) rows that take and give a cell."""
    sources, unit = predictor.encoder.sources, getattr(predictor.labels, "unit", 1.0)
    columns, generator = sorted(set(sources) - {NO_COLUMN}), torch.Generator().manual_seed(0)
    if len(rows) < 2 or not 0 < len(columns) <= _MOST_COLUMNS:
        return {}
    allowed = max(SWAPS_IN_ALL // len(columns), _FEWEST_ROWS)
    used = torch.randperm(len(rows), generator=generator)[:allowed].to(rows.x.device)
    steps = range(1, max(min(min(allowed, _SWAPS_A_COLUMN) // len(used), len(used) - 1), 1) + 1)
    pairs = torch.cat([torch.stack([used, used.roll(step)]) for step in steps], dim=1)
    predict, owners, places = without(pairs), used.new_tensor(sources), torch.arange(pairs.shape[1]).to(used.device)

    def losses(x: Tensor, pair: Tensor) -> Tensor:
        predicted = rows.y.new_tensor(predict(x, pair))
        return ((predicted - rows.y[pairs[0, pair], : predicted.shape[1]]) * unit).square().sum(1)

    def growth_under(swaps: Tensor) -> Tensor:
        column, pair = swaps.T
        own, other = rows.x[pairs[:, pair]]
        x = other.where(owners == column[:, None], own)
        changed, growth = (x != own).any(1), torch.zeros_like(before[pair])
        if changed.any():
            growth[changed] = losses(x[changed], pair[changed]) - before[pair[changed]]
        return growth

    before = torch.cat([losses(rows.x[pairs[0, some]], some) for some in places.split(_CHUNK_ROWS)])
    swaps = torch.cartesian_prod(used.new_tensor(columns), places).split(_CHUNK_ROWS)
    growth = torch.cat(list(map(growth_under, swaps))).view(len(columns), len(steps), -1)
    # A row sways the mean both by the cells that it takes and by those that it gives.
    given = torch.stack([growth[:, step - 1].roll(-step, dims=1) for step in steps]).mean(0)
    by_row = growth.mean(1) + given - given.mean(1, keepdim=True)
    groups, weights = (None if each is None else each[used].cpu().numpy() for each in (rows.groups, rows.weights))
    sample = Sample(len(used), groups, weights)
    found = {
        column_name(names[column]): mean_of(each, sample)
        for column, each in zip(columns, by_row.cpu().numpy(), strict=True)
    }
    return dict(sorted(found.items(), key=lambda item: -item[1].value))
