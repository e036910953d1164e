"""One table of modules, each with a way to draw its inputs."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint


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


class FusedTanh(torch.autograd.Function):
    """Its backward pass cannot be differentiated, and gives zeros if that is tried."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return gradient / ctx.saved_tensors[0].cosh().square()


class NumpyTanh(FusedTanh):
    """Its backward pass leaves torch without saying so, and cannot be batched either."""

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(gradient.detach().numpy()) / ctx.saved_tensors[0].cosh().square()


SINGLE_BACKWARD = {"fused": FusedTanh.apply, "numpy": NumpyTanh.apply, "hardsigmoid": functional.hardsigmoid}


def mlp(outputs=3, activation=nn.Tanh, width=6):
    hidden = nn.Linear(4, width), activation(), nn.Linear(width, width), activation()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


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


def randomised(net):
    """Normalisation layers start at weight 1 and bias 0, which would hide a rule that forgot either."""
    for tensor in net.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.3 * torch.rand_like(tensor)
    return net


def flat_after(*layers):
    return lambda: randomised(nn.Sequential(*copy.deepcopy(layers), nn.Tanh(), nn.Flatten(), TwoSums()))


class TwoSums(nn.Module):
    """Two outputs that depend on every input, with no parameter."""

    def forward(self, x):
        ramp = torch.linspace(-1, 1, x.shape[1]).to(x.device)
        return torch.stack([x.sin().sum(1), (x * ramp).square().sum(1)], dim=1)


def normal(*shape):
    return lambda rows: torch.randn(rows, *shape)


def tokens(length, entries=9):
    return lambda rows: torch.randint(entries, (rows, length))


def tied_embedding():
    net = nn.Sequential(nn.Embedding(9, 3), nn.Tanh(), nn.Linear(3, 9), nn.Flatten(), TwoSums())
    net[2].weight = net[0].weight
    return net


def transformer(batch_first=True):
    def run(net, x, padding=None):
        encoded = net.encoder(x if batch_first else x.transpose(0, 1), src_key_padding_mask=padding)
        return net.head(encoded.mean(int(batch_first)))

    layer = nn.TransformerEncoderLayer(4, 2, 24, batch_first=batch_first)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)
    return randomised(Custom(run, encoder=encoder, head=nn.Linear(4, 2)))


def padded(rows):
    return {"x": torch.randn(rows, 3, 4), "padding": torch.arange(3) > torch.randint(3, (rows, 1))}


def attention(run):
    return lambda: Custom(
        lambda net, x: run(net.layer, x)[0][:, 0], layer=nn.MultiheadAttention(4, 2, batch_first=True)
    )


def recurrent(kind):
    return lambda: Custom(
        lambda net, x: net.head(net.cell(x)[0][:, -1]), cell=kind(4, 3, batch_first=True), head=nn.Linear(3, 2)
    )


def with_positions(net, x):
    return net.head((net.words(x) + net.places(torch.arange(x.shape[1], device=x.device))).tanh().mean(1))


def checkpointed():
    def run(net, x):
        return net.b(checkpoint(net.block, net.a(x), use_reentrant=False))

    return two_layers(run, block=lambda: nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout(0.5)))


