"""What every rule provides: the columns of the Jacobian that belong to one layer or parameter."""

from collections.abc import Mapping
from typing import Protocol, Self

from torch import Tensor

from eigensieve.kernel.contraction import Total
from eigensieve.kernel.rows import Rows

Tangent = dict[str, Tensor]
"""A direction in parameter space, by parameter name. Leading dimensions hold several directions."""

Weights = Mapping[str, float]
"""How much each parameter counts in the kernel. A parameter that is not named does not count."""


class Block(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """The parameters that these columns belong to."""

    def take(self, rows: Rows) -> Self:
        """The same columns on some of the rows."""

    def add_gram(self, other: Self, weights: Weights, total: Total) -> None:
        """Add this block's share of `J J2^T`."""

    def matvec(self, tangent: Tangent) -> Tensor:
        """`J v`, of shape (..., rows, outputs)."""

    def rmatvec(self, cotangent: Tensor) -> Tangent:
        """`J^T a`, for `a` of shape (..., rows, outputs)."""

    def squared_norms(self) -> dict[str, Tensor]:
        """Each parameter's share of the kernel's diagonal, of shape (rows, outputs)."""

    def dense(self, name: str) -> Tensor:
        """One parameter's per-row gradients, of shape (rows, outputs, *parameter shape)."""
