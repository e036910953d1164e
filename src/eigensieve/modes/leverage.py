"""How far a row moves its own outputs in a penalised fit, and so what they would be without it.

`gradient` (rows, outputs) and `hessian` (rows, k, k) are the loss's, `g` and `W`, in a row's outputs. `spread`
(rows, k, k) is `S = J (F + ridge I)^-1 J^T`. `k` is the number of outputs, or 1 where they share a kernel.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.kernel.block import Tangent
from eigensieve.modes.modes import Modes


@dataclass(frozen=True)
class Influence:
    """Some of the rows that were counted in the modes."""

    modes: Modes
    features: Tensor  # (rows, k, modes)
    unresolved: Tensor | None = None  # (rows, k, k): the part of `J J^T` in no mode, if the fit can move off them

    def spread(self, ridge: float) -> Tensor:
        along_modes = self.spread_along(1 / (self.modes.eigenvalues + ridge))
        return along_modes if (unresolved := self._off_the_modes(ridge)) is None else along_modes + unresolved / ridge

    def spread_along(self, variances: Tensor) -> Tensor:
        """`J V diag(variances) V^T J^T` for each row."""
        return (self.features * variances) @ self.features.mT

    def solve(self, vector: Tangent, ridge: float) -> Tangent:
        """`(F + ridge I)^+ vector`."""
        eigenvalues, along = self.modes.eigenvalues, self.modes.project(vector).t()
        if self._off_the_modes(ridge) is None:
            return self.modes.as_update((along / (eigenvalues + ridge)).t())
        held_back = self.modes.as_update((along * eigenvalues / (eigenvalues + ridge)).t())
        return {name: (vector[name] - held_back[name]) / ridge for name in vector}

    def _off_the_modes(self, ridge: float) -> Tensor | None:
        # Dividing by a ridge near the rounding error of F would only magnify that error.
        return self.unresolved if ridge > 1e-11 * self.modes.top else None


def left_out_residuals(unfitted: Tensor, residuals: Tensor) -> Tensor:
    """The one leave-one-out: a block of rows' (..., size, columns) residuals under the fit that lacks the block.

    A fit leaves `(I - H) y` of its labels, and `unfitted` holds the (..., size, size) diagonal blocks of `I - H`. A
    factor that both arguments share cancels. The result is not finite where the leverage is 1.
    """
    return residuals / unfitted if unfitted.shape[-1] == 1 else torch.linalg.solve_ex(unfitted, residuals).result


def left_out_gradient(spread: Tensor, gradient: Tensor, hessian: Tensor) -> Tensor:
    """`(I - W S)^-1 g`, the loss's gradient at the left-out outputs, to first order."""
    unfitted = torch.eye(spread.shape[-1]).to(spread) - hessian @ spread
    return left_out_residuals(unfitted, _by_column(gradient, spread)).flatten(-2)


def left_out_outputs(outputs: Tensor, spread: Tensor, gradient: Tensor, hessian: Tensor) -> Tensor:
    """Each row's outputs after the Newton step that drops it from the fit."""
    return outputs + times(spread, left_out_gradient(spread, gradient, hessian))


def leverage(spread: Tensor, hessian: Tensor) -> Tensor:
    """`tr(W S)`, from 0 to k. Its sum over the rows is the effective number of parameters."""
    return (hessian * spread).sum((-2, -1))


def functional_variance(spread: Tensor, gradient: Tensor, hessian: Tensor, nat: float, sharing: int = 1) -> Tensor:
    """The posterior variance of each row's log likelihood, with the loss taken as quadratic.

    `nat` is the loss that makes one unit of negative log likelihood, and `sharing` free outputs share the kernel.
    """
    hat = hessian @ spread
    return quadratic_form(spread, gradient) / nat + sharing * (hat * hat.mT).sum((-2, -1)) / 2


def quadratic_form(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors * times(matrices, vectors)).sum(-1)


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each row's (k, k) matrix times its outputs."""
    return (matrices @ _by_column(vectors, matrices)).flatten(-2)


def _by_column(vectors: Tensor, matrices: Tensor) -> Tensor:
    return vectors.unflatten(-1, (matrices.shape[-1], -1))
