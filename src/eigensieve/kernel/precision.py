"""Runs a module in the precision that is asked for, whatever it was written for."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from eigensieve.kernel.rounding import is_autocasting, without_autocast

_CASTS = {Tensor.float: torch.float32, Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16}


class InPrecision(TorchFunctionMode):
    """Casting the parameters is not enough: `x.float()`, `torch.zeros(n)` and plain attributes are narrow too."""

    def __init__(self, dtype: torch.dtype, written_for: torch.dtype) -> None:
        super().__init__()
        narrow = {each for each in (torch.float32, written_for) if each.itemsize < dtype.itemsize}
        self._wider = dict.fromkeys(narrow, dtype)
        if dtype == torch.float64:
            self._wider[torch.complex64] = torch.complex128
        self._dtype, self._eps = dtype, _default_eps(written_for)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if is_autocasting():  # the module has turned it on itself, as one that Accelerate prepared does
            with ExitStack() as stack:
                without_autocast(stack)
                return self.__torch_function__(func, types, args, kwargs)
        kwargs = {name: self._widened(each) for name, each in kwargs.items()} if kwargs else {}
        if _CASTS.get(func) in self._wider:
            return args[0].to(self._dtype)
        if func in (functional.rms_norm, torch.rms_norm) and (*args[3:], kwargs.get("eps"))[0] is None:
            args, kwargs["eps"] = args[:3], self._eps  # left out, it would follow the wider type
        return self._widened(func(*map(self._widened, args), **kwargs))

    def _widened(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(self._wider[value.dtype]) if value.dtype in self._wider else value
        return self._wider.get(value, value) if isinstance(value, torch.dtype) else value


def _default_eps(dtype: torch.dtype) -> float:
    """RMSNorm sums half-precision numbers in float32, and takes the epsilon of that."""
    return torch.finfo(torch.promote_types(dtype, torch.float32)).eps
