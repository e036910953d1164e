"""The default network for tables."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from eigensieve.kernel.block import Tangent
from eigensieve.tabular.numbers import LINEAR_UP_TO
from eigensieve.tabular.trees import Forest

KERNELS = ("members", "untrained", "linear", "additive")  # the parts of the network that the modes come from
SLOPES, TILT = "linear.0.weight", "tilt.weight"  # the probe's linear layers, on encoded and on straightened columns
_FINE_FREQUENCY, _MOST_FINE_COLUMNS = 8.0, 16
_MOST_WAVE_COLUMNS = 64  # past this, periodic features would crowd out the columns themselves
_RAMP_REACH = 3.0  # the ramps cover this far on either side of a scaled column's centre
_TILT_REACH = 4.0  # standard deviations
_MOST_RAMPS, _MOST_RAMPS_A_COLUMN = 1024, 16


@dataclass(frozen=True)
class Architecture:
    inputs: int
    continuous: int  # how many of the first inputs get periodic features
    outputs: int
    width: int
    plain_members: int = 0
    members: int = 4
    waves: int = 4
    fine_waves: int = 0
    numbers: bool = False  # whether the outputs are one label on several scales, and the probe has a tilt
    trees: int = 0  # for each output
    nodes: int = 0  # of all trees
    places: tuple[int, ...] = ()  # of the outputs among the classes, if an update has added some
    classes: int = 0  # after such an update

    @classmethod
    def for_table(cls, inputs: int, continuous: int, outputs: int, width: int, *, classes: bool) -> Self:
        """Classes often turn on sharp thresholds, and numbers need extrapolating."""
        if classes:
            return cls(inputs, continuous, outputs, width, fine_waves=8 if continuous <= _MOST_FINE_COLUMNS else 0)
        return cls(inputs, continuous, outputs, width, plain_members=2, numbers=True)


class TableOutputs:
    """Only what a readout asks for is computed."""

    def __init__(self, net: "TableNetwork", x: Tensor) -> None:
        self._net, self._x = net, x
        self._each = torch.stack([member(x) for member in net.members])

    @property
    def outputs(self) -> Tensor:
        return self._net.by_class(self._each.mean(0))

    @property
    def kernel_probe(self) -> Tensor:
        """The part of the probe that the modes come from."""
        net, x = self._net, self._x
        return (self._each * net.directions).sum((0, 2)) + (net.untrained(x) + net.linear(x) + net.additive(x))[:, 0]

    @property
    def probe(self) -> Tensor:
        net, x, probe = self._net, self._x, self.kernel_probe
        if net.tilt is not None:
            probe = probe + net.tilt(straightened(x))[:, 0]
        if net.forest is not None:
            probe = probe + net.from_forest(net.forest(x))[:, 0]
        return sum((member(x)[:, 0] for member in net.plain), probe)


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
        angles = torch.addcmul(self.phases, x[:, : len(self.phases), None], self.frequencies, value=math.tau)
        return self.layers(torch.cat([x * self.scales, (self.amplitudes * angles.cos()).flatten(1)], dim=1))


def through_activation(gradient: Tensor, before: Tensor, is_smooth: bool) -> Tensor:
    """The backward pass of SiLU, or else of ReLU. It overwrites `gradient`."""
    if is_smooth:
        return torch.ops.aten.silu_backward.grad_input(gradient, before, grad_input=gradient)
    return torch.ops.aten.threshold_backward.grad_input(gradient, before, 0, grad_input=gradient)


class Additive(nn.Module):
    """A sum of one broken line per column. Its tangent kernel is Brownian motion along each."""

    def __init__(self, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self._continuous = shape.continuous
        self._ramps = max(min(_MOST_RAMPS // max(shape.continuous, 1), _MOST_RAMPS_A_COLUMN), 1)
        self.layers = _perceptron([shape.inputs + shape.continuous * (self._ramps - 1), 1], nn.Identity, generator)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.features(x))

    def features(self, x: Tensor) -> Tensor:
        run = 2 * _RAMP_REACH / self._ramps
        middles = (torch.arange(self._ramps, dtype=x.dtype, device=x.device) + 0.5) * run - _RAMP_REACH
        ramps = (x[:, : self._continuous, None] - middles).clamp_(-run / 2, run / 2).flatten(1)
        return torch.cat([ramps / math.sqrt(run), x[:, self._continuous :]], dim=1)


class TableNetwork(nn.Module):
    """An ensemble that predicts, and a probe whose tangent kernel the modes come from.

    The probe also runs an untrained perceptron, a linear layer and an additive model. They predict nothing, but
    their kernels hold the directions that training found useless and that a shift may need. The plain
    members are a second ensemble without waves, which fits less closely and extrapolates better. They and the forest
    reach the outputs through the probe too, since it is linear in the layer that follows each.
    """

    directions: Tensor
    forest: Forest | None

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
        if shape.numbers:  # or along one of the scales, which would cancel in a mix
            directions = torch.eye(shape.outputs)[torch.arange(shape.members) % shape.outputs, None]
        elif shape.outputs > 1:
            directions -= directions.mean(-1, keepdim=True)
        self.register_buffer("directions", directions)
        self.shape, self.forest = shape, None
        self.tilt = _blank_layer(shape.inputs) if shape.numbers else None
        if shape.trees:
            self.plant(Forest(shape.outputs, shape.trees, shape.nodes))
        for name, parameter in self.members.named_parameters():
            parameter.requires_grad_(".layers." in name)
        for name, parameter in self.plain.named_parameters():
            parameter.requires_grad_(".layers.4." in name)

    def plant(self, forest: Forest) -> None:
        self.forest, self.from_forest = forest.to(self.directions.device), _blank_layer(self.shape.outputs)
        self.from_forest.to(self.directions.device)
        self.shape = replace(self.shape, trees=forest.roots.shape[1], nodes=len(forest.values))

    def forward(self, x: Tensor) -> TableOutputs:
        return TableOutputs(self, x)

    def by_class(self, by_output: Tensor, dim: int = 1) -> Tensor:
        """With zeros for the classes that training lacked."""
        if not self.shape.classes:
            return by_output
        zeros = by_output.new_zeros(*by_output.shape[:dim], self.shape.classes, *by_output.shape[dim + 1 :])
        return zeros.index_copy(dim, torch.tensor(self.shape.places, device=by_output.device), by_output)

    def reshaped(self, shape: Architecture) -> "TableNetwork":
        """The same function with more or fewer inputs at the end. New ones count only in the kernels."""
        net = TableNetwork(shape, torch.Generator())
        state = net.with_inputs(self.state_dict(), self.shape.inputs)
        for name in state:
            if name.endswith(".scales"):
                state[name][self.shape.inputs :] = state[name][: self.shape.inputs].abs().mean()
        net.load_state_dict(state)
        return net

    def with_inputs(self, tensors: Tangent, inputs: int) -> Tangent:
        """Weights, or changes of them, for another number of `inputs`, cut or filled with zeros to fit this network."""
        more, own = self.shape.inputs - inputs, self.state_dict()

        def fitted(name: str, tensor: Tensor) -> Tensor:
            if tensor.shape[-1] == own[name].shape[-1]:
                return tensor
            end = tensor.shape[-1] if name.startswith("additive") else inputs  # a member's waves follow its inputs
            return torch.cat([pad(tensor[..., :end], (0, more)), tensor[..., end:]], dim=-1)

        return {name: fitted(name, tensor) for name, tensor in tensors.items()}

    def plain_tangent(self, outputs: slice) -> Tangent:
        """The tangent that gives the plain members' mean on some outputs. The probe reads their first."""
        last = {name: tensor for name, tensor in self.plain.named_parameters("plain") if tensor.requires_grad}
        first = torch.eye(self.shape.outputs).to(self.directions.device, torch.float64)[0] / max(len(self.plain), 1)
        return {
            name: torch.einsum("k,c...->ck...", first, each.detach().double()[outputs]) for name, each in last.items()
        }

    def forest_tangent(self, outputs: slice) -> Tangent:
        """The tangent that gives the forest's prediction of some outputs."""
        picks = torch.eye(self.shape.outputs).to(self.directions.device, torch.float64)[outputs, None]
        return {} if self.forest is None else {"from_forest.weight": self.by_class(picks, 0)}


def straightened(x: Tensor) -> Tensor:
    """Encoded columns without their compression, up to a point."""
    return (LINEAR_UP_TO * (x / LINEAR_UP_TO).sinh()).clamp(-_TILT_REACH, _TILT_REACH)


def read_outputs(output: TableOutputs, columns: slice = slice(None)) -> Tensor:
    return output.outputs[:, columns]


def read_probe(output: TableOutputs) -> Tensor:
    return output.probe


def read_kernel_probe(output: TableOutputs) -> Tensor:
    return output.kernel_probe


def _blank_layer(inputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, 1, bias=False, device="meta")
    layer.weight = nn.Parameter(torch.zeros(1, inputs))
    return layer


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
