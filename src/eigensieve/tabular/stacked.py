"""An ensemble's members as one vector of weights, with the backward pass written out.

A warm-up's step is so small that autograd's bookkeeping and copies would take a third of it.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from eigensieve.kernel.block import Tangent
from eigensieve.tabular.network import through_activation
from eigensieve.weights import flatten, unflatten

_LAYERS = ("layers.0", "layers.2", "layers.4")

Backward = Callable[[Tensor, Tangent], None]
"""From the gradient in the outputs, writes that in the weights."""


class Stacked:
    def __init__(self, members: nn.ModuleList) -> None:
        own = [dict(member.named_parameters()) for member in members]
        stacked = {name: torch.stack([each[name].detach() for each in own]) for name in own[0]}
        self.shapes = {name: tensor.shape for name, tensor in stacked.items()}
        self.start = flatten(stacked, self.shapes)
        self._is_smooth = isinstance(members[0].get_submodule("layers.1"), nn.SiLU)

    def named(self, vector: Tensor) -> Tangent:
        """Views of its parts."""
        return unflatten(vector, self.shapes)

    def run(self, weights: Tangent, x: Tensor) -> tuple[Tensor, Backward]:
        """The (members, rows, outputs), on the same rows for all or on each member's own."""
        first, through_inputs = _inputs_by_column(weights, x.mT.contiguous())  # so that no gradient needs transposing
        inputs, sums = [first], []
        for layer in _LAYERS:
            sums.append((weights[f"{layer}.weight"] @ inputs[-1]).add_(weights[f"{layer}.bias"][..., None]))
            if layer != _LAYERS[-1]:
                inputs.append(functional.silu(sums[-1]) if self._is_smooth else sums[-1].relu_())

        def backward(gradient: Tensor, out: Tangent) -> None:
            gradient = gradient.mT
            for depth, layer in reversed(list(enumerate(_LAYERS))):
                torch.bmm(gradient, inputs[depth].mT, out=out[f"{layer}.weight"])
                torch.sum(gradient, 2, out=out[f"{layer}.bias"])
                gradient = torch.bmm(weights[f"{layer}.weight"].mT, gradient)
                if depth:
                    gradient = through_activation(gradient, sums[depth - 1], self._is_smooth)
            through_inputs(gradient, out)

        return sums[-1].mT, backward


def _inputs_by_column(weights: Tangent, x: Tensor) -> tuple[Tensor, Backward]:
    """What the members pass to their layers: (members, inputs, rows), from (..., columns, rows)."""
    scales, amplitudes = weights["scales"], weights["amplitudes"]
    scaled, columns, continuous = x * scales[..., None], scales.shape[1], amplitudes.shape[1]

    def through_scales(gradient: Tensor, out: Tangent) -> None:
        torch.sum(gradient * x, 2, out=out["scales"])

    if not continuous:
        return scaled, through_scales
    waved = x[..., :continuous, None, :]
    angles = (waved * (math.tau * weights["frequencies"][..., None])).add_(weights["phases"][..., None])
    cosines = angles.cos()

    def backward(gradient: Tensor, out: Tangent) -> None:
        through_scales(gradient[:, :columns], out)
        at_waves = gradient[:, columns:].view_as(angles)
        torch.sum(cosines.mul_(at_waves), 3, out=out["amplitudes"])
        at_angles = angles.sin_().mul_(at_waves)
        torch.sum(at_angles, 3, out=out["phases"]).mul_(amplitudes).neg_()
        torch.sum(at_angles.mul_(waved), 3, out=out["frequencies"]).mul_(amplitudes).mul_(-math.tau)

    return torch.cat([scaled, (cosines * amplitudes[..., None]).flatten(1, 2)], dim=1), backward
