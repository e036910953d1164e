"""A matrix product by the quicker of torch's two libraries for the CPU."""

import torch
from torch import Tensor

_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)  # not every build has it
_LEAST_MULTIPLICATIONS = 2**22  # oneDNN compiles for each new shape


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None, scale: float = 1.0) -> Tensor:
    """`scale * x @ weight.T + bias`, for matrices that need no gradient.

    In single precision, oneDNN is twice as quick on AMD processors as MKL, which torch's own product calls.
    """
    is_large = x.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
    if is_large and x.dtype == torch.float32 and x.is_cpu and _ONEDNN and torch.backends.mkldnn.enabled:
        bias = None if bias is None else bias.expand(len(weight)).contiguous()
        return _ONEDNN(x if scale == 1 else scale * x, weight, bias, "none", [], "")
    if bias is None:
        return x @ weight.T if scale == 1 else (x @ weight.T).mul_(scale)
    return torch.addmm(bias, x, weight.T, alpha=scale)
