"""One ridge-regularised Gauss-Newton step along the modes, and what it would be without each row."""

from dataclasses import dataclass

from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.modes.leverage import Influence, left_out_outputs
from eigensieve.objective.objective import Objective

# For a kernel whose diagonal is about 1: from near interpolation to no step at all.
_RIDGES = [10 ** (half_decades / 2) for half_decades in range(-8, 13)]


@dataclass(frozen=True)
class RidgeFit:
    ridge: float
    coefficients: Tensor  # (modes, outputs)
    left_out: Tensor  # (rows, outputs): each scored row's outputs under the fit that lacks it
    error: float  # their mean squared error


def fit_ridge(influence: Influence, rows: Encoded, outputs: Tensor, objective: Objective, ridge: float) -> RidgeFit:
    """`rows` were counted in the modes, but the network, whose `outputs` these are, was not trained on them."""
    coefficients, density = influence.modes.step(ridge), objective.log_density(outputs, rows.y, rows.weights)
    step = influence.features[:, 0] @ coefficients
    gradient = density.curvature * step - density.gradient
    left_out = left_out_outputs(outputs + step, influence.spread(ridge), gradient, density.curvature[..., None])
    return RidgeFit(ridge, coefficients, left_out, objective.mean_squared_error(left_out, rows.y, rows.weights))


def best_ridge(influence: Influence, rows: Encoded, outputs: Tensor, objective: Objective) -> RidgeFit:
    """The fit with the lowest leave-one-out error on these rows."""
    return min((fit_ridge(influence, rows, outputs, objective, ridge) for ridge in _RIDGES), key=lambda fit: fit.error)
