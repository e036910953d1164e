"""The estimators' fit, on encoded rows: the trusted rows' update on each scale, and the scales together."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.kernel.memory import capacity, require_memory
from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.modes.gains import Filter
from eigensieve.posterior import beliefs
from eigensieve.posterior.conditioning import group_totals
from eigensieve.posterior.posterior import Posterior, infer_robustly, weigh
from eigensieve.progress import Progress, silent
from eigensieve.tabular.filtered import filtered
from eigensieve.tabular.network import Architecture
from eigensieve.tabular.outliers import Outliers
from eigensieve.tabular.predictor import FoldedNetwork
from eigensieve.tabular.scales import LogScale, Scales
from eigensieve.tabular.spread import Residuals, Spread, doubt_of
from eigensieve.tabular.terms import table_prior
from eigensieve.tabular.training import Trained

# Measured peaks: bytes for the modes, matrices among the trusted rows, and copies of the weights for each output.
_MODES_BYTES, _TRUSTED_MATRICES, _WEIGHT_COPIES = 0.5e9, 14, 6


@dataclass(frozen=True)
class Updated:
    """The scored rows are the trusted ones, if there are any."""

    folds: list[Fold]  # one for each training fit, and for a number, then its doubt
    posteriors: list[Posterior]
    scored: Encoded
    chances: Tensor  # that their labels are usual
    left_out: Tensor  # the outputs on them
    predicted: Tensor  # from those: probabilities, or a column of means
    scales: Scales | None = None
    spread: Spread | None = None

    @property
    def lead(self) -> int:
        """The training fit that has the largest share in the prediction."""
        return _leading_scale(self.scales)


@dataclass(frozen=True)
class Fitted:
    model: FoldedNetwork  # on the CPU
    trained: Trained
    updated: Updated
    trusted: Encoded | None

    def decoded(self, outputs: Tensor) -> Tensor:
        """The leading fit's outputs as probabilities, or as a column of means."""
        scales, lead = self.updated.scales, self.updated.lead
        return self.trained.fits[lead].objective.predict(outputs) if scales is None else scales.decode(outputs, lead)


def correct(
    trained: Trained,
    trusted: Encoded | None,
    scales: Scales | None,
    filter: Filter | None,
    generator: torch.Generator,
    outliers: Outliers,
    progress: Progress = silent,
) -> Fitted:
    """All that follows the training rows."""
    told = silent if trusted is None else progress
    told("Weighing the trusted rows", 0, 1)
    updated = update(trained, trusted, scales, filter, generator, outliers)
    told("Weighing the trusted rows", 1, 1)
    model = FoldedNetwork.stored(copy.deepcopy(trained.fits[updated.lead].net), updated.folds).cpu()
    return Fitted(model, trained, updated, trusted)


