"""The training fit: one ridge-regularised Gauss-Newton step along the modes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.modes.landmarks import Modes
from eigensieve.modes.likelihoods import Likelihood, at_outputs, squared_errors

# For a kernel whose diagonal is about 1: from near interpolation to no step at all.
_RIDGES = [10 ** (half_decades / 2) for half_decades in range(-8, 13)]


@dataclass(frozen=True)
class RidgeFit:
    ridge: float
    coefficients: Tensor  # (modes, outputs)
    left_out: Tensor  # (rows, outputs): each scored row's outputs under the fit that lacks it


@dataclass(frozen=True)
class ScoredRows:
    """Training rows that were counted in the modes, but that the network itself was not trained on."""

    features: Tensor
    outputs: Tensor
    targets: Tensor


def fit_ridge(modes: Modes, rows: ScoredRows, likelihood: Likelihood, ridge: float) -> RidgeFit:
    inverse = 1 / (modes.eigenvalues + ridge)
    coefficients = modes.pull * inverse[:, None]
    density = at_outputs(likelihood, rows.outputs, rows.targets)
    step = rows.features @ coefficients
    variance = (rows.features.square() @ inverse)[:, None]
    own_share = variance * (density.gradient - density.curvature * step) / (1 - density.curvature * variance)
    return RidgeFit(ridge, coefficients, rows.outputs + step - own_share)


def best_ridge(modes: Modes, rows: ScoredRows, likelihood: Likelihood) -> RidgeFit:
    """The fit with the lowest leave-one-out error on the scored rows."""
    fits = [fit_ridge(modes, rows, likelihood, ridge) for ridge in _RIDGES]
    errors = torch.stack([squared_errors(likelihood, fit.left_out, rows.targets).mean() for fit in fits])
    return fits[int(errors.argmin())]
