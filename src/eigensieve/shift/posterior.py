"""The posterior after the trusted rows.

A few dozen rows cannot pin the hyperparameters down. So we try many values, fit a Gaussian process under each, and
average the fits. Dividing a fit's weight by one row's own density gives the weight that it would have had without that
row, so leave-one-out also allows for the hyperparameters having been learned.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from eigensieve.kernel.rows import Inputs
from eigensieve.labelled import Labelled
from eigensieve.linearized import LinearizedUpdate
from eigensieve.objective.objective import SquaredError
from eigensieve.shift.conditioning import Conditioned, PseudoObservations, by_slot, group_totals
from eigensieve.shift.hyperpriors import (
    LOGITS_PER_INDICATOR,
    SHARPNESS_DEVIATION,
    STACKED_SHARES,
)
from eigensieve.shift.prior import Component, Draws, Scaled, Shift, ShiftPrior
from eigensieve.shift.sampled import Sampled
from eigensieve.shift.terms import Kernel, Noise, Points
from eigensieve.stats.intervals import Floats
from eigensieve.stats.tails import LEAST_PROBABILITY, OUTLIER_BELOW, inlier_probabilities

_MOST_FITS_USED = 256
_MOST_REFITS = 3
_SETTLED = 0.15


@dataclass(frozen=True)
class Posterior:
    prior: ShiftPrior
    trusted: Labelled[Inputs]
    update: LinearizedUpdate  # its mean, as weights
    left_out: Tensor  # (rows, outputs): each trusted row's outputs under the posterior that lacks its group
    left_out_variance: Tensor  # (rows, outputs), noise included
    probabilities: Mapping[str, Tensor]  # of the components
    draws: Draws

    def mean(self, x: Inputs) -> Tensor:
        """The (rows, outputs) to predict from. Logits are already cooled for their variance."""
        return Points(self.prior.learned, x).under(self.update)

    def variance(self, x: Inputs, fits_used: int = _MOST_FITS_USED) -> Tensor:
        """Of the (rows, outputs) of new rows in new groups, noise included. Stacking does not change it."""
        points, scaled, draws = Points(self.prior.learned, x), Scaled(self.prior, self.trusted), self.draws
        means, across = scaled.means(points), scaled.kernels(points, scaled.trusted)
        own, (used, shares), fits = scaled.diagonals(points), self._even_sample(fits_used), []
        for hyperparameters, duals, observations in zip(
            draws.hyperparameters[used], draws.duals[used], draws.observation_variances[used], strict=True
        ):
            factors, variances = scaled.shift.split(hyperparameters)
            kernel = torch.tensordot(variances, across, dims=1)
            known = (
                kernel
                @ Conditioned(
                    scaled.shift.process(hyperparameters), PseudoObservations(self.trusted.y, observations)
                ).precision
            )
            mean = by_slot(torch.tensordot(factors, means, dims=1), len(kernel)) + kernel @ duals
            fits.append((mean, variances @ own - (known * kernel).sum(1)))
        centres, within = map(torch.stack, zip(*fits, strict=True))
        between = torch.tensordot(shares, (centres - torch.tensordot(shares, centres, dims=1)).square(), dims=1)
        return (between + (shares @ within)[:, None]).view(points.outputs.shape)

    def noise(self, x: Inputs, fits_used: int = _MOST_FITS_USED) -> Tensor:
        """The part of `variance` that no more rows would remove, for each slot: (slots, 1)."""
        kernel_terms = [term for term in self.prior.terms if isinstance(term, Kernel)]
        noises = replace(self.prior, terms=[term for term in kernel_terms if isinstance(term, Noise)])
        (used, shares), is_noise = self._even_sample(fits_used), [isinstance(term, Noise) for term in kernel_terms]
        variances = self.draws.hyperparameters[used, -len(kernel_terms) :][:, is_noise].exp()
        return (shares @ variances @ Scaled(noises, self.trusted).diagonals(Points(self.prior.learned, x)))[:, None]

    def _even_sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Some of the draws, and their shares."""
        weights = self.draws.log_weights.softmax(0)
        steps = (torch.arange(count).to(weights) + 0.5) / count
        used, counts = torch.searchsorted(weights.cumsum(0), steps).unique(return_counts=True)
        return used, counts.to(weights) / count


