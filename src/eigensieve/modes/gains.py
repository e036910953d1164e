"""What a filter is: a function from the evidence on each mode to that mode's gain."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from eigensieve.errors import InputError


@dataclass(frozen=True)
class Evidence:
    """All that a filter sees. Each tensor has one entry per mode, largest eigenvalue first.

    Attributes
    ----------
    eigenvalues : Tensor
        Of the tangent kernel.
    residual : Tensor
        `U^T r`: what the training rows would remove from each mode.
    trusted : Tensor or None
        What the trusted rows would remove, on the same scale.
    lr : float
        The step's learning rate.
    """

    eigenvalues: Tensor
    residual: Tensor
    trusted: Tensor | None
    lr: float

    @property
    def ratio(self) -> Tensor:
        """`trusted / residual`: 1 where the two agree, and where there is no residual to act on."""
        if self.trusted is None:
            raise InputError(
                "The filter compares the training rows with trusted rows, but it got none. "
                "Pass trusted=(x, y), or choose a filter that needs none."
            )
        return torch.where(self.residual == 0, 1.0, self.trusted / self.residual)


class Filter(Protocol):
    def __call__(self, evidence: Evidence, /) -> Tensor:
        """One gain per mode: 1 learns the mode in full, 0 leaves it alone."""


def check_filter(filter: object) -> None:
    if isinstance(filter, type):
        raise InputError(f"filter is the class {filter.__name__}. Pass an instance, such as {filter.__name__}(...).")
    if filter is not None and not callable(filter):
        raise InputError(f"filter is {filter!r}. Pass one of es.filters, or a function from an Evidence to gains.")


def gains_of(filter: Filter | None, evidence: Evidence) -> Tensor:
    """The filter's gains, checked, in the dtype of the eigenvalues. No filter gives every mode a gain of 1."""
    eigenvalues = evidence.eigenvalues
    if filter is None or len(eigenvalues) == 0:
        return torch.ones_like(eigenvalues)
    # On copies, since a filter that works in place would otherwise change the step itself.
    residual, trusted = evidence.residual.clone(), None if evidence.trusted is None else evidence.trusted.clone()
    gains: object = filter(Evidence(eigenvalues.clone(), residual, trusted, evidence.lr))
    if not isinstance(gains, Tensor) or gains.shape != eigenvalues.shape:
        found = f"shape {tuple(gains.shape)}" if isinstance(gains, Tensor) else f"a {type(gains).__name__}"
        raise InputError(f"The filter returned {found}. It must return a tensor of {len(eigenvalues)} gains.")
    if not gains.isfinite().all():
        raise InputError(f"The filter {filter!r} returned NaN or infinite gains. Guard its divisions.")
    return gains.to(eigenvalues)
