"""The ridge that a network behaves as if it had, read from how much of each mode it has fitted.

Stopping early holds back the small modes much as a ridge does. So do the kinks of ReLU, on which a penalised fit rests.
"""

import math

import torch
from torch import Tensor

from eigensieve.modes.modes import Modes

_DECADES, _RIDGES_A_DECADE = (3, -10), 30  # around the top eigenvalue


def match_ridge(modes: Modes, fitted: Tensor, negative_gradient: Tensor) -> float:
    """The ridge at which a fit from zero along the modes has learned as much of the labels as the network has.

    `fitted` are the coefficients of the network's outputs, and `negative_gradient` is in the same basis.
    """
    seen = modes.eigenvalues > 0
    eigenvalues = modes.eigenvalues[seen].repeat_interleave(fitted[:1].numel())
    # Both are whitened; the labels are the working response of a Newton step.
    fitted = eigenvalues.sqrt() * fitted[seen].flatten()
    labels = fitted + negative_gradient[seen].flatten() / eigenvalues.sqrt()
    if not len(eigenvalues):
        return math.inf
    count = (_DECADES[0] - _DECADES[1]) * _RIDGES_A_DECADE
    ridges = eigenvalues[0] * torch.logspace(*_DECADES, count).to(eigenvalues)
    fits = labels * eigenvalues / (eigenvalues + ridges[:, None])
    best = int(((fits - fitted) @ labels).abs().argmin())
    return float(ridges[best])
