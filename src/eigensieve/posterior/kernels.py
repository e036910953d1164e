"""Putting kernels on a common scale, so that one prior suits every network."""

from collections.abc import Sequence

from torch import Tensor

from eigensieve.kernel.block import Weights
from eigensieve.kernel.jacobian import Jacobian

Layer = tuple[str, ...]
"""The names of the parameters that are scaled together."""


def unit_diagonal(jacobian: Jacobian, kernels: Sequence[Sequence[Layer]]) -> list[Weights]:
    """For each kernel, the weights under which its layers count equally and its mean diagonal is 1."""
    norms = {name: float(each.mean()) for name, each in jacobian.squared_norms().items()}
    weights: list[Weights] = []
    for layers in kernels:
        sizes = {layer: sum(norms.get(name, 0.0) for name in layer) for layer in layers}
        # Scaling up a layer that only rounding keeps from zero would scale up that rounding.
        live = {layer: size for layer, size in sizes.items() if size > 1e-16 * max(sizes.values())}
        weights.append({name: 1 / (size * len(live)) for layer, size in live.items() for name in layer})
    return weights


def variation(kernels: Tensor, rows: int) -> Tensor:
    """How much each kernel varies between rows. A tenth of its constant part stays in, so one row has a size too."""
    constant = kernels.unflatten(2, (rows, -1)).unflatten(1, (rows, -1)).diagonal(dim1=2, dim2=4).mean((1, 2, 3))
    sizes = kernels.diagonal(dim1=1, dim2=2).mean(1) - 0.9 * constant
    return sizes.where(sizes > 0, 1.0)[:, None, None]
