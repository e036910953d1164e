"""What is believed about the shift before the trusted rows are seen.

The settings are, in order: a scale on the whole training fit and one on its ridge step (both as departures from 1),
then the log variances of the open modes, of each kernel, of an intercept and of the noise.
"""

import math

import torch
from torch import Tensor

from eigensieve.modes.likelihoods import Likelihood
from eigensieve.modes.posterior import Hypothesis

_NO_SHIFT_PROBABILITY = 0.3

Normal = tuple[float, float]
"""A mean and a standard deviation."""


def hypotheses(likelihood: Likelihood, kernels: int, residuals: Tensor, training_error: float) -> list[Hypothesis]:
    """Either the trusted rows come from the training distribution, or they do not.

    The training fit's residuals on the trusted rows only set the unit: each belief spans several decades.
    """
    if likelihood.is_gaussian:
        offset = float(residuals.mean(0).square().mean())
        usual = training_error + 1e-12 * (1 + offset)
        scatter = (float((residuals - residuals.mean(0)).square().mean(1).sum()) + usual) / len(residuals)
        shape, intercept = math.log(scatter) - 2.2, math.log(offset + scatter / 4)
        noise, quiet = math.log(0.7 * math.sqrt(usual * scatter)), math.log(usual)
        usual_noise, scale = quiet, 0.45
    else:
        shape, intercept, noise, quiet, usual_noise, scale = -2.0, -1.0, -4.0, 0.0, -4.0, 0.3

    shifted = _hypothesis(
        1 - _NO_SHIFT_PROBABILITY,
        scales=[(0.0, scale), (-0.5, 0.5)],
        shapes=[(shape, 1.5)] * (1 + kernels),
        rest=[(intercept, 1.0), (noise, 1.2)],
    )
    unshifted = _hypothesis(
        _NO_SHIFT_PROBABILITY,
        scales=[(0.0, 0.03), (0.0, 0.1)],
        shapes=[(quiet - 3, 0.5)] + [(quiet - 7, 0.5)] * kernels,
        rest=[(quiet - 6, 0.5), (usual_noise, 0.5)],
    )
    return [
        Hypothesis(each.probability, each.centre.to(residuals), each.spread.to(residuals))
        for each in (shifted, unshifted)
    ]


def _hypothesis(probability: float, scales: list[Normal], shapes: list[Normal], rest: list[Normal]) -> Hypothesis:
    centre, deviations = torch.tensor([*scales, *shapes, *rest], dtype=torch.float64).T
    # A large shift tends to be large in every kernel at once.
    together = torch.tensor([0.0] * len(scales) + [1.0] * len(shapes) + [0.0] * len(rest), dtype=torch.float64)
    covariance = torch.diag(deviations.square()) + torch.outer(together, together)
    return Hypothesis(probability, centre, torch.linalg.cholesky(covariance))
