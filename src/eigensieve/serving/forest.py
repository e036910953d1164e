"""Boosted trees as a feature map: one feature for each output, which is the sum of that output's trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from eigensieve.serving.features import Array, FeatureMap, Features

MOST_LEAVES = 12
# For each set of leaves as bits, the place of the first that it lacks.
_FIRST_LEFT = np.log2((np.arange(2**MOST_LEAVES) + 1) & ~np.arange(2**MOST_LEAVES)).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Forest(FeatureMap):
    """All of a tree's questions are asked of all rows at once, as in QuickScorer.

    Where a row goes right, the leaves on the left are ruled out. The first leaf that remains is the row's.
    """

    outputs: int
    columns: Array  # (trees, questions), like the next two; each output has as many trees
    thresholds: Array
    ruled_out: Array  # as bits
    values: Array  # (trees, leaves)

    @classmethod
    def of_nodes(cls, roots: Array, columns: Array, thresholds: Array, children: Array, values: Array) -> Self:
        """`roots` are (outputs, trees) places among the nodes. `children` is (nodes, 2), with a leaf as its own."""
        questions, leaves = np.zeros((roots.size, MOST_LEAVES - 1, 2), int), np.zeros((roots.size, MOST_LEAVES), int)
        pairs = children.tolist()

        def visit(tree: int, node: int, first: int) -> int:
            """Numbers the leaves below the node from `first`, and returns the next number."""
            left, right = pairs[node]
            if left == node:
                leaves[tree, first] = node
                return first + 1
            middle = visit(tree, left, first)
            questions[tree, middle - 1] = node, 2**middle - 2**first
            return visit(tree, right, middle)

        for tree, root in enumerate(roots.flat):
            visit(tree, root, 0)
        nodes, ruled_out = questions[..., 0], questions[..., 1].astype(np.int16)
        return cls(len(roots), columns[nodes].astype(np.int32), thresholds[nodes], ruled_out, values[leaves])

    def __call__(self, x: Array, *, gradients: bool = True) -> dict[str, Features]:
        columns, thresholds, places = self._distinct_questions
        goes_right = np.ascontiguousarray(x.T)[columns] > thresholds
        ruled_out = np.zeros((len(self.values), len(x)), np.int16)
        for place, leaves in zip(places.T, self.ruled_out.T, strict=True):
            ruled_out |= goes_right[place] * leaves[:, None]
        leaves = _FIRST_LEFT.take(ruled_out) + MOST_LEAVES * np.arange(len(self.values))[:, None]
        return {"sums": Features(self.values.take(leaves).reshape(self.outputs, -1, len(x)).sum(1, dtype=x.dtype).T)}

    @cached_property
    def _distinct_questions(self) -> tuple[Array, Array, Array]:
        """Most are asked in several trees."""
        distinct, places = np.unique(self.columns + 1j * self.thresholds.astype(float), return_inverse=True)
        return distinct.real.astype(int), distinct.imag.astype(np.float32)[:, None], places.reshape(self.columns.shape)
