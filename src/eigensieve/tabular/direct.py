"""The folded network's outputs by one pass that is written out, which is several times quicker than differentiating it.

A weight's change moves the probe by `gradient . (change @ inputs)`, with the probe's gradient at that layer's outputs.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from eigensieve.kernel.rows import row_slices
from eigensieve.linearized import Fold
from eigensieve.tabular.network import SLOPES, TILT, TableNetwork, straightened, through_activation
from eigensieve.weights import trainable_weights

_CHUNK_ROWS = 2048


def precision_for(rows: int) -> torch.dtype:
    """Few rows are quick in float64, and give the same digits in any company."""
    return torch.float32 if rows >= _CHUNK_ROWS else torch.float64


class DirectPass:
    """Everything that does not depend on the rows is done here, once.

    `mix` is (the fold's outputs, those wanted). The fold's first outputs are the network's `columns`.
    """

    def __init__(
        self, net: TableNetwork, fold: Fold, mix: Tensor, dtype: torch.dtype, columns: slice = slice(None)
    ) -> None:
        self._net, self._dtype = net, dtype
        own = {name: each.detach().double() for name, each in net.named_parameters()}
        changes = {name: mix.new_zeros(mix.shape[1], *each.shape) for name, each in trainable_weights(net).items()}
        changes |= {name: torch.tensordot(mix.T, each.double(), dims=1) for name, each in fold.tangent.items()}
        ones = torch.eye(net.shape.outputs).to(mix)

        def stacks(kind: str, probed: Tensor, read: Tensor | None = None) -> Iterator[_Stack]:
            """Few rows take fewest calls with all members at once. Many stay in cache with one at a time."""
            names = [f"{kind}.{number}" for number in range(len(probed))]
            for some in row_slices(len(names), 1 if dtype == torch.float32 else max(len(names), 1)):
                yield _Stack(names[some], own, changes, probed[some], read, kind == "members", dtype)

        read = net.by_class(ones)[:, columns]
        read = functional.pad(read, (0, len(mix) - read.shape[1])) * fold.scale @ mix
        self._stacks = [
            *stacks("members", net.directions[:, 0].double(), read / len(net.members)),
            *stacks("plain", ones[:1].expand(len(net.plain), -1)),
            _Stack(["untrained"], own, changes, mix.new_ones(1, 1), None, False, dtype),
        ]
        linear: dict[str, Callable[[Tensor], Tensor]] = {SLOPES: torch.clone}
        linear["additive.layers.0.weight"] = net.additive.features
        linear |= {} if net.tilt is None else {TILT: straightened}
        self._linear = [(features, changes[name][:, 0].T.to(dtype)) for name, features in linear.items()]
        self._from_forest = None if net.forest is None else changes["from_forest.weight"][:, 0].T
        self._constant = (
            (mix.new_zeros(len(mix)) + fold.intercept) @ mix
            + changes["linear.0.bias"][:, 0]
            + changes["additive.layers.0.bias"][:, 0]
        )

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self._constant.device, self._dtype)
        outputs = self._constant + torch.cat([self._smooth_part(chunk) for chunk in x.split(_CHUNK_ROWS)])
        if self._net.forest is not None and self._from_forest is not None:
            outputs += (
                torch.cat([self._net.forest(chunk) for chunk in x.split(_CHUNK_ROWS)]).double() @ self._from_forest
            )
        return outputs

    def _smooth_part(self, x: Tensor) -> Tensor:
        parts = [stack(x) for stack in self._stacks] + [features(x) @ weight for features, weight in self._linear]
        return torch.stack(parts).sum(0)


class _Stack:
    """Perceptrons of one shape with two hidden layers. The probe sums their outputs along `probed`."""

    def __init__(
        self,
        names: Sequence[str],
        own: dict[str, Tensor],
        changes: dict[str, Tensor],
        probed: Tensor,
        read: Tensor | None,
        is_smooth: bool,
        dtype: torch.dtype,
    ) -> None:
        def stacked(tensors: dict[str, Tensor], part: str, dim: int = 0) -> Tensor:
            return torch.stack([tensors[f"{name}.{part}"] for name in names], dim)

        def layer(tensors: dict[str, Tensor], number: int) -> tuple[Tensor, Tensor]:
            """Its weight and its bias, after any dimension for the outputs."""
            weight, bias = (
                stacked(tensors, f"{prefix}{number}.weight", -3),
                stacked(tensors, f"{prefix}{number}.bias", -2),
            )
            return weight * on_inputs if number == 0 else weight, bias

        def rounded(pair: Sequence[Tensor]) -> list[Tensor]:
            return [each.to(dtype).contiguous() for each in pair]

        prefix, on_inputs, self._waves = "", probed.new_ones(()), None
        if f"{names[0]}.scales" in own:  # a member's factors on its inputs go into its first layer
            prefix, amplitudes = "layers.", stacked(own, "amplitudes")
            on_inputs = torch.cat([stacked(own, "scales"), amplitudes.flatten(1)], dim=1)[:, None]
            if amplitudes.numel():
                waved = torch.arange(amplitudes.shape[1], device=probed.device).repeat_interleave(amplitudes.shape[2])
                waves = (stacked(own, "phases"), math.tau * stacked(own, "frequencies"))
                self._waves = waved, *rounded([each.flatten(1)[:, None] for each in waves])
        self._hidden = [rounded(layer(own, number)) for number in (0, 2)]
        (weight, bias), (own_weight, own_bias) = layer(changes, 4), layer(own, 4)
        weight, bias = torch.einsum("kmoi,mo->mki", weight, probed), torch.einsum("kmo,mo->mk", bias, probed)
        if read is not None:
            weight, bias = weight + read.T @ own_weight, bias + own_bias @ read
        self._last, self._is_smooth = rounded([weight, bias]), is_smooth
        self._gradient = (probed[:, None] @ own_weight).to(dtype)
        self._changes = [rounded(layer(changes, n)) for n in (0, 2) if f"{names[0]}.{prefix}{n}.bias" in changes]
        self._moved = [k for k in range(bias.shape[1]) if any(part[k].any() for each in self._changes for part in each)]

    def __call__(self, x: Tensor) -> Tensor:
        """Their share of the (rows, outputs)."""
        through = partial(through_activation, is_smooth=self._is_smooth)
        activated = functional.silu if self._is_smooth else torch.relu_
        hidden = activated(first := _layer(x := self._inputs(x), *self._hidden[0]))
        top = activated(second := _layer(hidden, *self._hidden[1]))
        outputs, second_weight = _layer(top, *self._last), self._hidden[1][0]
        if len(self._moved) == 1:  # one change is cheaper to carry forward than the gradient is to carry back
            (k,) = self._moved
            of_first, of_second = ([part[k] for part in layer] for layer in self._changes)
            moved = through(_layer(x, *of_first), first)
            moved = through(_layer(hidden, *of_second).add_(_layer(moved, second_weight)), second)
            outputs[..., k] += (moved @ self._gradient.mT)[..., 0]
        elif self._moved:
            at_second = through(torch.empty_like(second).copy_(self._gradient), second)
            at_first = through(_layer(at_second, second_weight.mT), first)
            for layer, inputs, gradient in zip(self._changes, (x, hidden), (at_first, at_second), strict=True):
                for k in self._moved:
                    outputs[..., k] += _layer(inputs, *(part[k] for part in layer)).mul_(gradient).sum(2)
        return outputs.sum(0)

    def _inputs(self, x: Tensor) -> Tensor:
        each = x.expand(len(self._gradient), -1, -1)
        if self._waves is None:
            return each
        waved, phases, frequencies = self._waves
        return torch.cat([each, phases.addcmul(x.gather(1, waved.expand(len(x), -1)), frequencies).cos_()], dim=2)


def _layer(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Of each perceptron, as (perceptrons, rows, outputs)."""
    if len(x) == 1:
        return functional.linear(x[0], weight[0], None if bias is None else bias[0])[None]
    return x @ weight.mT if bias is None else torch.baddbmm(bias[:, None], x, weight.mT)
