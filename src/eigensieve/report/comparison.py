"""A fit beside others: without the trusted rows, and simpler fits to them."""

from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from eigensieve.encoding.baseline import Baseline
from eigensieve.encoding.dataset import Dataset
from eigensieve.encoding.labels import ClassLabels
from eigensieve.encoding.site_and_time import SiteAndTime
from eigensieve.labelled import Encoded
from eigensieve.linearized import LinearizedUpdate
from eigensieve.reading.cells import Floats
from eigensieve.shift.conditioning import Conditioned, Process, PseudoObservations
from eigensieve.shift.correction import Correction, correct
from eigensieve.shift.posterior import infer_left_out
from eigensieve.shift.prior import ShiftPrior
from eigensieve.shift.sampled import Sampled
from eigensieve.shift.table import TableFit, table_prior
from eigensieve.shift.terms import Points
from eigensieve.source.base import Base, base_source
from eigensieve.source.preparation import TrustedData, prepare_trusted


@dataclass(frozen=True)
class Comparison:
    alternatives: dict[str, Floats]  # left-out predictions of the trusted rows: "training", "trusted" and "pooled"
    eigenvalues: Tensor
    gains: Tensor  # per mode: the new fit's coefficient over the source model's
    scale: float  # the slope of the new fit on the source model, over the trusted rows


def compare_fits(correction: Correction) -> Comparison | None:
    """On the leading scale. None without trusted rows, or without training rows."""
    if correction.trusted is None or correction.source.is_given:
        return None
    lead, posteriors = correction.leading, correction.posteriors
    fit, update = correction.fits[lead], correction.updates[lead]
    trusted = correction.scored.to(fit.model.device)
    trusted = replace(trusted, y=trusted.y[:, correction.source.outputs_of(lead)])
    if posteriors:  # without the outliers
        trusted = replace(trusted, y=posteriors[lead].trusted.y, weights=posteriors[lead].trusted.weights)
    points = Points(fit, trusted.x, trusted.groups)
    prior = table_prior(replace(fit, update=LinearizedUpdate()), correction.trusted.has_hidden_groups)
    outputs = (points.under(fit.update), points.under(update))
    alone = ShiftPrior(prior.learned, [term for term in prior.terms if "alone" in term.hyperprior], [Sampled("alone")])
    alternatives = {
        "training": outputs[0],
        "trusted": infer_left_out(alone, trusted, torch.Generator().manual_seed(0)),
        "pooled": _pooled(fit, points, trusted),
    }
    scale = _ratio(*((each - each.mean(0)).flatten() for each in map(fit.objective.centred, outputs)))
    gains = _ratio(fit.in_modes(fit.update), fit.in_modes(update))
    on_cpu = {name: correction.expected_from(each) for name, each in alternatives.items()}
    return Comparison(on_cpu, fit.modes.eigenvalues.cpu(), gains.cpu(), float(scale))


def corrected_baseline(trusted: TrustedData, baseline: Baseline) -> Floats:
    """Each trusted row's left-out prediction, had the baseline been corrected with the others."""
    rows, labels = trusted.dataset, trusted.labels
    added = pd.DataFrame(baseline.predicted, index=rows.table.index)
    table = pd.concat([added, rows.table], axis=1, ignore_index=True).reset_index(drop=True)
    given = pd.Series(labels.classes[labels.cells(rows)] if isinstance(labels, ClassLabels) else labels.cells(rows))
    rows = Dataset(rows.where, table, given, groups=rows.groups)
    base = Base(list(added.columns), list(labels.classes) if isinstance(labels, ClassLabels) else [])
    source = base_source(base, type(labels), None, rows, 0, SiteAndTime())
    own = prepare_trusted(rows, source.schema, source.encoder, source.labels, source.summary.label, "The report")
    correction = correct(source, own, None, torch.Generator().manual_seed(0), torch.device("cpu"))
    return correction.predictor.labels.decode(correction.expected)[own.places]


def _pooled(fit: TableFit, points: Points, trusted: Encoded) -> Tensor:
    """The ridge fit with each trusted row counted as one more training row.

    Pooled rows would have chosen their own ridge, so this takes the best of a few.
    """
    base, features = points.under(fit.update), points.features
    density = fit.objective.log_density(base, trusted.y, trusted.weights)
    sites = PseudoObservations(base + density.gradient / density.curvature, 1 / density.curvature[..., None])

    def left_out(ridge: float) -> Tensor:
        process = Process(base, features / (fit.modes.eigenvalues + ridge) @ features.T)
        return Conditioned(process, sites).left_out(points.groups)[0]

    fits = map(left_out, sorted({fit.ridge, 0.1, 1.0}))
    return min(fits, key=lambda outputs: fit.objective.mean_squared_error(outputs, trusted.y, trusted.weights))


def _ratio(before: Tensor, after: Tensor) -> Tensor:
    return ((before * after).sum(-1) / before.square().sum(-1)).nan_to_num(1.0, 1.0, 1.0)
