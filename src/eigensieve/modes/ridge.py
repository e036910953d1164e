"""The training fit: one ridge-regularised Gauss-Newton step along the modes."""

from dataclasses import dataclass

from torch import Tensor

from eigensieve.modes.landmarks import Modes
from eigensieve.objective.objective import Objective

# For a kernel whose diagonal is about 1: from near interpolation to no step at all.
_RIDGES = [10 ** (half_decades / 2) for half_decades in range(-8, 13)]


@dataclass(frozen=True)
class RidgeFit:
    ridge: float
    coefficients: Tensor  # (modes, outputs)
    left_out: Tensor  # (rows, outputs): each scored row's outputs under the fit that lacks it
    error: float  # their mean squared error


@dataclass(frozen=True)
class ScoredRows:
    """Training rows that were counted in the modes, but that the network itself was not trained on."""

    features: Tensor
    outputs: Tensor
    targets: Tensor
    weights: Tensor | None = None


def fit_ridge(modes: Modes, rows: ScoredRows, objective: Objective, ridge: float) -> RidgeFit:
    inverse = 1 / (modes.eigenvalues + ridge)
    coefficients = modes.pull * inverse[:, None]
    density = objective.log_density(rows.outputs, rows.targets, rows.weights)
    step = rows.features @ coefficients
    variance = (rows.features.square() @ inverse)[:, None]
    own_share = variance * (density.gradient - density.curvature * step) / (1 - density.curvature * variance)
    left_out = rows.outputs + step - own_share
    return RidgeFit(ridge, coefficients, left_out, objective.mean_squared_error(left_out, rows.targets, rows.weights))


def best_ridge(modes: Modes, rows: ScoredRows, objective: Objective) -> RidgeFit:
    """The fit with the lowest leave-one-out error on the scored rows."""
    return min((fit_ridge(modes, rows, objective, ridge) for ridge in _RIDGES), key=lambda fit: fit.error)
