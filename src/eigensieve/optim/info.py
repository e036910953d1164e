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
    """What one step of `NaturalGradient` did.

    Attributes
    ----------
    loss : float
        Before the step, on the rows or points that it used, without any weight decay.
    eigenvalues : Tensor
        Of the modes, in descending order. Without a filter they are computed when first read.
    gains : Tensor
        The factor on each mode's step.
    damping : float
        The one that was used.
    refreshed : bool
        Whether the Fisher matrix was computed anew.
    fresh_loss : float or None
        The loss before the step on points that no step has used. None if no block has a draw.
    """

    loss: float
    eigenvalues: _OnDemand = _OnDemand()
    gains: _OnDemand = _OnDemand()
    damping: float  # type: ignore[misc]
    refreshed: bool  # type: ignore[misc]
    fresh_loss: float | None = None

    def settled(self) -> dict[str, Any]:
        """Its fields, all computed, so that it holds no matrix."""
        return {name: getattr(self, name) for name in list(vars(self))}

    __getstate__ = settled
