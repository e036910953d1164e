"""The posterior after the trusted rows, averaged over the settings of the prior.

A few dozen rows cannot pin the settings down, so none is picked. Dividing a fit's weight by one row's own density gives
the weight it would have had without that row, so leave-one-out also allows for the settings having been learned.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.kernel.rows import Inputs
from eigensieve.labelled import Labelled
from eigensieve.linearized import Fold
from eigensieve.objective.objective import SquaredError
from eigensieve.posterior.beliefs import (
    DISCOUNTED_BELOW,
    LEAST_CHANCE,
    LOGITS_PER_INDICATOR,
    SHARPNESS_DEVIATION,
    STACKED_SHARES,
)
from eigensieve.posterior.conditioning import Conditioned, Sites, by_slot, group_totals
from eigensieve.posterior.prior import Draws, Hypothesis, Prior, Scaled, Shift
from eigensieve.posterior.sampled import Sampled
from eigensieve.posterior.tails import usual_chances
from eigensieve.posterior.terms import Effect, Noise, Points

_MOST_FITS_USED = 256
_MOST_REFITS = 3
_CHANCES_SETTLED = 0.15


@dataclass(frozen=True)
class Posterior:
    prior: Prior
    trusted: Labelled[Inputs]
    fold: Fold  # its mean, as weights
    left_out: Tensor  # (rows, outputs): each trusted row's outputs under the posterior that lacks its group
    left_out_variance: Tensor  # (rows, outputs), noise included
    probabilities: Mapping[str, Tensor]  # of the hypotheses
    draws: Draws

    def mean(self, x: Inputs) -> Tensor:
        """The (rows, outputs) to predict from. Logits are already cooled for their variance."""
        return Points(self.prior.learned, x).under(self.fold)

    def variance(self, x: Inputs, fits_used: int = _MOST_FITS_USED) -> Tensor:
        """Of the (rows, outputs) of new rows in new groups, noise included. Stacking does not change it."""
        points, scaled, draws = Points(self.prior.learned, x), Scaled(self.prior, self.trusted), self.draws
        means, across = scaled.means(points), scaled.kernels(points, scaled.trusted)
        own, (used, shares), fits = scaled.diagonals(points), self._even_sample(fits_used), []
        for settings, duals, sites in zip(
            draws.settings[used], draws.duals[used], draws.site_variances[used], strict=True
        ):
            factors, variances = scaled.shift.split(settings)
            kernel = torch.tensordot(variances, across, dims=1)
            known = kernel @ Conditioned(scaled.shift.process(settings), Sites(self.trusted.y, sites)).precision
            mean = by_slot(torch.tensordot(factors, means, dims=1), len(kernel)) + kernel @ duals
            fits.append((mean, variances @ own - (known * kernel).sum(1)))
        centres, within = map(torch.stack, zip(*fits, strict=True))
        between = torch.tensordot(shares, (centres - torch.tensordot(shares, centres, dims=1)).square(), dims=1)
        return (between + (shares @ within)[:, None]).view(points.outputs.shape)

    def noise(self, x: Inputs, fits_used: int = _MOST_FITS_USED) -> Tensor:
        """The part of `variance` that no more rows would remove, for each slot: (slots, 1)."""
        effects = [term for term in self.prior.terms if isinstance(term, Effect)]
        noises = replace(self.prior, terms=[term for term in effects if isinstance(term, Noise)])
        (used, shares), is_noise = self._even_sample(fits_used), [isinstance(term, Noise) for term in effects]
        variances = self.draws.settings[used, -len(effects) :][:, is_noise].exp()
        return (shares @ variances @ Scaled(noises, self.trusted).diagonals(Points(self.prior.learned, x)))[:, None]

    def _even_sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Some of the draws, and their shares."""
        weights = self.draws.log_weights.softmax(0)
        steps = (torch.arange(count).to(weights) + 0.5) / count
        used, counts = torch.searchsorted(weights.cumsum(0), steps).unique(return_counts=True)
        return used, counts.to(weights) / count

    def with_rows(self, more: Labelled[Inputs], generator: torch.Generator) -> "Posterior":
        return infer(self.prior, self.trusted.followed_by([more]), generator)


@dataclass(frozen=True)
class _Average:
    """A posterior whose mean is still a few factors. As weights it takes a copy of the network for each output."""

    kept: Tensor  # the factor on the training fit
    factors: Tensor  # on the trends
    duals: Tensor  # (effects, slots, columns)
    left_out: Tensor
    left_out_variance: Tensor
    probabilities: Mapping[str, Tensor]
    draws: Draws


def infer(prior: Prior, trusted: Labelled[Inputs], generator: torch.Generator, *, stack: bool = True) -> Posterior:
    """`trusted.y` are the (rows, outputs) targets, and any weights are the chances that they are usual."""
    scaled = Scaled(prior, trusted)
    fit = _fit(scaled.shift, prior.hypotheses, generator, stack)
    fold = scaled.fold(fit.factors, fit.duals) + prior.learned.fold * fit.kept
    return Posterior(prior, trusted, fold, fit.left_out, fit.left_out_variance, fit.probabilities, fit.draws)


