"""Boosted trees as plain tensors. They find the sharp thresholds that a network smooths over."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from eigensieve.labelled import Encoded

_DEPTH, _BINS = 6, 127
_SETTINGS = {
    "learning_rate": 0.08,
    "max_leaf_nodes": 12,
    "max_depth": _DEPTH,
    "min_samples_leaf": 5,
    "l2_regularization": 3.0,
    "max_features": 0.4,
    "max_bins": _BINS,
}
_MOST_TREES = 200
_TABLE_FROM_ROWS, _CELLS_AT_ONCE = 1000, 2**17
_FEWEST_ROWS, _MOST_INPUTS_TIMES_OUTPUTS = 100, 1000  # past the second they cost more than the network, and add little


class Forest(nn.Module):
    """A sum of trees for each output. A leaf is its own child, so that every walk has the same length."""

    roots: Tensor  # (outputs, trees)
    columns: Tensor  # (nodes,), like the rest
    thresholds: Tensor
    values: Tensor
    branches: Tensor  # (2 * nodes,): each node's left child, then its right

    def __init__(self, outputs: int, trees: int, nodes: int) -> None:
        super().__init__()
        for name, shape in {"roots": (outputs, trees), "columns": (nodes,), "branches": (2 * nodes,)}.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.int64))
        for name in ("thresholds", "values"):
            self.register_buffer(name, torch.zeros(nodes))

    def forward(self, x: Tensor) -> Tensor:
        if len(x) >= _TABLE_FROM_ROWS and x.device.type == "cpu":
            return self._looked_up(x)
        leaves = self._walked(len(x), lambda nodes: x.gather(1, self.columns.take(nodes)) > self.thresholds.take(nodes))
        return leaves.to(x).unflatten(1, self.roots.shape).sum(2)

    def _walked(self, rows: int, goes_right: Callable[[Tensor], Tensor]) -> Tensor:
        nodes = self.roots.flatten().expand(rows, -1)
        for _ in range(_DEPTH):
            nodes = self.branches.take(2 * nodes + goes_right(nodes))
        return self.values.take(nodes)

    def _looked_up(self, x: Tensor) -> Tensor:
        """All of a tree's questions are asked of all rows at once, and the answers' bits name the leaf in a table."""
        tables = _TABLES.setdefault(self, {})
        if x.dtype not in tables:
            tables[x.dtype] = self._table(x.dtype)
        columns, thresholds, leaves = tables[x.dtype]
        sums = []
        for part in x.split(_CELLS_AT_ONCE // len(leaves) + 1):
            by_column, answers = part.T.contiguous(), part.new_zeros(len(leaves), len(part))
            for bit, (column, threshold) in enumerate(zip(columns, thresholds, strict=True)):
                answers.add_(by_column.index_select(0, column).gt_(threshold[:, None]), alpha=2**bit)
            sums.append(leaves.gather(1, answers.long()).unflatten(0, self.roots.shape).sum(1).T)
        return torch.cat(sums)

    def _table(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """Each question's (questions, trees) column and threshold, and the (trees, answers) leaves."""
        roots, numbers = self.roots.flatten(), torch.arange(len(self.values))
        asks, trees = self.branches[::2] != numbers, torch.bucketize(numbers, roots, right=True) - 1
        before = asks.cumsum(0) - asks.long()
        bits = (before - before[roots][trees]) * asks
        columns = torch.zeros(int(bits.max()) + 1, len(roots), dtype=torch.int64)
        thresholds = torch.zeros(columns.shape, dtype=dtype)
        columns[bits[asks], trees[asks]], thresholds[bits[asks], trees[asks]] = (
            self.columns[asks],
            self.thresholds[asks].to(dtype),
        )
        answers = torch.arange(2 ** len(columns))[:, None]
        leaves = self._walked(len(answers), lambda nodes: answers >> bits.take(nodes) & 1)
        return columns, thresholds, leaves.T.to(dtype).contiguous()


_TABLES: WeakKeyDictionary[Forest, dict[torch.dtype, tuple[Tensor, Tensor, Tensor]]] = WeakKeyDictionary()


class Grown(NamedTuple):
    """On the CPU, so that it can be sent to processes that have other GPUs."""

    forest: Forest  # on all the rows
    held_out: Tensor  # the (rows, outputs) of a forest that lacks them


