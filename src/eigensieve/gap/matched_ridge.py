"""The ridge that a network behaves as if it had, read from how much of each mode it has fitted.

Stopping early holds back the small modes much as a ridge does. So do the kinks of ReLU, on which a penalised fit rests.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.gap.fisher import Fisher

_DECADES, _RIDGES_A_DECADE = (3, -10), 30  # around the top eigenvalue


@dataclass(frozen=True)
class MatchedRidge:
    ridge: float
    unexplained: float  # the share of the network's outputs, in squares, that the ridge fit does not reproduce


def match_ridge(fisher: Fisher) -> MatchedRidge:
    """The ridge at which a fit from zero in the tangent kernel has learned as much of the labels as the network has."""
    eigenvalues = fisher.eigenvalues
    # Both are whitened by W and resolved into modes; the labels are the working response of a Newton step.
    weighted = (fisher.hessian @ fisher.problem.outputs[..., None])[..., 0]
    both = torch.stack([weighted, weighted - fisher.gradient])
    fitted, labels = torch.tensordot(both, fisher.response, dims=2) / eigenvalues.sqrt()
    return match_modes(eigenvalues, fitted, labels)


def match_modes(eigenvalues: Tensor, fitted: Tensor, labels: Tensor) -> MatchedRidge:
    """The same, from the network's outputs and the labels along each mode."""
    if not len(eigenvalues):
        return MatchedRidge(math.inf, math.inf)
    count = (_DECADES[0] - _DECADES[1]) * _RIDGES_A_DECADE
    ridges = eigenvalues[0] * torch.logspace(*_DECADES, count).to(eigenvalues)
    fits = labels * eigenvalues / (eigenvalues + ridges[:, None])
    best = int(((fits - fitted) @ labels).abs().argmin())
    return MatchedRidge(float(ridges[best]), float((fits[best] - fitted).square().sum() / fitted.square().sum()))
