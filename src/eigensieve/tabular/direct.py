"""The folded network's outputs by one pass that is written out, which is several times quicker than differentiating it.

A weight's change moves the probe by `gradient . (change @ inputs)`, with the probe's gradient at that layer's outputs.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from eigensieve.linearized import Fold
from eigensieve.tabular.network import SLOPES, TILT, TableNetwork, straightened, through_activation
from eigensieve.tabular.stacked import inputs_by_column
from eigensieve.weights import trainable_weights

_CHUNK_ROWS = 2048
_IMAGES = 16  # with fewer in a batch, torch does not call oneDNN on one thread
_LAYERS, _WAVES = ("0", "2", "4"), ("scales", "amplitudes", "frequencies", "phases")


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

        def stack(names: Sequence[str], probed: Tensor, read: Tensor | None, smooth: bool) -> "_Stack":
            return _Stack(names, own, changes, probed, read, smooth, dtype)

        members, plain = (
            [f"{kind}.{n}.layers" for n in range(len(getattr(net, kind)))] for kind in ("members", "plain")
        )
        read = net.by_class(ones)[:, columns]
        read = functional.pad(read, (0, len(mix) - read.shape[1])) * fold.scale @ mix
        self._members = stack(members, net.directions[:, 0].double(), read / len(members), True)
        self._untrained = stack(["untrained"], mix.new_ones(1, 1), None, False)
        self._plain = stack(plain, ones[:1].expand(len(plain), -1), None, False) if plain else None
        self._waves, self._plain_waves = (
            {part: torch.stack([own[f"{kind}.{n}.{part}"] for n in range(count)]).to(dtype) for part in _WAVES if count}
            for kind, count in (("members", len(members)), ("plain", len(plain)))
        )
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
        columns = x.T.contiguous()
        outputs = self._members(inputs_by_column(self._waves, columns)[0]) + self._untrained(columns[None])
        if self._plain is not None:
            outputs += self._plain(inputs_by_column(self._plain_waves, columns)[0])
        return sum((features(x) @ weight for features, weight in self._linear), outputs.T)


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
        def layer(tensors: dict[str, Tensor], number: str) -> tuple[Tensor, Tensor]:
            """The bias and the weight for inputs by columns, after any dimension for the outputs."""
            weight, bias = ([tensors[f"{name}.{number}.{part}"] for name in names] for part in ("weight", "bias"))
            return torch.stack(bias, -2)[..., None], torch.stack(weight, -3)

        def rounded(pair: Sequence[Tensor]) -> list[Tensor]:
            return [each.to(dtype).contiguous() for each in pair]

        self._hidden = [rounded(layer(own, number)) for number in _LAYERS[:2]]
        last = [torch.einsum("kmoi,mo->kmi", each, probed) for each in layer(changes, _LAYERS[2])]
        if read is not None:
            of_own = [torch.einsum("moi,ok->kmi", each, read) for each in layer(own, _LAYERS[2])]
            last = [each + more for each, more in zip(last, of_own, strict=True)]
        self._last, self._is_smooth = rounded([last[0].sum(1), last[1].flatten(1)]), is_smooth
        self._gradient = (layer(own, _LAYERS[2])[1].mT @ probed[..., None]).to(dtype)
        self._changes = [rounded(layer(changes, each)) for each in _LAYERS[:2] if f"{names[0]}.{each}.bias" in changes]
        self._moved = [k for k in range(len(last[0])) if any(part[k].any() for each in self._changes for part in each)]

    def __call__(self, x: Tensor) -> Tensor:
        """From (perceptrons, inputs, rows) to their (outputs, rows) share."""
        through = partial(through_activation, is_smooth=self._is_smooth)
        activated = functional.silu if self._is_smooth else torch.relu_
        hidden = activated(first := _affine(x, *self._hidden[0]))
        top = activated(second := _affine(hidden, *self._hidden[1]))
        outputs, second_weight = self._last[0].addmm(self._last[1], top.flatten(0, 1)), self._hidden[1][1]
        if len(self._moved) == 1:  # one change is cheaper to carry forward than the gradient is to carry back
            (k,) = self._moved
            of_first, of_second = ([part[k] for part in layer] for layer in self._changes)
            moved = through(_affine(x, *of_first), first)
            moved = through(_affine(hidden, *of_second).add_(_affine(moved, None, second_weight)), second)
            outputs[k] += self._gradient.flatten() @ moved.flatten(0, 1)
        elif self._moved:
            at_second = through(torch.empty_like(second).copy_(self._gradient), second)
            at_first = through(_affine(at_second, None, second_weight.mT), first)
            for layer, inputs, gradient in zip(self._changes, (x, hidden), (at_first, at_second), strict=True):
                for k in self._moved:
                    outputs[k] += _affine(inputs, *(part[k] for part in layer)).mul_(gradient).sum((0, 1))
        return outputs


def _affine(x: Tensor, bias: Tensor | None, weight: Tensor) -> Tensor:
    """`weight @ x + bias` for each perceptron, as (perceptrons, outputs, rows).

    As a convolution it goes to oneDNN, which is twice as quick as MKL's product on AMD processors. On a GPU a
    convolution would round to ten bits.
    """
    if x.dtype != torch.float32 or not x.is_cpu or x.shape[2] % _IMAGES or not x.numel():
        return weight @ x if bias is None else (weight @ x).add_(bias)
    images = x.permute(2, 0, 1).contiguous().view(_IMAGES, -1, 1, x.shape[:2].numel()).permute(0, 3, 1, 2)
    kernel, flat_bias = weight.flatten(0, 1)[..., None, None], None if bias is None else bias.flatten()
    sums = functional.conv2d(images, kernel, flat_bias, groups=len(x))
    return sums.permute(0, 2, 3, 1).reshape(-1, *weight.shape[:2]).permute(1, 2, 0)