@dataclass(frozen=True)
class _Average:
    """A posterior whose mean is still a few factors. As weights it takes a copy of the network for each output."""

    kept: Tensor  # the factor on the source model
    factors: Tensor  # on the mean functions
    duals: Tensor  # (kernels, slots, columns)
    left_out: Tensor
    left_out_variance: Tensor
    probabilities: Mapping[str, Tensor]
    draws: Draws


def infer(prior: ShiftPrior, trusted: Labelled[Inputs], generator: torch.Generator, *, stack: bool = True) -> Posterior:
    """`trusted.y` are the (rows, outputs) targets, and any weights are the probabilities that they are inliers."""
    scaled = Scaled(prior, trusted)
    fit = _fit(scaled.shift, prior.components, generator, stack)
    update = scaled.as_update(fit.factors, fit.duals) + prior.learned.update * fit.kept
    return Posterior(prior, trusted, update, fit.left_out, fit.left_out_variance, fit.probabilities, fit.draws)


def infer_left_out(prior: ShiftPrior, trusted: Labelled[Inputs], generator: torch.Generator) -> Tensor:
    """The posterior's `left_out` alone."""
    return _fit(Scaled(prior, trusted).shift, prior.components, generator, stack=True).left_out


def _fit(shift: Shift, components: Sequence[Component], generator: torch.Generator, stack: bool) -> _Average:
    own = _averaged(shift, components, generator)
    if not stack or shift.objective.has_noise or shift.free < 2:
        return own
    means, targets = map(shift.objective.centred, (shift.means, shift.targets))
    as_numbers = replace(shift, base=torch.zeros_like(targets), means=means, targets=targets, objective=SquaredError())
    return _stacked(own, _averaged(as_numbers, [Sampled("indicators")], generator), shift)


def _averaged(shift: Shift, components: Sequence[Component], generator: torch.Generator) -> _Average:
    each = [component.draw(shift, generator) for component in components]
    draws = Draws(*map(torch.cat, zip(*(vars(part).values() for part in each), strict=True)))
    shares, without_row = weigh(draws.log_weights, draws.left_out_log_density)
    weights, (factors, variances) = shares / draws.temperatures, shift.split(draws.hyperparameters)
    duals = torch.tensordot((weights[:, None] * variances).T, draws.duals, dims=1)
    left_out = ((without_row / draws.temperatures[:, None])[..., None] * draws.left_out).sum(0)
    within = draws.left_out_variance.view(*without_row.shape, -1)
    variance = (without_row[..., None] * (within + (draws.left_out - left_out).square())).sum(0)
    parts = zip(components, shares.split([len(part.hyperparameters) for part in each]), strict=True)
    probabilities = {one.name: part.sum() for one, part in parts}
    return _Average(weights.sum(), weights @ factors, duals, left_out, variance, probabilities, draws)


def infer_robustly(
    priors: Sequence[ShiftPrior], trusted: Sequence[Labelled[Inputs]], generator: torch.Generator
) -> tuple[list[Posterior], Tensor]:
    """A posterior for each view of the same labels, and each label's probability of being an inlier.

    Every row starts in, so that rows which are far off but agree with each other stay in.
    """
    posteriors = [infer(prior, rows, generator) for prior, rows in zip(priors, trusted, strict=True)]
    inliers = torch.ones_like(trusted[0].y[:, 0])
    for refits in range(_MOST_REFITS if priors[0].learned.tails else 0):
        odds = [
            _log_odds(each, rows.y, with_outliers=not refits) for each, rows in zip(posteriors, trusted, strict=True)
        ]
        latest = inliers.new_tensor(inlier_probabilities(odds))
        latest = latest.where(latest >= OUTLIER_BELOW, 0)  # even a third of an outlier would steer a few rows
        if (latest - inliers).abs().max() < _SETTLED and not inliers[latest == 0].any():
            break
        inliers, weights = latest, latest.clamp(min=LEAST_PROBABILITY)
        labels = [_mended(rows.y, inliers > 0, fit.left_out) for fit, rows in zip(posteriors, trusted, strict=True)]
        views = [replace(rows, y=y, weights=weights) for rows, y in zip(trusted, labels, strict=True)]
        posteriors = [infer(prior, rows, generator) for prior, rows in zip(priors, views, strict=True)]
    return posteriors, inliers