def check_memory(trusted_rows: int, shape: Architecture, device: torch.device) -> None:
    weights = shape.members * shape.width * (shape.inputs + shape.width + shape.outputs) + 2 * shape.width**2
    fixed = _MODES_BYTES + 8 * _WEIGHT_COPIES * shape.outputs * weights
    what = f"A fit of width {shape.width}" + ("" if shape.numbers else f" with {shape.outputs} classes")
    require_memory(fixed, device, what, "Pass a smaller width, join rare classes, or allow it more memory.")
    if (needed := fixed + 8 * _TRUSTED_MATRICES * trusted_rows**2) > (limit := capacity(device)):
        most = math.isqrt(int(limit - fixed) // (8 * _TRUSTED_MATRICES)) // 100 * 100
        remedy = f"That allows about {most:,} trusted rows. Add the rest to the training rows."
        require_memory(needed, device, f"A fit with {trusted_rows:,} trusted rows", remedy)


def update(
    trained: Trained,
    trusted: Encoded | None,
    scales: Scales | None,
    filter: Filter | None,
    generator: torch.Generator,
    outliers: Outliers,
) -> Updated:
    """`scales` are a numeric label's."""
    fits = trained.fits
    posteriors: list[Posterior] = []
    views = [] if trusted is None else [replace(trusted, y=trusted.y[:, fit.columns]) for fit in fits]
    scored, chances = (
        (trained.held_out, trained.held_out_chances) if trusted is None else (trusted, trusted.y.new_ones(len(trusted)))
    )
    results = [(fit.fold, fit.left_out) for fit in fits]
    if filter is not None:
        results = [filtered(fit, filter, views[index] if views else None, generator) for index, fit in enumerate(fits)]
    elif trusted is not None:
        priors = [table_prior(fit, rows) for fit, rows in zip(fits, views, strict=True)]
        posteriors, chances = infer_robustly(priors, views, generator)
        results = [(each.fold, each.left_out) for each in posteriors]
    folds, left_out = [fold for fold, _ in results], torch.cat([outputs for _, outputs in results], dim=1)
    if scales is None:
        return Updated(folds, posteriors, scored, chances, left_out, fits[0].objective.predict(left_out))

    training = _Predicted(trained.held_out, trained.held_out_chances, torch.cat([fit.left_out for fit in fits], dim=1))
    own = _Predicted(scored, chances, left_out)
    scales, means = _mixed(scales, training, own)
    usual = training.residuals(scales, scales.mean(training.outputs), torch.zeros_like(training.chances))
    doubt, doubts = Fold(), torch.zeros_like(means)
    if posteriors:
        doubt, doubts = doubt_of(posteriors[_leading_scale(scales)], fits[0])
        misses, discounted = (scored.y[:, 0] - means).cpu().numpy(), (chances < beliefs.DISCOUNTED_BELOW).cpu().numpy()
        are_real, added, without_row = outliers.shown_by(misses, discounted)
        chances = chances.where(~torch.from_numpy(are_real).to(chances.device), 1)
        scales, means = replace(scales, outliers=added), means + means.new_tensor(without_row)
        own = replace(own, chances=chances)
    residuals = own.residuals(scales, means, doubts)
    spread = Spread.of(residuals, None) if trusted is None else Spread.of(usual, residuals)
    return Updated([*folds, doubt], posteriors, scored, chances, left_out, means[:, None], scales, spread)


@dataclass(frozen=True)
class _Predicted:
    """Rows with their left-out outputs on every scale."""

    rows: Encoded
    chances: Tensor
    outputs: Tensor

    @property
    def weights(self) -> Tensor:
        return self.chances if self.rows.weights is None else self.chances * self.rows.weights

    def residuals(self, scales: Scales, means: Tensor, doubts: Tensor) -> Residuals:
        return Residuals(self.rows.y[:, 0] - means, scales.level(means), doubts, self.weights)

    def smear(self, log: LogScale) -> float:
        """Rows count by their level, as they do in the squared error."""
        shares = (self.weights.log() + (self.outputs[:, 1] * log.unit + log.centre).clamp(max=log.top)).log_softmax(0)
        residuals = (self.rows.y[:, 1] - self.outputs[:, 1]) * log.unit
        return float((shares + residuals).logsumexp(0) - shares.exp() @ residuals)

    def log_densities(self, means: Tensor) -> Tensor:
        """Of each row under each of (candidates, rows) means."""
        squares = self.weights * (self.rows.y[:, 0] - means).square()
        return -beliefs.LOG_SHARE_TEMPERING * squares / (2 * squares.mean(1).min() + 1e-100)


def _mixed(scales: Scales, training: _Predicted, own: _Predicted) -> tuple[Scales, Tensor]:
    """The scales averaged by their squared error in the label's own units, and the left-out means of that average."""
    if scales.log is None:
        return scales, scales.mean(own.outputs)
    on_own = len(own.rows) / (len(own.rows) + beliefs.TRAINING_WORTH)
    scales = replace(scales, smear=on_own * own.smear(scales.log) + (1 - on_own) * training.smear(scales.log))
    shares: Sequence[float] = [1.0] if scales.log_share == 1 else beliefs.LOG_SHARES
    usual, means = (
        torch.stack([replace(scales, log_share=s).mean(each.outputs) for s in shares]) for each in (training, own)
    )
    log_densities = own.log_densities(means)
    log_weights = beliefs.TRAINING_WORTH * training.log_densities(usual).mean(1) + log_densities.sum(1)
    weights, without_row = weigh(log_weights, group_totals(log_densities, own.rows.groups))
    return replace(scales, log_share=float(weights @ means.new_tensor(shares))), (without_row * means).sum(0)


def _leading_scale(scales: Scales | None) -> int:
    return 0 if scales is None else round(scales.log_share)
