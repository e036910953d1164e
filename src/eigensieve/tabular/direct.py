"""The folded network's outputs by one pass that is written out, which is several times quicker than differentiating it.

A weight's change moves the probe by `gradient . (change @ inputs)`, with the probe's gradient at that layer's outputs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from eigensieve.linearized import Fold
from eigensieve.tabular.network import TableNetwork, straightened, through_activation, with_waves
from eigensieve.weights import trainable_weights

_CHUNK_ROWS, _FOREST_ROWS = 768, 2048
_LAYERS = ("0", "2", "4")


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
        self._waves, self._plain_scales = (
            [torch.stack([own[f"{kind}.{n}.{part}"] for n in range(count)]).to(dtype) for part in parts if count]
            for kind, count, parts in (
                ("members", len(members), ("scales", "amplitudes", "frequencies", "phases")),
                ("plain", len(plain), ("scales",)),
            )
        )
        linear = ["linear.0.weight", "additive.layers.0.weight", *["tilt.weight"] * (net.tilt is not None)]
        self._linear = torch.cat([changes[name][:, 0].T for name in linear]).to(dtype)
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
                torch.cat([self._net.forest(chunk) for chunk in x.split(_FOREST_ROWS)]).double() @ self._from_forest
            )
        return outputs

    def _smooth_part(self, x: Tensor) -> Tensor:
        features = [x, self._net.additive.features(x), *([] if self._net.tilt is None else [straightened(x)])]
        outputs = torch.cat(features, dim=1) @ self._linear
        outputs += self._members(with_waves(x, *self._waves)) + self._untrained(x[None])
        return outputs if self._plain is None else outputs + self._plain(x * self._plain_scales[0][:, None])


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
            """The bias and the weight as `baddbmm` takes them, after any dimension for the outputs."""
            weight, bias = ([tensors[f"{name}.{number}.{part}"] for name in names] for part in ("weight", "bias"))
            return torch.stack(bias, -2)[..., None, :], torch.stack(weight, -3).mT

        def rounded(pair: Sequence[Tensor]) -> list[Tensor]:
            return [each.to(dtype).contiguous() for each in pair]

        self._hidden = [rounded(layer(own, number)) for number in _LAYERS[:2]]
        last = [torch.einsum("kmio,mo->mik", each, probed) for each in layer(changes, _LAYERS[2])]
        if read is not None:
            last = [each + of_own @ read for each, of_own in zip(last, layer(own, _LAYERS[2]), strict=True)]
        self._last, self._is_smooth = rounded(last), is_smooth
        self._gradient = (layer(own, _LAYERS[2])[1] @ probed[..., None]).mT.to(dtype)
        self._changes = [rounded(layer(changes, each)) for each in _LAYERS[:2] if f"{names[0]}.{each}.bias" in changes]
        self._moved = [
            k for k in range(last[0].shape[2]) if any(part[k].any() for each in self._changes for part in each)
        ]

    def __call__(self, x: Tensor) -> Tensor:
        """From (perceptrons, rows, inputs) to their (rows, outputs) share."""
        (first_bias, first_weight), (second_bias, second_weight) = self._hidden
        activation = functional.silu if self._is_smooth else torch.relu_
        hidden = activation(first := torch.baddbmm(first_bias, x, first_weight))
        top = activation(second := torch.baddbmm(second_bias, hidden, second_weight))
        outputs = torch.baddbmm(self._last[0], top, self._last[1]).sum(0)
        if not self._moved:
            return outputs
        at_second = through_activation(self._gradient.repeat(1, second.shape[1], 1), second, self._is_smooth)
        at_first = through_activation(at_second @ second_weight.mT, first, self._is_smooth)
        for (biases, weights), inputs, gradient in zip(self._changes, (x, hidden), (at_first, at_second), strict=True):
            for k in self._moved:
                outputs[:, k] += torch.baddbmm(biases[k], inputs, weights[k]).mul_(gradient).sum(2).sum(0)
        return outputs
