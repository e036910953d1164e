"""What a step tells the observer. The eigenvalues cost more than a step without a filter, so they wait to be read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor


class _OnDemand:
    """A field that may be given as a function, which runs when the field is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, info: object, value: Tensor | Callable[[], Tensor]) -> None:
        vars(info)[self._name] = value

    def __get__(self, info: object, owner: type) -> Tensor:
        if info is None:
            raise AttributeError(self._name)  # so that the field has no default
        if callable(value := vars(info)[self._name]):
            vars(info)[self._name] = value()
        return vars(info)[self._name]


@dataclass(frozen=True)
class StepInfo:
    loss: float  # before the step, on the Fisher's rows, without any weight decay
    eigenvalues: _OnDemand = _OnDemand()  # (modes,), descending
    gains: _OnDemand = _OnDemand()  # (modes,)
    damping: float  # type: ignore[misc]  # mypy takes the two above for defaults
    refreshed: bool  # type: ignore[misc]

    def settled(self) -> dict[str, Any]:
        """Its fields, all computed, so that it holds no matrix."""
        return {name: getattr(self, name) for name in list(vars(self))}

    __getstate__ = settled
