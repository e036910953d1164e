"""From a source model and trusted rows to the posterior, and from that to a predictor."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from eigensieve.encoding.labels import Labels, NumberLabels
from eigensieve.labelled import Encoded
from eigensieve.linearized import LinearizedUpdate
from eigensieve.modes.gains import Filter
from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import Floats
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.means import Bias
from eigensieve.serving.predictor import Predictor, Reference, fingerprints
from eigensieve.shift.filtered import filtered, filtered_alone
from eigensieve.shift.number import Residuals, fitted_spread, log_variance_ratio, mixed_scales
from eigensieve.shift.posterior import Posterior, infer_robustly
from eigensieve.shift.table import TableFit, table_fits, table_prior
from eigensieve.shift.variation import outlook_of
from eigensieve.source.base import with_errors
from eigensieve.source.flips import Flips, weigh_flips
from eigensieve.source.model import HeldOut, SourceModel
from eigensieve.source.preparation import TrustedData
from eigensieve.source.training import Validation
from eigensieve.stats.tails import OUTLIER_BELOW


@dataclass(frozen=True)
class Correction:
    """A predictor, with all that its report needs. It holds rows, so it is never saved."""

    predictor: Predictor
    source: SourceModel
    trusted: TrustedData | None
    scored: Encoded  # on the CPU: the trusted rows, or without those the held-out ones
    inliers: Floats  # the probability that each of their labels is no outlier
    expected: Floats  # for each, without its label: probabilities, or a column of standard means
    unseen: Expansion  # a model that saw none of them
    fits: list[TableFit]  # one for classes, or one for each scale of a number
    updates: list[LinearizedUpdate]  # the corrected model of each
    posteriors: list[Posterior]  # unless a filter took their place
    flips: Flips | None  # between the training rows' classes

    @property
    def leading(self) -> int:
        """The fit that has the largest share in the prediction."""
        labels = self.predictor.labels
        return labels.scales.leading if isinstance(labels, NumberLabels) else 0

    def expected_from(self, outputs: torch.Tensor) -> Floats:
        """What the leading fit's outputs stand for."""
        labels, own = self.predictor.labels, outputs.cpu().numpy()
        return labels.scales.decode(own, self.leading) if isinstance(labels, NumberLabels) else labels.expected(own)


def correct(
    source: SourceModel, trusted: TrustedData, filter: Filter | None, generator: torch.Generator, device: torch.device
) -> Correction:
    source = with_errors(source, trusted) if source.is_given else source
    rows, labels = trusted.rows.to(device), trusted.labels
    flips = weigh_flips(source, trusted.rows.x.numpy(), source.labels.cells(trusted.dataset))
    fits = table_fits(flips.undone_in(source) if flips and flips.are_clear else source, labels, rows.x)
    views = [replace(rows, y=rows.y[:, source.outputs_of(index)]) for index in range(len(fits))]
    posteriors, inliers = list[Posterior](), np.ones(len(rows))
    if filter is None:
        posteriors, probabilities = infer_robustly(
            [table_prior(fit, trusted.has_hidden_groups) for fit in fits], views, generator
        )
        results, inliers = [(each.update, each.left_out) for each in posteriors], probabilities.cpu().numpy()
    else:
        results = [filtered(fit, filter, view, generator) for fit, view in zip(fits, views, strict=True)]
    updates, left_out = [each for each, _ in results], torch.cat([each for _, each in results], dim=1).cpu().numpy()

    expected, spread, extra = labels.expected(left_out), None, []
    if isinstance(labels, NumberLabels):
        training, own = source.held_out, HeldOut(inliers, left_out, trusted.rows.y.numpy())
        scales, means = mixed_scales(labels.scales, training, own, trusted.rows.groups)
        on_training = Residuals.of(training, scales, scales.mean(training.outputs))
        ratio, log_ratios = LinearizedUpdate(), np.zeros(len(rows))
        if posteriors:
            ratio, log_ratios = log_variance_ratio(posteriors[scales.leading], fits[0], trusted.encoder.continuous)
        are_real, added, shifts = source.summary.outliers.shown_by(own.labels[:, 0] - means, inliers < OUTLIER_BELOW)
        inliers, means, scales = np.where(are_real, 1, inliers), means + shifts, replace(scales, outliers=added)
        spread = fitted_spread(on_training, Residuals.of(replace(own, weights=inliers), scales, means, log_ratios))
        labels, expected, extra = replace(labels, scales=scales), means[:, None], [ratio]

    outputs, unseen = (
        fits[0].model.as_expansion(*updates, *extra),
        fits[0].model.as_expansion(*(f.update for f in fits)),
    )
    biases = _biases(labels, expected, trusted.rows, inliers)
    outlook = outlook_of(
        source,
        trusted.encoder,
        trusted.rows,
        _losses(expected, trusted.rows),
        counted_weights(trusted.rows, inliers),
        True,
    )
    predictor = Predictor(
        source.schema, trusted.encoder, labels, outputs, spread, _reference(source, trusted), biases, outlook
    )
    return Correction(
        predictor, source, trusted, trusted.rows, inliers, expected, unseen, fits, updates, posteriors, flips
    )


