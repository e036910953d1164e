"""The named filters. `a * b` multiplies their gains, and either side may be a plain function."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor

from eigensieve.errors import InputError, check_counts, check_numbers
from eigensieve.modes.gains import Evidence, Filter, check_filter, gains_of


class _Composable(ABC):
    @abstractmethod
    def __call__(self, evidence: Evidence, /) -> Tensor: ...

    def __mul__(self, other: Filter) -> "_Product":
        return _Product(self, other) if callable(other) else NotImplemented

    def __rmul__(self, other: Filter) -> "_Product":
        return _Product(other, self) if callable(other) else NotImplemented


@dataclass(frozen=True, repr=False)
class _Product(_Composable):
    left: Filter
    right: Filter

    def __post_init__(self) -> None:
        check_filter(self.left)
        check_filter(self.right)

    def __call__(self, evidence: Evidence, /) -> Tensor:
        return gains_of(self.left, evidence) * gains_of(self.right, evidence)

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


@dataclass(frozen=True)
class Agreement(_Composable):
    """Keeps a mode if the trusted rows ask for at least `threshold` of the move that the training rows ask for.

    1/2 is right for one full step. `"step"` is `lr / 2`, which is right for a step of any size.
    """

    threshold: float | Literal["step"] = 0.5

    def __post_init__(self) -> None:
        if self.threshold != "step":
            check_numbers('a ratio, or "step" for half the learning rate', math.isfinite, threshold=self.threshold)

    def __call__(self, evidence: Evidence, /) -> Tensor:
        threshold = evidence.lr / 2 if self.threshold == "step" else self.threshold
        return (evidence.ratio >= threshold).to(evidence.eigenvalues)


@dataclass(frozen=True)
class Ideal(_Composable):
    """Moves each mode as far as the trusted rows ask. The training labels cancel out."""

    def __call__(self, evidence: Evidence, /) -> Tensor:
        return evidence.ratio


@dataclass(frozen=True)
class _Keep(_Composable):
    k: int | Filter

    def __post_init__(self) -> None:
        if callable(self.k):
            check_filter(self.k)
        elif not isinstance(self.k, Integral) or self.k < 0:
            raise InputError(f"k is {self.k!r}. Give a number of modes from 0 up, or a filter whose count to match.")

    def _leading(self, evidence: Evidence) -> Tensor:
        count = int(gains_of(self.k, evidence).count_nonzero()) if callable(self.k) else self.k
        return (torch.arange(len(evidence.eigenvalues)) < count).to(evidence.eigenvalues)


class KeepLargest(_Keep):
    """Keeps the `k` modes of largest eigenvalue. If `k` is a filter, as many modes as it keeps."""

    def __call__(self, evidence: Evidence, /) -> Tensor:
        return self._leading(evidence)


class KeepSmallest(_Keep):
    """Keeps the `k` modes of smallest non-zero eigenvalue. If `k` is a filter, as many modes as it keeps."""

    def __call__(self, evidence: Evidence, /) -> Tensor:
        return self._leading(evidence).flip(0)


@dataclass(frozen=True)
class Floor(_Composable):
    """Treats every eigenvalue below `floor` as `floor`, which caps the inverse Fisher: the trusted rows' too."""

    floor: float

    def __post_init__(self) -> None:
        check_numbers("0 or more", lambda value: value >= 0, floor=self.floor)

    def __call__(self, evidence: Evidence, /) -> Tensor:
        return (evidence.eigenvalues / self.floor).clamp(max=1)


@dataclass(frozen=True)
class SelfDistillation(_Composable):
    """Equals `rounds` ridge fits in a row, each to the outputs of the last. `ridge` is added to the eigenvalues."""

    rounds: int
    ridge: float

    def __post_init__(self) -> None:
        check_counts(rounds=self.rounds)
        check_numbers("0 or more", lambda value: value >= 0, ridge=self.ridge)

    def __call__(self, evidence: Evidence, /) -> Tensor:
        return (evidence.eigenvalues / (evidence.eigenvalues + self.ridge)) ** self.rounds


@dataclass(frozen=True)
class SelfChallenge(_Composable):
    """Gradient descent without the `fraction` of the modes that carry the most gradient."""

    fraction: float

    def __post_init__(self) -> None:
        check_numbers("from 0 to 1", lambda value: 0 <= value <= 1, fraction=self.fraction)

    def __call__(self, evidence: Evidence, /) -> Tensor:
        eigenvalues = evidence.eigenvalues
        gradient = eigenvalues.sqrt() * evidence.residual.abs()
        muted = gradient.topk(round(self.fraction * len(gradient))).indices
        return (eigenvalues / eigenvalues[:1]).index_fill(0, muted, 0)


def floor_of(filter: Filter | int | None) -> float:
    """The highest `Floor` inside a filter. The trusted fit must share it, or identical rows would disagree."""
    match filter:
        case Floor(floor):
            return floor
        case _Product(left, right):
            return max(floor_of(left), floor_of(right))
        case _Keep(k):
            return floor_of(k)
    return 0.0
