"""Feature maps as the Jacobian of a model that is linear in them, so that the numerics of networks apply."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.kernel.block import Weights
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rules.linear import LinearBlock
from eigensieve.linearized import LinearizedUpdate
from eigensieve.objective.objective import CrossEntropy, Objective, SquaredError
from eigensieve.serving.expansion import Expansion, blocks_of
from eigensieve.serving.features import Array, FeatureMap, Features

ROUGH_FROM_ROWS = 1000  # with this many, sampling noise is far above single precision's


@dataclass(frozen=True)
class LinearizedMaps:
    """All outputs share the features. Each has coefficients of its own, which are the tangent of an update."""

    maps: dict[str, FeatureMap]
    columns: int
    output_count: int
    device: torch.device
    raw: int = 0  # how many of the last columns are raw

    def outputs(self, x: Tensor) -> Tensor:
        return torch.zeros(len(x), self.output_count, dtype=torch.float64, device=self.device)

    def jacobian(self, x: Tensor, dtype: type = np.float64) -> Jacobian:
        blocks = [self._block(*each) for each in blocks_of(self.maps, x.cpu().numpy().astype(dtype), self.raw).items()]
        shapes = {block.weight: block.shape for block in blocks}
        return Jacobian(blocks[0].inputs.new_zeros(len(x), 1), tuple(blocks), shapes)

    def as_update(self, function: Expansion) -> LinearizedUpdate:
        tangent = {name: self._tensor(np.zeros((self.output_count, *shape))) for name, shape in self._shapes.items()}
        for name, each in function.coefficients.items():
            units, inputs = self._shapes[name]
            tangent[name] = pad(self._tensor(each).double(), (0, inputs - each.shape[2], 0, units - each.shape[1]))
        return LinearizedUpdate(0.0, tangent, self._tensor(function.intercept).double())

    def as_expansion(self, *updates: LinearizedUpdate) -> Expansion:
        """Their outputs side by side. Single precision halves the file."""
        coefficients = {}
        for name, shape in self._shapes.items():
            parts = [each.tangent.get(name, torch.zeros(self.output_count, *shape)).cpu().float() for each in updates]
            if (joined := torch.cat(parts).numpy()).any():
                coefficients[name] = joined
        intercepts = [self._tensor(np.zeros(self.output_count)) + each.intercept for each in updates]
        return Expansion(self.maps, coefficients, torch.cat(intercepts).cpu().numpy(), self.raw)

    @cached_property
    def _shapes(self) -> dict[str, torch.Size]:
        return self.jacobian(torch.zeros(1, self.columns)).shapes

    def _block(self, name: str, features: Features) -> LinearBlock:
        inputs = self._tensor(features.inputs)
        gradients = inputs.new_ones(len(inputs), 1) if features.gradients is None else self._tensor(features.gradients)
        shape = torch.Size([gradients.shape[1], inputs.shape[1]])
        return LinearBlock(name, shape, inputs[:, None], gradients[:, None, None])

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)


def objective_of(labels: Labels) -> Objective:
    return CrossEntropy() if isinstance(labels, ClassLabels) else SquaredError()


def equal_traces(norms: Mapping[str, Tensor], prefix: str) -> Weights:
    """Weights under which the blocks below `prefix` count equally in a kernel, and its mean diagonal is 1."""
    sizes = {name: size for name, each in norms.items() if name.startswith(prefix) and (size := float(each.mean())) > 0}
    return {name: 1 / (size * len(sizes)) for name, size in sizes.items()}


def nearest(jacobian: Jacobian, weights: Weights, values: Tensor) -> LinearizedUpdate:
    """The function in one kernel that is nearest to these (rows, outputs) values, held back by one row's worth."""
    kernel = jacobian.gram(weights=weights)
    kernel.diagonal().add_(kernel.diagonal().mean() - 0.9 * kernel.mean())
    duals = torch.linalg.solve(kernel, values - values.mean(0))
    return LinearizedUpdate(0.0, jacobian.rmatvec(duals.T.unsqueeze(-1), weights), values.mean(0))