def uncorrected(source: SourceModel, validation: Validation, filter: Filter | None, device: torch.device) -> Correction:
    """Without trusted rows, the source model predicts and its held-out rows are scored."""
    rows, labels, outputs, left_out = validation.rows, source.labels, source.mean, validation.outputs
    if filter is not None:
        fits = table_fits(source, labels, (x := rows.x.to(device))[:0])
        outputs = fits[0].model.as_expansion(*(filtered_alone(fit, filter) for fit in fits))
        left_out = left_out + outputs(x.cpu().numpy()) - source.mean(x.cpu().numpy())
    expected, spread = labels.expected(left_out), None
    if isinstance(labels, NumberLabels):
        assert rows.weights is not None
        own = HeldOut(validation.inliers * rows.weights.numpy(), left_out, rows.y.numpy())
        scales, means = mixed_scales(labels.scales, own, own, None)
        labels, expected = replace(labels, scales=scales), means[:, None]
        spread = fitted_spread(Residuals.of(own, scales, means), None)
        outputs = outputs.mixed(np.eye(labels.outputs + 1, labels.outputs, dtype=np.float32))  # a log ratio of 0
    biases = _biases(labels, expected, rows, validation.inliers)
    outlook = outlook_of(
        source, source.encoder, rows, _losses(expected, rows), counted_weights(rows, validation.inliers), False
    )
    predictor = Predictor(
        source.schema, source.encoder, labels, outputs, spread, _reference(source, None), biases, outlook
    )
    flips = weigh_flips(source, rows.x.numpy()[:0], np.zeros(0, int))
    return Correction(predictor, source, None, rows, validation.inliers, expected, validation.unseen, [], [], [], flips)


def as_given(source: SourceModel) -> Predictor:
    """The user's own model before any label. Nothing is known of its errors yet."""
    return Predictor(source.schema, source.encoder, source.labels, source.mean, None, _reference(source, None), ())


def _biases(labels: Labels, expected: Floats, rows: Encoded, inliers: Floats) -> tuple[Bias, ...]:
    predicted, targets = labels.decode(expected), labels.decode(rows.y.numpy()[:, : expected.shape[1]])
    groups, weights = None if rows.groups is None else rows.groups.numpy(), counted_weights(rows, inliers)
    is_share = not isinstance(labels, NumberLabels)
    return tuple(Bias.of(*pair, groups, weights, is_share) for pair in zip(predicted.T, targets.T, strict=True))


def _losses(expected: Floats, rows: Encoded) -> Floats:
    return np.square(expected - rows.y.numpy()[:, : expected.shape[1]]).sum(1)


def counted_weights(rows: Encoded, inliers: Floats) -> Floats:
    """Of scored rows. Those that the fit discounted have 0."""
    return np.where(inliers < OUTLIER_BELOW, 0, 1.0 if rows.weights is None else rows.weights.numpy())


def _reference(source: SourceModel, trusted: TrustedData | None) -> Reference:
    if trusted is None:
        return Reference("training", source.summary.columns)
    rows, labelled = trusted.dataset, tuple(sorted(fingerprints(trusted.rows.x.numpy()).tolist()))
    if len(rows) < FEWEST_SHARING:
        return Reference("training", source.summary.columns, labelled=labelled)
    return Reference("trusted", trusted.encoder.profiles(rows.table, rows.where), rows.independent, labelled)