def grow_forest(train: Encoded, held_out: Encoded, numbers: bool, seed: int) -> Grown | None:
    """The held-out rows say when boosting stops, and then count too. None where trees cannot help."""
    outputs = train.y.shape[1]
    if len(train) < _FEWEST_ROWS or train.x.shape[1] * outputs > _MOST_INPUTS_TIMES_OUTPUTS:
        return None
    if not numbers and not (outputs > 1 and train.y.any(0).all()):
        return None
    # Not at the top, since predicting should not wait for it.
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingRegressor if numbers else HistGradientBoostingClassifier

    edges = _edges(train.x)

    def arrays(rows: Encoded, output: int) -> tuple[np.ndarray, ...]:
        labels, weights = rows.y[:, output] if numbers else rows.y.argmax(1), rows.weights
        # scikit-learn would take longer to find weighted quantiles, for every fit anew, than to grow the trees.
        bins = torch.searchsorted(edges, rows.x.T.contiguous()).T.float()
        parts = (bins, labels, torch.ones(len(rows)) if weights is None else weights)
        return tuple(part.cpu().numpy() for part in parts)

    def boosted(output: int) -> tuple[Any, Any]:
        x, y, weights = arrays(held_out, output)
        first = kind(**_SETTINGS, max_iter=_MOST_TREES, early_stopping=True, random_state=seed)
        first.fit(*arrays(train, output), X_val=x, y_val=y, sample_weight_val=weights)
        second = kind(**_SETTINGS, max_iter=first.n_iter_, early_stopping=False, random_state=seed)
        return first, second.fit(*arrays(train.followed_by([held_out]), output))

    first, second = zip(*map(boosted, range(outputs if numbers else 1)), strict=True)
    return Grown(_forest(second, edges), _forest(first, edges)(held_out.x.cpu()).double())


def _edges(x: Tensor) -> Tensor:
    """For each column, the (columns, bins - 1) largest values of its bins. Few distinct values get a bin each."""
    edges = x.new_full((x.shape[1], _BINS - 1), torch.finfo(x.dtype).max)
    for own, column in zip(edges, x.T.sort().values, strict=True):
        below = (column.diff() > 0).nonzero()[:, 0]
        if len(below) >= _BINS:
            quantiles = (torch.arange(1, _BINS) * len(column) // _BINS).to(below.device)
            below = below[torch.searchsorted(below, quantiles).clamp(max=len(below) - 1)].unique()
        middles = (column[below] + column[below + 1]) / 2
        own[: len(below)] = middles.where(middles < column[below + 1], column[below])
    return edges


def _forest(models: Sequence[Any], edges: Tensor) -> Forest:
    if len(getattr(models[0], "classes_", ())) == 2:  # one logit, which is the difference of ours
        return _as_tensors([_trees(models[0], 0, -0.5), _trees(models[0], 0, 0.5)], edges)
    return _as_tensors(
        [_trees(model, each, 1.0) for model in models for each in range(model.n_trees_per_iteration_)], edges
    )


def _trees(model: Any, output: int, factor: float) -> list[np.ndarray]:
    """One output's trees, as scikit-learn's arrays of nodes, with its constant added to the first."""
    trees = [each[output].nodes.copy() for each in model._predictors]
    trees[0]["value"] += model._baseline_prediction[0, output]
    for tree in trees:
        tree["value"] *= factor
    return trees


def _as_tensors(outputs: list[list[np.ndarray]], edges: Tensor) -> Forest:
    nothing = np.zeros(1, outputs[0][0].dtype)
    nothing["is_leaf"], count = 1, max(map(len, outputs))
    trees = [tree for own in outputs for tree in own + [nothing] * (count - len(own))]
    nodes, sizes = np.concatenate(trees), [len(tree) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    onward = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
    bins = nodes["num_threshold"].clip(0, _BINS - 2).astype(int)
    arrays = {
        "roots": roots.reshape(len(outputs), count),
        "columns": nodes["feature_idx"],
        "branches": np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], onward).flatten(),
        "thresholds": edges.cpu().numpy()[nodes["feature_idx"], bins],
        "values": nodes["value"],
    }
    forest = Forest(len(outputs), count, len(nodes))
    forest.load_state_dict({name: torch.tensor(array.copy()) for name, array in arrays.items()})
    return forest
