"""Which rows are copies of one another, and so must count as one row in an estimate of error."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]

_BY_CHANCE = 2e-3  # rows whose agreement is likelier than this are not copies
_NEAR_BY_CHANCE = 1e-4  # the same for nearness, which every row is tried for
_NEAR = 0.1  # of a column's interquartile range
_MOST_VERSIONS = 8  # different roundings of one row
_MANY_VALUES = 5  # a column with fewer is not one that was rounded
_DIRECTIONS, _SAMPLE = 8, 1000


def copy_codes(x: ArrayLike, y: ArrayLike) -> Codes:
    """One code for each row, counting from 0 in order of first appearance. Rows with one code are copies.

    Copies have the same cells and labels, exactly or but for rounding, and agree in more than chance explains. So
    rows that agree in a few categories stay apart. A missing or infinite cell counts as 0.

    Args:
        x: (rows, columns) numbers, on any scale.
        y: (rows,) or (rows, outputs) labels.
    """
    table = np.column_stack([np.asarray(x), np.asarray(y)]).astype(np.float64, order="C", copy=False)
    if len(table) < 2:
        return np.arange(len(table))
    table[~np.isfinite(table) | (table == 0)] = 0.0  # -0.0 has other bytes
    _, first, codes = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    kept, merged = np.unique(_originals(table[first]), return_inverse=True)
    codes = merged[codes]
    is_copy = _beyond_chance(table, first[kept], np.bincount(codes))[codes]
    apart = np.where(is_copy, codes, len(kept) + np.arange(len(codes)))
    _, first, codes = np.unique(apart, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def _originals(rows: Floats) -> Codes:
    """For each of these distinct rows, the first of those that are far nearer to it than all the others are.

    Among points scattered in d dimensions, a neighbour is r times as far as the next one with probability r^d.
    """
    originals, rng = np.arange(len(rows)), np.random.default_rng(0)
    if len(rows) < 3:
        return originals
    sample = rng.choice(len(rows), min(len(rows), _SAMPLE), replace=False)
    values = [np.unique(column) for column in rows[sample].T]
    if not (dimensions := sum(len(each) >= _MANY_VALUES for each in values)):
        return originals
    ratio = _NEAR_BY_CHANCE ** (1 / min(dimensions, 3))  # no more, as columns may be functions of each other
    low, high = np.array([each[[len(each) // 4, 3 * len(each) // 4]] for each in values]).T
    with np.errstate(over="ignore"):
        scaled = ((rows - low) / np.where(high > low, high - low, 1.0)).clip(-1e100, 1e100)
    # A tree is quick only in a few dimensions, and random directions roughly keep the distances.
    points = scaled @ rng.normal(size=(len(values), _DIRECTIONS)) if len(values) > _DIRECTIONS else scaled
    tree, count = KDTree(points, balanced_tree=False), min(_MOST_VERSIONS + 1, len(rows))
    reach = ratio * np.quantile(tree.query(points[sample], count)[0][:, -1], 0.9)
    close = tree.indices[np.isfinite(tree.query(points[tree.indices], [2], distance_upper_bound=reach)[0][:, 0])]
    distances, neighbours = tree.query(points[close], count)
    is_last = distances[:, :-1] <= ratio * distances[:, 1:]
    is_version = np.logical_or.accumulate(is_last[:, ::-1], axis=1)[:, ::-1]
    found = np.where(is_version, neighbours[:, :-1], close[:, None]).min(1)
    is_near = (np.abs(scaled[close] - scaled[found]) <= _NEAR).all(1)
    originals[close[is_near]] = found[is_near]
    return originals


def _beyond_chance(table: Floats, rows: Codes, sizes: Codes) -> NDArray[np.bool_]:
    """Whether each set of like rows, given by one of its rows and its size, agrees in more than chance explains.

    The columns are read in turn. Those that it takes to tell a set from all the other rows prove nothing, because
    some rows had to agree that far. Each further column agrees by chance as often as its value occurs.
    """
    chances, cells, is_alone = np.ones(len(rows)), np.zeros(len(rows), np.intp), np.zeros(len(rows), bool)
    for index, column in enumerate(table.T):
        if (chances[sizes > 1] < _BY_CHANCE).all():
            break
        values, codes = np.unique(column[rows], return_inverse=True)
        shares = np.bincount(codes, sizes) / len(table)
        if index == table.shape[1] - 1 and len(values) > 1:
            # A label that lies on no grid could have taken many more values than it did.
            gaps = np.diff(values / 2)
            shares *= gaps.min() / np.median(gaps)
        shares[values == 0] = shares[values == 0].clip(min=0.5)  # empty cells come together
        chances[is_alone] *= shares[codes[is_alone]]
        _, split, counts = np.unique((cells * len(values) + codes)[~is_alone], return_inverse=True, return_counts=True)
        cells[~is_alone] = split
        is_alone[~is_alone] = counts[split] == 1
    return (sizes > 1) & (chances < _BY_CHANCE)
