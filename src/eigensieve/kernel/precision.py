"""Runs a module that was written for float32 in float64."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class InDoublePrecision(TorchFunctionMode):
    """Casting the parameters is not enough: `x.float()`, `torch.zeros(n)` and plain attributes are float32 too."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        func = Tensor.double if func is Tensor.float else func
        result = func(*map(_doubled, args), **{name: _doubled(each) for name, each in (kwargs or {}).items()})
        return _doubled(result)


def _doubled(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype == torch.float32 else value
    return torch.float64 if value is torch.float32 else value