def _mended(labels: Tensor, kept: Tensor, left_out: Tensor) -> Tensor:
    """A plain outlier is replaced, as no finite noise could hide one of any size.

    It has moved the hyperparameters, and so its own prediction, which is therefore kept within the other labels.
    """
    others = labels[kept] if kept.any() else labels
    return labels.where(kept[:, None], left_out.clamp(others.amin(0), others.amax(0)))


def _log_odds(posterior: Posterior, targets: Tensor, *, with_outliers: bool) -> Floats:
    """That each row is an inlier, by the output that fits worst.

    Outliers distort the first fit. Correct labels then get large residuals too, which masks the outliers. So in a
    posterior `with_outliers`, a row counts by the source model's residual where that is smaller.
    """
    learned, residuals = posterior.prior.learned, targets - posterior.left_out
    if with_outliers:
        unmoved = targets - Points(learned, posterior.trusted.x).under(learned.update)
        residuals, unmoved = (each - each.median(0).values for each in (residuals, unmoved))
        residuals = residuals.where(residuals.abs() < unmoved.abs(), unmoved)
    outputs = zip(learned.tails, residuals.T.cpu().numpy(), posterior.left_out_variance.T.cpu().numpy(), strict=True)
    return np.min([tail.log_odds(each, variance**0.5) for tail, each, variance in outputs], axis=0)


def weigh(log_weights: Tensor, left_out_log_density: Tensor) -> tuple[Tensor, Tensor]:
    """Each fit's share, and its (fits, rows) shares had a row's group been left out."""
    return log_weights.softmax(0), (log_weights[:, None] - left_out_log_density).softmax(0)


def _stacked(own: _Average, squares: _Average, shift: Shift) -> _Average:
    """Mix the softmax fit of three classes or more with least squares on their one-hot labels.

    Where classes share a kernel, the softmax fit gives a row one curvature for all its logits. That costs it most where
    a shift is large, and there least squares, which is exact under a shared kernel, does better.
    """
    like, loss = own.left_out, shift.objective.loss
    share, z = torch.cartesian_prod(like.new_tensor(STACKED_SHARES), torch.linspace(-2.4, 2.4, 9).to(like)).T
    mixes = torch.stack([1 - share, LOGITS_PER_INDICATOR * share], dim=1) * (SHARPNESS_DEVIATION * z).exp()[:, None]
    # The probability that nothing shifted goes to the softmax fit as it is.
    unshifted = own.probabilities.get("unshifted", like.new_zeros(()))
    mixes = torch.cat([like.new_tensor([[1.0, 0.0]]), mixes])
    prior = torch.cat([unshifted[None], (1 - unshifted).clamp(min=0) * (-z.square() / 2).softmax(0)])

    log_density = torch.stack([-loss(a * own.left_out + b * squares.left_out, shift.targets) for a, b in mixes])
    shares, without_row = weigh(prior.log() + log_density.sum(1), group_totals(log_density, shift.groups))
    (on_own, on_squares), (row_own, row_squares) = shares @ mixes, (mixes.T @ without_row)[..., None]
    left_out = row_own * own.left_out + row_squares * squares.left_out
    factors, duals = (
        own.factors * on_own + squares.factors * on_squares,
        own.duals * on_own + squares.duals * on_squares,
    )
    return replace(own, kept=own.kept * on_own, factors=factors, duals=duals, left_out=left_out)
