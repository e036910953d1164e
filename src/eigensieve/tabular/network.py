"""The default network for tables."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from eigensieve.kernel.block import Tangent

KERNELS = ("members", "untrained", "linear", "additive")  # the parts of the network that the modes come from
SLOPES = "linear.0.weight"  # of the probe's linear layer
_FINE_FREQUENCY, _MOST_FINE_COLUMNS = 8.0, 16
_MOST_WAVE_COLUMNS = 64  # past this, periodic features would crowd out the columns themselves
_RAMP_REACH = 3.0  # the ramps cover this far on either side of a scaled column's centre
_MOST_RAMPS, _MOST_RAMPS_A_COLUMN = 1024, 16


@dataclass(frozen=True)
class Architecture:
    inputs: int
    continuous: int  # how many of the first inputs get periodic features
    outputs: int
    width: int
    plain_members: int = 0  # for a single output
    members: int = 4
    waves: int = 4
    fine_waves: int = 0

    @classmethod
    def for_table(cls, inputs: int, continuous: int, outputs: int, width: int, *, classes: bool, trusted: bool) -> Self:
        """Classes often turn on sharp thresholds. Numbers need extrapolating, which only trusted rows can judge."""
        if classes:
            return cls(inputs, continuous, outputs, width, fine_waves=8 * (continuous <= _MOST_FINE_COLUMNS))
        return cls(inputs, continuous, outputs, width, plain_members=2 * trusted)


class TableOutputs(NamedTuple):
    outputs: Tensor
    probe: Tensor


class Member(nn.Module):
    """A perceptron on the scaled columns and on learned cosine waves of the continuous ones."""

    def __init__(self, shape: Architecture, activation: type[nn.Module], generator: torch.Generator) -> None:
        super().__init__()
        waves = (shape.continuous if shape.continuous <= _MOST_WAVE_COLUMNS else 0, shape.waves + shape.fine_waves)
        self.scales = nn.Parameter(torch.ones(shape.inputs))
        self.amplitudes = nn.Parameter(torch.full(waves, 0.3))
        bands = torch.tensor([1.0] * shape.waves + [_FINE_FREQUENCY] * shape.fine_waves)
        self.frequencies = nn.Parameter(0.3 * bands * torch.randn(waves, generator=generator))
        self.phases = nn.Parameter(math.tau * torch.rand(waves, generator=generator))
        sizes = [shape.inputs + math.prod(waves), shape.width, shape.width, shape.outputs]
        self.layers = _perceptron(sizes, activation, generator)

    def forward(self, x: Tensor) -> Tensor:
        angles = torch.addcmul(self.phases, x[:, : len(self.phases), None], math.tau * self.frequencies)
        return self.layers(torch.cat([x * self.scales, (self.amplitudes * angles.cos()).flatten(1)], dim=1))


class Additive(nn.Module):
    """A sum of one broken line per column. Its tangent kernel is Brownian motion along each."""

    def __init__(self, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self._continuous = shape.continuous
        self._ramps = max(min(_MOST_RAMPS // max(shape.continuous, 1), _MOST_RAMPS_A_COLUMN), 1)
        self.layers = _perceptron([shape.inputs + shape.continuous * (self._ramps - 1), 1], nn.Identity, generator)

    def forward(self, x: Tensor) -> Tensor:
        run = 2 * _RAMP_REACH / self._ramps
        middles = (torch.arange(self._ramps, dtype=x.dtype, device=x.device) + 0.5) * run - _RAMP_REACH
        ramps = (x[:, : self._continuous, None] - middles).clamp_(-run / 2, run / 2).flatten(1)
        return self.layers(torch.cat([ramps / math.sqrt(run), x[:, self._continuous :]], dim=1))


class TableNetwork(nn.Module):
    """An ensemble that predicts, and a probe whose tangent kernel the modes come from.

    The probe also runs an untrained perceptron, a linear layer and an additive model. They predict nothing, but
    their kernels hold the directions that training found useless and that a shift may need. The plain
    members are a second ensemble without waves, which fits less closely and extrapolates better.
    """

    directions: Tensor

    def __init__(self, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self.members = nn.ModuleList(Member(shape, nn.SiLU, generator) for _ in range(shape.members))
        waveless = replace(shape, continuous=0)
        self.plain = nn.ModuleList(Member(waveless, nn.ReLU, generator) for _ in range(shape.plain_members))
        self.untrained = _perceptron([shape.inputs, 2 * shape.width, shape.width, 1], nn.ReLU, generator)
        self.linear = _perceptron([shape.inputs, 1], nn.Identity, generator)
        self.additive = Additive(shape, generator)
        # Each member is probed along its own mix of the logits, so the shared kernel averages over classes.
        directions = torch.randn(shape.members, 1, shape.outputs, generator=generator)
        self.register_buffer("directions", directions - directions.mean(-1, keepdim=True) * (shape.outputs > 1))
        for name, parameter in self.members.named_parameters():
            parameter.requires_grad_(".layers." in name)
        for name, parameter in self.plain.named_parameters():
            parameter.requires_grad_(".layers.4." in name)

    def forward(self, x: Tensor) -> TableOutputs:
        each = torch.stack([member(x) for member in self.members])
        untrained = self.untrained(x) + self.linear(x) + self.additive(x)
        probe = (each * self.directions).sum((0, 2)) + untrained[:, 0]
        return TableOutputs(each.mean(0), sum((member(x)[:, 0] for member in self.plain), probe))

    def plain_tangent(self) -> Tangent:
        """The plain members are linear in their last layers, so those weights, taken as a tangent, are their mean."""
        last = {name: tensor for name, tensor in self.plain.named_parameters("plain") if tensor.requires_grad}
        return {name: tensor.detach().double()[None] / len(self.plain) for name, tensor in last.items()}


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
