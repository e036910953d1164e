"""The rule for normalisation layers: a row's gradient is the normalised input times the output gradient.

Their weights are small, so the per-row gradients are always the cheap form.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from eigensieve.kernel.rules.call import Call, Keeper, Weight, channels_last, dense_keeper

Optional = Tensor | None


def layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Optional = None, bias: Optional = None, eps: float = 1e-5
) -> Call:
    def flat(tensor: Tensor) -> Tensor:
        return tensor.flatten(-len(normalized_shape))

    return Call(weight, bias, _gain, lambda: flat(functional.layer_norm(input, normalized_shape, eps=eps)), flat)


def rms_norm(input: Tensor, normalized_shape: Sequence[int], weight: Optional = None, eps: float | None = None) -> Call:
    def flat(tensor: Tensor) -> Tensor:
        return tensor.flatten(-len(normalized_shape))

    return Call(weight, None, _gain, lambda: flat(functional.rms_norm(input, list(normalized_shape), eps=eps)), flat)


def group_norm(
    input: Tensor, num_groups: int, weight: Optional = None, bias: Optional = None, eps: float = 1e-5
) -> Call:
    return Call(
        weight, bias, _gain, lambda: channels_last(functional.group_norm(input, num_groups, eps=eps)), channels_last
    )


def batch_norm(
    input: Tensor,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional = None,
    bias: Optional = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Call | None:
    def normalised() -> Tensor:
        return channels_last(functional.batch_norm(input, running_mean, running_var, eps=eps))

    return None if training else Call(weight, bias, _gain, normalised, channels_last)


def instance_norm(
    input: Tensor,
    running_mean: Optional = None,
    running_var: Optional = None,
    weight: Optional = None,
    bias: Optional = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Call | None:
    if use_input_stats:
        return group_norm(input, input.shape[1], weight, bias, eps)
    return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)


def _gain(weight: Weight) -> Keeper:
    return dense_keeper(weight.name, weight.shape, lambda gradients: (gradients * weight.inputs).sum(1))