def infer_left_out(prior: Prior, trusted: Labelled[Inputs], generator: torch.Generator) -> Tensor:
    """The posterior's `left_out` alone."""
    return _fit(Scaled(prior, trusted).shift, prior.hypotheses, generator, stack=True).left_out


def _fit(shift: Shift, hypotheses: Sequence[Hypothesis], generator: torch.Generator, stack: bool) -> _Average:
    own = _averaged(shift, hypotheses, generator)
    if not stack or shift.objective.has_noise or shift.free < 2:
        return own
    means, targets = map(shift.objective.centred, (shift.means, shift.targets))
    as_numbers = replace(shift, base=torch.zeros_like(targets), means=means, targets=targets, objective=SquaredError())
    return _stacked(own, _averaged(as_numbers, [Sampled("indicators")], generator), shift)


def _averaged(shift: Shift, hypotheses: Sequence[Hypothesis], generator: torch.Generator) -> _Average:
    each = [hypothesis.draw(shift, generator) for hypothesis in hypotheses]
    draws = Draws(*map(torch.cat, zip(*(vars(part).values() for part in each), strict=True)))
    shares, without_row = weigh(draws.log_weights, draws.left_out_log_density)
    weights, (factors, variances) = shares / draws.temperatures, shift.split(draws.settings)
    duals = torch.tensordot((weights[:, None] * variances).T, draws.duals, dims=1)
    left_out = ((without_row / draws.temperatures[:, None])[..., None] * draws.left_out).sum(0)
    within = draws.left_out_variance.view(*without_row.shape, -1)
    variance = (without_row[..., None] * (within + (draws.left_out - left_out).square())).sum(0)
    parts = zip(hypotheses, shares.split([len(part.settings) for part in each]), strict=True)
    probabilities = {one.name: part.sum() for one, part in parts}
    return _Average(weights.sum(), weights @ factors, duals, left_out, variance, probabilities, draws)


def infer_robustly(
    priors: Sequence[Prior], trusted: Sequence[Labelled[Inputs]], generator: torch.Generator
) -> tuple[list[Posterior], Tensor]:
    """A posterior for each view of the same labels, and each label's chance of being usual.

    Every row starts in, so that rows which are far off but agree with each other stay in.
    """
    posteriors = [infer(prior, rows, generator) for prior, rows in zip(priors, trusted, strict=True)]
    chances = torch.ones_like(trusted[0].y[:, 0])
    for refits in range(_MOST_REFITS if priors[0].learned.tails else 0):
        odds = [
            _log_odds(each, rows.y, with_mistakes=not refits) for each, rows in zip(posteriors, trusted, strict=True)
        ]
        latest = usual_chances(odds)
        latest = latest.where(latest >= DISCOUNTED_BELOW, 0)  # even a third of a wild label would steer a few rows
        if (latest - chances).abs().max() < _CHANCES_SETTLED and not chances[latest == 0].any():
            break
        chances, weights = latest, latest.clamp(min=LEAST_CHANCE)
        labels = [_mended(rows.y, chances > 0, fit.left_out) for fit, rows in zip(posteriors, trusted, strict=True)]
        views = [replace(rows, y=y, weights=weights) for rows, y in zip(trusted, labels, strict=True)]
        posteriors = [infer(prior, rows, generator) for prior, rows in zip(priors, views, strict=True)]
    return posteriors, chances


def _mended(labels: Tensor, kept: Tensor, left_out: Tensor) -> Tensor:
    """A plain mistake is replaced, as no finite noise could hide one of any size.

    It has moved the settings, and so its own prediction, which is therefore kept within the other labels.
    """
    others = labels[kept] if kept.any() else labels
    return labels.where(kept[:, None], left_out.clamp(others.amin(0), others.amax(0)))


def _log_odds(posterior: Posterior, targets: Tensor, *, with_mistakes: bool) -> Tensor:
    """Of each row's least usual output.

    A posterior `with_mistakes` misses the right labels too, and the mistakes hide among those misses. So there a row
    counts by the training fit's residual where that is smaller.
    """
    learned, residuals = posterior.prior.learned, targets - posterior.left_out
    if with_mistakes:
        unmoved = targets - Points(learned, posterior.trusted.x).under(learned.fold)
        residuals, unmoved = (each - each.median(0).values for each in (residuals, unmoved))
        residuals = residuals.where(residuals.abs() < unmoved.abs(), unmoved)
    outputs = zip(learned.tails, residuals.T, posterior.left_out_variance.T, strict=True)
    return torch.stack([tail.log_odds(each, variance.sqrt()) for tail, each, variance in outputs]).amin(0)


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
    # The chance that nothing shifted goes to the softmax fit as it is.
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
