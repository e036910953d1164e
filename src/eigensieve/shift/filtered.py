"""A filter in place of the posterior, to try the paper's criterion on a table.

The whole source model counts as one full step from a constant, and the filter gives each of its modes a gain. The
trusted fit that it is judged against starts from the same constant, and sees the trusted rows alone. What the modes do
not span takes their mean gain.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.linearized import LinearizedUpdate
from eigensieve.modes.gains import Evidence, Filter, gains_of
from eigensieve.shift.hyperpriors import UNTRAINED_KERNEL
from eigensieve.shift.posterior import infer
from eigensieve.shift.prior import ShiftPrior
from eigensieve.shift.sampled import Sampled
from eigensieve.shift.table import TableFit
from eigensieve.shift.terms import Noise, OpenModes, Points

_FOLDS = 10


def filtered_alone(fit: TableFit, filter: Filter) -> LinearizedUpdate:
    """Without trusted rows."""
    return _with_gains(fit, filter, *_learned(fit), None)


def filtered(
    fit: TableFit, filter: Filter, trusted: Encoded, generator: torch.Generator
) -> tuple[LinearizedUpdate, Tensor]:
    """The fit and its left-out outputs. A mask has no closed form for those, so trusted rows are cross-validated."""
    (origin, learned), points = _learned(fit), Points(fit, trusted.x)
    every_mode = OpenModes(math.inf, "every mode", UNTRAINED_KERNEL)
    alone = ShiftPrior(
        replace(fit, update=LinearizedUpdate(intercept=origin)), [every_mode, Noise()], [Sampled("alone")]
    )

    def fitted_to(rows: Encoded) -> LinearizedUpdate:
        own_fit = infer(alone, rows, generator, stack=False).update.tangent if len(rows) else None
        asked = torch.zeros_like(learned) if own_fit is None else fit.modes.project(own_fit)
        return _with_gains(fit, filter, origin, learned, asked)

    left_out = points.under(fit.update)
    for held in _folds(trusted, generator):
        left_out[held] = points.under(fitted_to(trusted.take(~held)))[held]
    return fitted_to(trusted), left_out


def _learned(fit: TableFit) -> tuple[Tensor, Tensor]:
    """The constant, and the coefficients of the rest."""
    origin = Points(fit, fit.typical).under(fit.update).mean(0)
    return origin, fit.in_modes(fit.update - LinearizedUpdate(intercept=origin))


def _with_gains(
    fit: TableFit, filter: Filter, origin: Tensor, learned: Tensor, asked: Tensor | None
) -> LinearizedUpdate:
    """The filter sees one output at a time, and no mode that training cannot see."""
    eigenvalues = fit.modes.eigenvalues[fit.modes.eigenvalues > 0]
    seen, gains = slice(len(eigenvalues)), []
    for output, own in enumerate(learned[seen].T):
        theirs = None if asked is None else -eigenvalues.sqrt() * asked[seen, output]
        gains.append(gains_of(filter, Evidence(eigenvalues, -eigenvalues.sqrt() * own, theirs, lr=1.0)))
    mean, change = torch.stack(gains).mean().nan_to_num(1.0), torch.zeros_like(learned)
    change[seen] = (torch.stack(gains, dim=1) - mean) * learned[seen]
    return fit.update * mean + LinearizedUpdate(tangent=fit.modes.as_update(change), intercept=(1 - mean) * origin)


def _folds(trusted: Encoded, generator: torch.Generator) -> Iterator[Tensor]:
    codes = torch.arange(len(trusted)) if trusted.groups is None else trusted.groups.cpu()
    folds = (torch.randperm(int(codes.max()) + 1, generator=generator)[codes] % _FOLDS).to(trusted.x.device)
    return (folds == fold for fold in folds.unique())
