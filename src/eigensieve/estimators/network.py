"""The default network for tables."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from eigensieve.modes.kernels import Layer
from eigensieve.training.sieve import Probed

_MOST_WAVE_COLUMNS = 64  # past this, periodic features would crowd out the columns themselves


@dataclass(frozen=True)
class Architecture:
    inputs: int
    continuous: int  # how many of the first inputs get periodic features
    outputs: int
    width: int
    members: int = 4
    waves: int = 4


class TableOutputs(NamedTuple):
    outputs: Tensor
    probe: Tensor


class Member(nn.Module):
    """A perceptron on the scaled columns and on learned cosine waves of the continuous ones."""

    def __init__(self, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        waves = (shape.continuous if shape.continuous <= _MOST_WAVE_COLUMNS else 0, shape.waves)
        self.scales = nn.Parameter(torch.ones(shape.inputs))
        self.amplitudes = nn.Parameter(torch.full(waves, 0.3))
        self.frequencies = nn.Parameter(0.3 * torch.randn(waves, generator=generator))
        self.phases = nn.Parameter(math.tau * torch.rand(waves, generator=generator))
        sizes = [shape.inputs + math.prod(waves), shape.width, shape.width, shape.outputs]
        self.layers = _perceptron(sizes, nn.SiLU, generator)

    def forward(self, x: Tensor) -> Tensor:
        angles = torch.addcmul(self.phases, x[:, : len(self.phases), None], math.tau * self.frequencies)
        return self.layers(torch.cat([x * self.scales, (self.amplitudes * angles.cos()).flatten(1)], dim=1))


class TableNetwork(nn.Module):
    """An ensemble that predicts, and a probe whose tangent kernel the modes come from.

    The probe also runs an untrained perceptron and a linear layer. They predict nothing, but their kernels hold
    the directions that training found useless and that a shift may need.
    """

    directions: Tensor

    def __init__(self, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self.members = nn.ModuleList(Member(shape, generator) for _ in range(shape.members))
        self.untrained = _perceptron([shape.inputs, 2 * shape.width, shape.width, 1], nn.ReLU, generator)
        self.linear = _perceptron([shape.inputs, 1], nn.Identity, generator)
        # Each member is probed along its own mix of the logits, so the shared kernel averages over classes.
        directions = torch.randn(shape.members, 1, shape.outputs, generator=generator)
        self.register_buffer("directions", directions - directions.mean(-1, keepdim=True) * (shape.outputs > 1))
        for name, parameter in self.members.named_parameters():
            parameter.requires_grad_(".layers." in name)

    def forward(self, x: Tensor) -> TableOutputs:
        each = torch.stack([member(x) for member in self.members])
        probe = (each * self.directions).sum((0, 2)) + (self.untrained(x) + self.linear(x)).squeeze(1)
        return TableOutputs(each.mean(0), probe)

    def probed(self) -> Probed:
        return Probed(
            self, read_outputs, read_probe, [self._layers(part) for part in ("members", "untrained", "linear")]
        )

    def _layers(self, part: str) -> list[Layer]:
        modules = self.get_submodule(part).named_modules(prefix=part)
        return [(f"{name}.weight", f"{name}.bias") for name, module in modules if isinstance(module, nn.Linear)]


def read_outputs(output: TableOutputs) -> Tensor:
    return output.outputs


def read_probe(output: TableOutputs) -> Tensor:
    return output.probe


def _perceptron(sizes: list[int], activation: type[nn.Module], generator: torch.Generator) -> nn.Sequential:
    layers = nn.Sequential()
    for index, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        hidden = index < len(sizes) - 2
        layer = nn.Linear(fan_in, fan_out, device="meta")  # its own initialisation would use the global generator
        gain = (1.0 if hidden else 0.1) / math.sqrt(fan_in)
        layer.weight = nn.Parameter(gain * torch.randn(fan_out, fan_in, generator=generator))
        layer.bias = nn.Parameter(0.3 * hidden * torch.randn(fan_out, generator=generator))
        layers.extend([layer, activation()] if hidden else [layer])
    return layers
