"""Boosted trees as plain tensors. They find the sharp thresholds that a network smooths over."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor, nn

from eigensieve.labelled import Encoded

_DEPTH = 6
_SETTINGS = {
    "learning_rate": 0.08,
    "max_leaf_nodes": 12,
    "max_depth": _DEPTH,
    "min_samples_leaf": 5,
    "l2_regularization": 3.0,
    "max_features": 0.4,
    "max_bins": 127,
}
_MOST_TREES = 200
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
        nodes = self.roots.flatten().expand(len(x), -1)
        for _ in range(_DEPTH):
            nodes = self.branches.take(
                2 * nodes + (x.gather(1, self.columns.take(nodes)) > self.thresholds.take(nodes))
            )
        return self.values.take(nodes).unflatten(1, self.roots.shape).sum(2)


class Grown(NamedTuple):
    forest: Forest  # on all the rows
    held_out: Tensor  # the (rows, outputs) of a forest that lacks them


def grow_forest(train: Encoded, held_out: Encoded, numbers: bool, seed: int) -> Grown | None:
    """The held-out rows say when boosting stops, and then count too. None where trees cannot help."""
    outputs = train.y.shape[1]
    if len(train) < _FEWEST_ROWS or train.x.shape[1] * outputs > _MOST_INPUTS_TIMES_OUTPUTS:
        return None
    if not numbers and not (outputs > 1 and train.y.any(0).all()):
        return None
    kind = HistGradientBoostingRegressor if numbers else HistGradientBoostingClassifier

    def arrays(rows: Encoded, output: int) -> tuple[np.ndarray, ...]:
        labels, weights = rows.y[:, output] if numbers else rows.y.argmax(1), rows.weights
        parts = (rows.x, labels, torch.ones(len(rows)) if weights is None else weights)
        return tuple(part.cpu().numpy() for part in parts)

    def boosted(output: int) -> tuple[Any, Any]:
        x, y, weights = arrays(held_out, output)
        first = kind(**_SETTINGS, max_iter=_MOST_TREES, early_stopping=True, random_state=seed)
        first.fit(*arrays(train, output), X_val=x, y_val=y, sample_weight_val=weights)
        second = kind(**_SETTINGS, max_iter=first.n_iter_, early_stopping=False, random_state=seed)
        return first, second.fit(*arrays(train.followed_by([held_out]), output))

    first, second = zip(*map(boosted, range(outputs if numbers else 1)), strict=True)
    return Grown(_forest(second), _forest(first).to(held_out.x.device)(held_out.x).double())


def _forest(models: Sequence[Any]) -> Forest:
    if len(getattr(models[0], "classes_", ())) == 2:  # one logit, which is the difference of ours
        return _as_tensors([_trees(models[0], 0, -0.5), _trees(models[0], 0, 0.5)])
    return _as_tensors([_trees(model, each, 1.0) for model in models for each in range(model.n_trees_per_iteration_)])


def _trees(model: Any, output: int, factor: float) -> list[np.ndarray]:
    """One output's trees, as scikit-learn's arrays of nodes, with its constant added to the first."""
    trees = [each[output].nodes.copy() for each in model._predictors]
    trees[0]["value"] += model._baseline_prediction[0, output]
    for tree in trees:
        tree["value"] *= factor
    return trees


def _as_tensors(outputs: list[list[np.ndarray]]) -> Forest:
    nothing = np.zeros(1, outputs[0][0].dtype)
    nothing["is_leaf"], count = 1, max(map(len, outputs))
    trees = [tree for own in outputs for tree in own + [nothing] * (count - len(own))]
    nodes, sizes = np.concatenate(trees), [len(tree) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    onward = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
    exact = nodes["num_threshold"]
    rounded = exact.astype(np.float32)  # downwards, so that each float32 input stays on its side
    arrays = {
        "roots": roots.reshape(len(outputs), count),
        "columns": nodes["feature_idx"],
        "branches": np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], onward).flatten(),
        "thresholds": np.where(rounded > exact, np.nextafter(rounded, np.float32("-inf")), rounded),
        "values": nodes["value"],
    }
    forest = Forest(len(outputs), count, len(nodes))
    forest.load_state_dict({name: torch.tensor(array.copy()) for name, array in arrays.items()})
    return forest
