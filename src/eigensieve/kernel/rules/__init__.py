"""One file per layer rule. A rule takes the arguments of its torch function and describes that call."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional

from eigensieve.kernel.rules import convolution, embedding, linear, normalisation
from eigensieve.kernel.rules.call import Call

RULES: dict[Callable[..., Any], Callable[..., Call | None]] = {
    functional.linear: linear.linear,
    functional.conv1d: convolution.convolution,
    functional.conv2d: convolution.convolution,
    functional.conv3d: convolution.convolution,
    functional.embedding: embedding.embedding,
    functional.layer_norm: normalisation.layer_norm,
    functional.rms_norm: normalisation.rms_norm,
    functional.group_norm: normalisation.group_norm,
    functional.batch_norm: normalisation.batch_norm,
    functional.instance_norm: normalisation.instance_norm,
}
