"""A filter in place of the posterior, to try the paper's criterion on a table.

The whole training fit counts as one full step from a constant, and the filter gives each of its modes a gain. The
trusted fit that it is judged against starts from the same constant, and sees the trusted rows alone.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold, combine
from eigensieve.modes.gains import Evidence, Filter, gains_of
from eigensieve.posterior.conditioning import Process, condition, first_sites, settled_sites
from eigensieve.tabular.training_fit import TrainingFit
from eigensieve.tabular.update import Updated

_FOLDS = 10
_VARIANCES = (0.3, 3.0, 30.0)  # of the trusted fit's prior
_NOISES = (0.01, 0.1, 0.5)  # of a numeric label, as shares of its variance
_SITE_ROUNDS = 4


def filtered(fit: TrainingFit, filter: Filter, trusted: Encoded | None, generator: torch.Generator) -> Updated:
    """A mask has no closed-form leave-one-out, so the trusted rows are scored by cross-validation."""
    origin = fit.landmark_outputs[: fit.training_landmarks].mean(0)
    learned = fit.in_modes(fit.fold, origin)
    if trusted is None:
        change = _change(fit, filter, learned, None)
        return Updated(_moved(fit, change), fit.ridge.left_out + fit.features(fit.scored.x) @ change)

    features = fit.features(trusted.x)

    def change_from(rows: Tensor) -> Tensor:
        return _change(fit, filter, learned, _trusted_fit(fit, features[rows], trusted.y[rows], origin))

    left_out = fit.network.outputs(trusted.x) + features @ fit.ridge.coefficients
    for held in _folds(trusted, generator):
        left_out[held] += features[held] @ change_from(~held)
    return Updated(_moved(fit, change_from(torch.ones_like(held))), left_out)


def _change(fit: TrainingFit, filter: Filter, learned: Tensor, asked: Tensor | None) -> Tensor:
    """What the filter adds to the coefficients. It sees one output at a time, and no mode that training cannot see."""
    eigenvalues = fit.modes.eigenvalues[fit.modes.eigenvalues > 0]
    seen, change = slice(len(eigenvalues)), torch.zeros_like(learned)
    for output, own in enumerate(learned[seen].T):
        theirs = None if asked is None else -eigenvalues.sqrt() * asked[seen, output]
        gains = gains_of(filter, Evidence(eigenvalues, -eigenvalues.sqrt() * own, theirs, lr=1.0))
        change[seen, output] = (gains - 1) * own
    return change


def _trusted_fit(fit: TrainingFit, features: Tensor, targets: Tensor, origin: Tensor) -> Tensor:
    """The ridge fit's coefficients, at whichever of a few strengths has the most evidence."""
    if not len(targets):
        return features.T @ targets
    objective, kernel, identity = fit.objective, features @ features.T, torch.eye(len(targets)).to(features)
    fits = []
    for variance in _VARIANCES:
        for noise in _NOISES if objective.has_noise else (1e-6,):
            process = Process(origin.expand_as(targets), variance * kernel + noise * identity)
            sites = settled_sites(process, first_sites(process, targets, objective), targets, objective, _SITE_ROUNDS)
            state = condition(process, sites, targets, objective)
            fits.append((float(state.log_evidence), variance * state.duals))
    return features.T @ max(fits, key=lambda each: each[0])[1]


def _folds(trusted: Encoded, generator: torch.Generator) -> Iterator[Tensor]:
    codes = torch.arange(len(trusted)) if trusted.groups is None else trusted.groups.cpu()
    folds = (torch.randperm(int(codes.max()) + 1, generator=generator)[codes] % _FOLDS).to(trusted.x.device)
    return (folds == fold for fold in folds.unique())


def _moved(fit: TrainingFit, change: Tensor) -> Fold:
    return combine([(1.0, fit.fold), (1.0, Fold(0 * fit.fold.scale, fit.modes.fold(change), 0 * change[0]))])