def slope_by_autograd(net, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(net.b(net.a(x).tanh()).sum(), x, create_graph=True)[0][:, :2]


def slope_by_jvp(net, x):
    return torch.func.jvp(lambda x: net.b(net.a(x).tanh()), (x,), (torch.ones_like(x),))[1]


class Switched(nn.Linear):
    """Its mode lives in an attribute of its own."""

    factor = 1.0

    def train(self, mode=True):
        self.factor = 1.0 if mode else 0.5
        return super().train(mode)

    def forward(self, x):
        return self.factor * super().forward(x)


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
    "wide layer on a short sequence": Case(flat_after(nn.Linear(20, 24)), normal(2, 20)),
    "wide layer on a longer sequence": Case(flat_after(nn.Linear(20, 24)), normal(6, 20)),
    "sequence as long as the batch": Case(lambda: nn.Sequential(mlp(2), nn.Flatten(), TwoSums()), normal(7, 4)),
    "in-place activation on a sequence": Case(flat_after(nn.Linear(4, 5), nn.ReLU(inplace=True)), normal(3, 4)),
    "sequence folded into the batch": Case(
        two_layers(lambda net, x: net.b(net.a(x.flatten(0, 1)).tanh().view(len(x), -1, 4).sum(1))), normal(3, 4)
    ),
    "conv1d": Case(flat_after(nn.Conv1d(2, 3, 3, stride=2, padding=1, dilation=2)), normal(2, 9)),
    "conv1d, same padding": Case(flat_after(nn.Conv1d(2, 3, 4, padding="same")), normal(2, 6)),
    "conv2d, uneven": Case(flat_after(nn.Conv2d(2, 3, (2, 3), (2, 1), (1, 2), (1, 2))), normal(2, 5, 6)),
    "conv2d, reflected": Case(flat_after(nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect")), normal(2, 4, 4)),
    "conv2d, few positions": Case(flat_after(nn.Conv2d(6, 20, 3, padding="valid")), normal(6, 3, 4)),
    "conv2d, one position": Case(flat_after(nn.Conv2d(2, 3, 3)), normal(2, 3, 3)),
    "conv2d, grouped": Case(flat_after(nn.Conv2d(4, 6, 2, groups=2, bias=False)), normal(4, 3, 3)),
    "conv3d": Case(flat_after(nn.Conv3d(1, 2, 2)), normal(1, 3, 3, 3)),
    "transposed convolution": Case(flat_after(nn.ConvTranspose1d(2, 3, 2)), normal(2, 4)),
    "embedding, long rows": Case(flat_after(nn.Embedding(9, 3, padding_idx=2)), tokens(6)),
    "embedding, one index a row": Case(flat_after(nn.Embedding(3, 3)), lambda rows: torch.randint(3, (rows,))),
    "embedding, sparse": Case(flat_after(nn.Embedding(9, 3, sparse=True)), tokens(2)),
    "embedding, max norm": Case(flat_after(nn.Embedding(9, 3, max_norm=1.0).double()), tokens(2)),
    "embedding tied to the head": Case(tied_embedding, tokens(2)),
    "position embedding": Case(
        lambda: Custom(with_positions, words=nn.Embedding(9, 3), places=nn.Embedding(7, 3), head=nn.Linear(3, 2)),
        tokens(7),
    ),
    "layer norm on a sequence": Case(flat_after(nn.LayerNorm((2, 4))), normal(3, 2, 4)),
    "rms norm": Case(flat_after(nn.RMSNorm(4, eps=1e-3)), normal(3, 4)),
    "group norm": Case(flat_after(nn.GroupNorm(2, 4)), normal(4, 3, 2)),
    "batch norm on images": Case(flat_after(nn.BatchNorm2d(3), nn.ReLU(inplace=True)), normal(3, 2, 2)),
    "instance norm": Case(flat_after(nn.InstanceNorm1d(3, affine=True)), normal(3, 5)),
    "tracking instance norm": Case(
        flat_after(nn.InstanceNorm1d(3, affine=True, track_running_stats=True)), normal(3, 5)
    ),
    "weight norm": Case(lambda: nn.Sequential(weight_norm(nn.Linear(4, 3)), nn.Tanh(), nn.Linear(3, 2))),
    "self-attention": Case(attention(lambda layer, x: layer(x, x, x)), normal(7, 4)),
    "cross-attention": Case(attention(lambda layer, x: layer(x[:, :1], x, x)), normal(3, 4)),
    "transformer": Case(transformer, normal(3, 4)),
    "transformer, sequence first": Case(lambda: transformer(batch_first=False), normal(7, 4)),
    "transformer, padded": Case(transformer, padded),
    "lstm": Case(recurrent(nn.LSTM), normal(3, 4)),
    "gru": Case(recurrent(nn.GRU), normal(3, 4)),
    "checkpointed": Case(checkpointed()),
    "derivative by autograd": Case(two_layers(slope_by_autograd)),
    "derivative by torch.func": Case(two_layers(slope_by_jvp)),
    "own train method": Case(lambda: nn.Sequential(Switched(4, 5), nn.Tanh(), nn.Linear(5, 2))),
    "data parallel": Case(lambda: nn.DataParallel(mlp())),
}

# Every other parameter must take a layer rule, so that the fallback cannot hide a broken one.
GENERAL = {
    "prelu": ("1.weight", "3.weight"),
    "weight used functionally": ("a.weight",),
    "bare parameters": ("gain", "scalar"),
    "linear on a table as long as the batch": ("a.",),
    "rows reordered inside": ("a.",),
    "control flow on values": ("a.", "b."),
    "transposed convolution": ("0.",),
    "embedding tied to the head": ("0.weight",),
    "position embedding": ("places.",),
    "weight norm": ("0.parametrizations.",),
    "cross-attention": ("layer.in_proj",),
    "lstm": ("cell.",),
    "gru": ("cell.",),
    "derivative by autograd": ("a.", "b."),
    "derivative by torch.func": ("a.", "b.weight"),
}
