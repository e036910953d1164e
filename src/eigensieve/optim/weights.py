"""Trying other weights in a module without losing its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from eigensieve.kernel.block import Tangent
from eigensieve.linearized import trainable_weights


def copy_weights(net: nn.Module) -> Tangent:
    return {name: tensor.clone() for name, tensor in trainable_weights(net).items()}


def moved_weights(net: nn.Module, tangent: Tangent) -> Tangent:
    """The sums, rounded to each parameter's own dtype."""
    own = dict(net.named_parameters())
    return {name: (own[name].detach() + change).to(own[name]) for name, change in tangent.items()}


@torch.no_grad()
def set_weights(net: nn.Module, weights: Mapping[str, Tensor]) -> None:
    for name, tensor in weights.items():
        net.get_parameter(name).copy_(tensor)


@contextmanager
def holding(net: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Inside the block the module runs on these very tensors. Its own are never written to."""
    parameters = {name: net.get_parameter(name) for name in weights}
    own = {name: parameter.data for name, parameter in parameters.items()}
    try:
        for name, parameter in parameters.items():
            parameter.data = weights[name].to(parameter)
        yield
    finally:
        for name, parameter in parameters.items():
            parameter.data = own[name]
