"""A module's trainable weights: as one vector, copied or set."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from eigensieve.kernel.block import Tangent

Sizes = Mapping[str, torch.Size]
"""Of the trainable parameters, by name."""


def trainable_weights(net: nn.Module) -> Tangent:
    return {name: tensor.detach() for name, tensor in net.named_parameters() if tensor.requires_grad}


def flatten(tangent: Tangent, shapes: Sizes) -> Tensor:
    """A vector of shape (..., parameters), keeping any leading dimensions."""
    parts = [(tangent[name], len(shape)) for name, shape in shapes.items()]
    return torch.cat([part.flatten(-axes) if axes else part.unsqueeze(-1) for part, axes in parts], -1)


def unflatten(vector: Tensor, shapes: Sizes) -> Tangent:
    parts, leading = vector.split_with_sizes([shape.numel() for shape in shapes.values()], -1), vector.shape[:-1]
    return {
        name: part if len(shape) == 1 else part.reshape((*leading, *shape))
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def copy_weights(net: nn.Module) -> Tangent:
    return {name: tensor.clone() for name, tensor in trainable_weights(net).items()}


@torch.no_grad()
def set_weights(net: nn.Module, weights: Mapping[str, Tensor]) -> None:
    own = dict(net.named_parameters())  # TorchScript has no get_parameter
    for name, tensor in weights.items():
        own[name].copy_(tensor)
