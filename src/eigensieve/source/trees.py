"""Boosted trees, which find the sharp thresholds that a network smooths over.

scikit-learn has no public way to read the trees that it grew, so this file alone reads private attributes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sklearn
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.labelled import Encoded
from eigensieve.serving.features import Array
from eigensieve.serving.forest import MOST_LEAVES, Forest

MOST_TREES, _BINS = 200, 127
_BOOSTING = {
    "learning_rate": 0.08,
    "max_leaf_nodes": MOST_LEAVES,
    "max_depth": 6,
    "min_samples_leaf": 5,
    "l2_regularization": 3.0,
    "max_features": 0.4,
    "max_bins": _BINS,
}
_FEWEST_ROWS, _MOST_INPUTS_TIMES_OUTPUTS = 100, 1000  # past the second they cost more than the network, and add little
_CHECKED_ROWS, _ROWS_FOR_THREADS = 50, 50_000


class Grown(NamedTuple):
    forest: Forest  # on all the rows
    held_out: Array  # the (rows, outputs) of a forest that lacks them


def grow_forest(train: Encoded, held_out: Encoded, numbers: bool, most: int, seed: int) -> Grown | None:
    """The held-out rows say when boosting stops, and then count too. None where trees cannot help."""
    train, held_out = train.to("cpu"), held_out.to("cpu")
    outputs = train.y.shape[1]
    if len(train) < _FEWEST_ROWS or train.x.shape[1] * outputs > _MOST_INPUTS_TIMES_OUTPUTS:
        return None
    if not numbers and not (outputs > 1 and train.y.any(0).all()):
        return None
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
        first = kind(**_BOOSTING, max_iter=most, early_stopping=True, random_state=seed)
        first.fit(*arrays(train, output), X_val=x, y_val=y, sample_weight_val=weights)
        second = kind(**_BOOSTING, max_iter=first.n_iter_, early_stopping=False, random_state=seed)
        return first, second.fit(*arrays(train.followed_by([held_out]), output))

    # On a small table, threads mostly wait for each other. OpenMP's limit holds for this thread alone.
    with threadpool_limits(1 if len(train) < _ROWS_FOR_THREADS else None, "openmp"):
        first, second = zip(*map(boosted, range(outputs if numbers else 1)), strict=True)
    x, bins = held_out.x.numpy(), arrays(held_out, 0)[0]
    return Grown(_exported(second, edges, x, bins), _exported(first, edges, x, bins)(x)["sums"].inputs.astype(float))


def _exported(models: Sequence[Any], edges: Tensor, x: Array, bins: Array) -> Forest:
    """It is checked against scikit-learn's own predictions on some rows, which are given as values and as bins."""
    own = [getattr(model, "decision_function", model.predict)(bins[:_CHECKED_ROWS]) for model in models]
    expected = np.column_stack(own) * ([-0.5, 0.5] if len(getattr(models[0], "classes_", ())) == 2 else 1)
    try:
        forest = _forest(models, edges)
        found = forest(x[:_CHECKED_ROWS])["sums"].inputs
        if np.allclose(found, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max()):
            return forest
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        pass
    raise InputError(
        f"scikit-learn {sklearn.__version__} stores its trees in a way that this eigensieve cannot read. Upgrade "
        "eigensieve, or install an earlier scikit-learn."
    )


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
        return _joined([_trees(models[0], 0, -0.5), _trees(models[0], 0, 0.5)], edges)
    return _joined(
        [_trees(model, each, 1.0) for model in models for each in range(model.n_trees_per_iteration_)], edges
    )


def _trees(model: Any, output: int, factor: float) -> list[np.ndarray]:
    """One output's trees, as scikit-learn's arrays of nodes, with its constant added to the first."""
    trees = [each[output].nodes.copy() for each in model._predictors]
    trees[0]["value"] += model._baseline_prediction[0, output]
    for tree in trees:
        tree["value"] *= factor
    return trees


def _joined(outputs: list[list[np.ndarray]], edges: Tensor) -> Forest:
    nothing = np.zeros(1, outputs[0][0].dtype)
    nothing["is_leaf"], count = 1, max(map(len, outputs))
    trees = [tree for own in outputs for tree in own + [nothing] * (count - len(own))]
    nodes, sizes = np.concatenate(trees), [len(tree) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    onward = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
    bins = nodes["num_threshold"].clip(0, _BINS - 2).astype(int)
    children = np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], onward)
    thresholds, values = edges.numpy()[nodes["feature_idx"], bins], nodes["value"].astype(np.float32)
    return Forest.of_nodes(roots.reshape(len(outputs), count), nodes["feature_idx"], thresholds, children, values)
