"""The closed forms for one row of a penalised fit.

`gradient` (rows, C) and `hessian` (rows, C, C) are the loss's, `g` and `W`, in the row's outputs. `spread` (rows, C, C)
is `S_i = J_i (sum J^T W J + ridge I)^-1 J_i^T`. `nat` is how much loss makes one unit of negative log likelihood: twice
the noise variance for squared error, and 1 for cross-entropy.
"""

import torch
from torch import Tensor


def leverage(spread: Tensor, hessian: Tensor) -> Tensor:
    """`tr(W S)`, from 0 to C. Its sum over the rows is the effective number of parameters."""
    return (hessian * spread).sum((-2, -1))


def left_out_outputs(outputs: Tensor, spread: Tensor, gradient: Tensor, hessian: Tensor) -> Tensor:
    """Each row's outputs after the Newton step that drops it from the fit. Not finite where the leverage is 1."""
    return outputs + _times(spread, left_out_gradient(spread, gradient, hessian))


def left_out_gradient(spread: Tensor, gradient: Tensor, hessian: Tensor) -> Tensor:
    """`(I - W S)^-1 g`, the loss's gradient at the left-out outputs, to first order."""
    return _solve(_identity(spread) - hessian @ spread, gradient)


def functional_variance(spread: Tensor, gradient: Tensor, hessian: Tensor, nat: float = 1.0) -> Tensor:
    """The posterior variance of each row's log likelihood, with the loss taken as quadratic."""
    hat = hessian @ spread
    return quadratic_form(spread, gradient) / nat + (hat * hat.mT).sum((-2, -1)) / 2


def predictive_excess(spread: Tensor, gradient: Tensor, hessian: Tensor, nat: float = 1.0) -> Tensor:
    """How much each row's negative log likelihood rises when the likelihood is averaged over the posterior."""
    widened = _identity(spread) + hessian @ spread
    return (widened.logdet() - (_times(spread, gradient) * _solve(widened, gradient)).sum(-1) / nat) / 2


def hessian_root(hessian: Tensor) -> Tensor:
    """`R` with `R R^T = W`."""
    values, vectors = torch.linalg.eigh(hessian)
    return vectors * values.clamp(min=0).sqrt()[..., None, :]


def quadratic_form(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors * _times(matrices, vectors)).sum(-1)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(-1)


def _solve(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.linalg.solve_ex(matrices, vectors[..., None]).result[..., 0]


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)
