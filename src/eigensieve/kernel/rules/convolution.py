"""The rule for convolutions: each is a Linear layer applied to every patch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from eigensieve.kernel.rules.call import Call, Keeper, Weight, channels_last, dense_keeper
from eigensieve.kernel.rules.linear import outer_product

Sizes = int | Sequence[int]


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Call | None:
    if input.dim() != weight.dim():  # no batch dimension
        return None
    form = outer_product if groups == 1 else _Grouped(groups)
    return Call(weight, bias, form, lambda: _patches(input, weight.shape[2:], stride, padding, dilation), channels_last)


@dataclass(frozen=True)
class _Grouped:
    """Each group is a small layer of its own, so the per-row gradients are the cheap form."""

    groups: int

    def __call__(self, weight: Weight) -> Keeper:
        def per_row(gradients: Tensor) -> Tensor:
            split = (each.unflatten(2, (self.groups, -1)) for each in (gradients, weight.inputs))
            return torch.einsum("ntgo,ntgi->ngoi", *split).flatten(1)

        return dense_keeper(weight.name, weight.shape, per_row)


def _patches(images: Tensor, kernel: Sequence[int], stride: Sizes, padding: Sizes | str, dilation: Sizes) -> Tensor:
    """Of shape (batch, positions, channels * kernel entries)."""

    def each_axis(sizes: Sizes) -> list[int]:
        listed = [sizes] if isinstance(sizes, int) else list(sizes)
        return listed * (len(kernel) // len(listed))

    reaches = [gap * (size - 1) for gap, size in zip(each_axis(dilation), kernel, strict=True)]
    if padding == "same":
        margins = [(reach // 2, reach - reach // 2) for reach in reaches]
    else:
        margins = [(margin, margin) for margin in each_axis(0 if isinstance(padding, str) else padding)]
    windows = functional.pad(images, [side for margin in reversed(margins) for side in margin])
    for axis, (reach, step, gap) in enumerate(zip(reaches, each_axis(stride), each_axis(dilation), strict=True), 2):
        windows = windows.unfold(axis, reach + 1, step)[..., ::gap]
    # Copying with the positions innermost reads the images in order.
    positions = tuple(range(2, 2 + len(kernel)))
    return windows.movedim(positions, tuple(range(-len(kernel), 0))).flatten(-len(kernel)).flatten(1, -2).mT
