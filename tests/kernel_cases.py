"""One table of modules, each with a way to draw its inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class Case:
    build: Callable
    draw: Callable = lambda rows: torch.randn(rows, 4)


class Custom(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x.sin())


def mlp(outputs=3, activation=nn.Tanh):
    return nn.Sequential(nn.Linear(4, 6), activation(), nn.Linear(6, 6), activation(), nn.Linear(6, outputs))


def two_layers(run, **more):
    return lambda: Custom(run, a=nn.Linear(4, 4), b=nn.Linear(4, 2), **{name: make() for name, make in more.items()})


def tied():
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    net[2].weight = net[0].weight
    return net


def frozen(name):
    net = mlp()
    net.get_parameter(name).requires_grad_(False)
    return net


def in_place_residual(net, x):
    hidden = net.a(x)
    hidden += x
    return net.b(hidden.relu_())


def branching(net, x):
    return torch.cat([net.b(net.a(row)) if row.sum() > 0 else net.b(row) * 2 for row in x.split(1)])


def batch_norm():
    net = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(0.5), nn.Linear(5, 2))
    net(torch.randn(20, 4))
    return net


CASES = {
    "perceptron": Case(mlp),
    "float64": Case(lambda: mlp().double()),
    "one-dimensional output": Case(lambda: nn.Sequential(mlp(1), nn.Flatten(0))),
    "squeezed output": Case(lambda: Custom(lambda net, x: net.inner(x).squeeze(), inner=mlp(1))),
    "no bias": Case(lambda: nn.Sequential(nn.Linear(4, 5, bias=False), nn.Tanh(), nn.Linear(5, 2, bias=False))),
    "in-place activation": Case(lambda: mlp(activation=lambda: nn.ReLU(inplace=True))),
    "in-place residual": Case(two_layers(in_place_residual)),
    "prelu": Case(lambda: mlp(activation=nn.PReLU)),
    "tied weights": Case(tied),
    "called twice": Case(two_layers(lambda net, x: net.b(net.a(net.a(x).tanh())))),
    "weight used functionally": Case(two_layers(lambda net, x: net.b(net.a(x).tanh() @ net.a.weight))),
    "bare linear call": Case(two_layers(lambda net, x: net.b(functional.linear(x, weight=net.a.weight).tanh()))),
    "overridden forward": Case(lambda: nn.Sequential(Doubling(4, 5), nn.Tanh(), Doubling(5, 2))),
    "frozen weight": Case(lambda: frozen("2.weight")),
    "frozen bias": Case(lambda: frozen("0.bias")),
    "unused layer": Case(two_layers(lambda net, x: net.b(x))),
    "discarded call": Case(two_layers(lambda net, x: (net.a(x), net.b(x))[1])),
    "bare parameters": Case(
        two_layers(
            lambda net, x: net.b(net.a(x * net.gain)) * net.scalar,
            gain=lambda: nn.Parameter(torch.randn(4)),
            scalar=lambda: nn.Parameter(torch.tensor(0.7)),
        )
    ),
    "linear on a table as long as the batch": Case(
        two_layers(
            lambda net, x: net.b(x * net.a(net.table).tanh().mean(0)), table=lambda: nn.Buffer(torch.randn(7, 4))
        )
    ),
    "rows reordered inside": Case(two_layers(lambda net, x: net.b(net.a(x.flip(0)).tanh().flip(0)))),
    "control flow on values": Case(two_layers(branching)),
    "train-mode batch norm and dropout": Case(batch_norm),
    "layer norm": Case(lambda: nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.Linear(5, 2))),
    "convolution": Case(
        lambda: nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2)),
        lambda rows: torch.randn(rows, 2, 4, 4),
    ),
    "sequence": Case(lambda: nn.Sequential(mlp(2), nn.Flatten()), lambda rows: torch.randn(rows, 3, 4)),
    "integer inputs": Case(
        lambda: nn.Sequential(nn.Embedding(9, 3), nn.Flatten(), nn.Linear(6, 2)),
        lambda rows: torch.randint(9, (rows, 2)),
    ),
    "tuple inputs": Case(
        two_layers(lambda net, x, gate: net.b(net.a(x) * gate)),
        lambda rows: (torch.randn(rows, 4), torch.rand(rows, 4)),
    ),
    "dict inputs": Case(
        two_layers(lambda net, x, gate: net.b(net.a(x) * gate)),
        lambda rows: {"gate": torch.rand(rows, 4), "x": torch.randn(rows, 4)},
    ),
}
