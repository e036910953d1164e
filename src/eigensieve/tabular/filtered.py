"""A filter in place of the posterior, to try the paper's criterion on a table.

The whole training fit counts as one full step from a constant, and the filter gives each of its modes a gain. The
trusted fit that it is judged against starts from the same constant, and sees the trusted rows alone.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.modes.gains import Evidence, Filter, gains_of
from eigensieve.posterior.beliefs import UNTRAINED_SHAPE
from eigensieve.posterior.posterior import infer
from eigensieve.posterior.prior import Prior
from eigensieve.posterior.sampled import Sampled
from eigensieve.posterior.terms import Noise, OpenModes
from eigensieve.tabular.training_fit import TrainingFit

_FOLDS = 10


def filtered(
    fit: TrainingFit, filter: Filter, trusted: Encoded | None, generator: torch.Generator
) -> tuple[Fold, Tensor]:
    """The fit and its left-out outputs. A mask has no closed form for those, so trusted rows are cross-validated."""
    origin = fit.landmark_outputs[: len(fit.landmarks)].mean(0)
    learned = fit.in_modes(fit.fold, origin)
    if trusted is None:
        change = _change(fit, filter, learned, None)
        return fit.fold + Fold(tangent=fit.modes.fold(change)), fit.left_out + fit.features(fit.scored.x) @ change

    every_mode = OpenModes(math.inf, "every mode", UNTRAINED_SHAPE)
    alone = Prior(replace(fit, fold=Fold(intercept=origin)), [every_mode, Noise()], [Sampled("alone")])

    def change_from(rows: Encoded) -> Tensor:
        own_fit = infer(alone, rows, generator, stack=False).fold.tangent if len(rows) else None
        return _change(
            fit, filter, learned, torch.zeros_like(learned) if own_fit is None else fit.modes.project(own_fit)
        )

    features = fit.features(trusted.x)
    left_out = fit.at(trusted.x)
    for held in _folds(trusted, generator):
        left_out[held] += features[held] @ change_from(trusted.take(~held))
    return fit.fold + Fold(tangent=fit.modes.fold(change_from(trusted))), left_out


def _change(fit: TrainingFit, filter: Filter, learned: Tensor, asked: Tensor | None) -> Tensor:
    """What the filter adds to the coefficients. It sees one output at a time, and no mode that training cannot see."""
    eigenvalues = fit.modes.eigenvalues[fit.modes.eigenvalues > 0]
    seen, change = slice(len(eigenvalues)), torch.zeros_like(learned)
    for output, own in enumerate(learned[seen].T):
        theirs = None if asked is None else -eigenvalues.sqrt() * asked[seen, output]
        gains = gains_of(filter, Evidence(eigenvalues, -eigenvalues.sqrt() * own, theirs, lr=1.0))
        change[seen, output] = (gains - 1) * own
    return change


def _folds(trusted: Encoded, generator: torch.Generator) -> Iterator[Tensor]:
    codes = torch.arange(len(trusted)) if trusted.groups is None else trusted.groups.cpu()
    folds = (torch.randperm(int(codes.max()) + 1, generator=generator)[codes] % _FOLDS).to(trusted.x.device)
    return (folds == fold for fold in folds.unique())
