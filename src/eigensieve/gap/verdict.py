"""Every limit on a diagnostic, and the verdict."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.gap.problem import Problem, one_nat
from eigensieve.gap.result import Finding, Gap, Rows
from eigensieve.stats.intervals import positive_interval


@dataclass(frozen=True)
class Limit:
    complaint: str  # formatted with the diagnostic
    high: float = math.inf
    low: float = -math.inf

    def allows(self, value: float) -> bool:
        return self.low <= value <= self.high


LIMITS = {
    "decrement": Limit(
        "The weights are not at a minimum of the stated objective: a Gauss-Newton step promises to lower it by {:.2g} "
        "times the training loss. Check weight_decay, or train to convergence.",
        high=0.1,
    ),
    "nonlinearity": Limit(
        "Over the step that leaves out one row, the network strays from its linearisation by {:.2g} times the change.",
        high=0.5,
    ),
    "top_leverage": Limit(
        "A row has leverage {:.9g}: the fit passes through it whatever its label. Retrain with more weight decay.",
        high=1 - 1e-8,
    ),
    "unsolved": Limit(
        "Conjugate gradients left {:.0%} of a solve undone. Raise max_bytes for more modes, or check weight_decay.",
        high=0.05,
    ),
    "probe_error": Limit("The random probes leave an error of {:.0%}. Raise max_bytes.", high=0.15),
    "share_of_loo": Limit(
        "This is {:.2g} times the leave-one-out estimate, which holds at high leverage too. Use method='loo'.",
        low=2 / 3,
        high=3 / 2,
    ),
    "step_curvature": Limit(
        "The step times the top curvature reached {:.2g}, and the chain is unstable from 4. Lower step_size.", high=2.0
    ),
    "step_bias": Limit("The step may inflate the estimate by {:.0%}. Lower step_size, or raise batch_rows.", high=0.2),
    "unreached": Limit("The chains are too short to reach about {:.0%} of the variance. Raise steps.", high=0.2),
    "r_hat": Limit("The halves of the chains disagree: split R-hat is {:.3f}. Raise steps.", high=1.1),
    "effective_draws": Limit("The chains hold only {:.0f} effective draws. Raise steps.", low=50.0),
    "mean_leverage": Limit("The mean leverage is {:.2g}, and functional variance falls short as it rises.", high=0.2),
    "heating": Limit(
        "The chains raised the loss by {:.2g} times what a Gaussian posterior would, as at the kinks of ReLU or with "
        "a wrong noise_variance.",
        low=0.5,
        high=1.5,
    ),
    "refit_mismatch": Limit(
        "The refits' training loss differs from the network's by {:.2g} times the gap and its error, so they do "
        "not stand for it. A `retrain` must repeat the network's own training, from the same kind of start.",
        high=1.0,
    ),
    "disagreement": Limit(
        "The network is {:.2g} times as far from its twins as they are from each other. It was pretrained, or trained "
        "in a way that they do not repeat, so their gap need not be its own.",
        high=1.6,
    ),
}
_MOST_TIMES_GUESSING = 30
_NAMED_ROWS, _HIGH_LEVERAGE, _TIMES_MEAN_LEVERAGE = 3, 0.9, 10
_NOT_FINITE = "The estimate is not finite."
_NEXT = "Do not rely on this figure. Hold out some rows, or pass retrain= to cross-validate."
_TRY_AUTO = "Do not rely on this figure. Use method='auto', which needs no minimum, or pass retrain= with method='cv'."


def complaints(finding: Finding) -> list[str]:
    limited = [(LIMITS[name], value) for name, value in finding.diagnostics.items() if name in LIMITS]
    found = [limit.complaint.format(value) for limit, value in limited if not limit.allows(value)]
    return found if finding.per_row.isfinite().all() else [_NOT_FINITE, *found]


def _why_meaningless(finding: Finding, problem: Problem) -> str | None:
    value, targets = float(finding.per_row.mean()), problem.targets
    guessing = problem.objective.loss(targets.mean(0) if problem.objective.has_noise else 0 * targets, targets).mean()
    if not abs(value) > _MOST_TIMES_GUESSING * max(float(guessing), problem.training_loss):
        return None
    return (
        f"The estimate came to {value:.2g}, far above the loss of guessing, so it is given as NaN. It divides by "
        "curvature that is nearly zero, as happens where weights outnumber rows and there is little weight decay."
    )


def _highest_leverages(leverages: Tensor | None, is_unreliable: bool) -> list[str]:
    """Named where they may be the cause, or stand far out."""
    if leverages is None or not leverages.isfinite().all():
        return []
    (values, rows), mean = leverages.topk(min(_NAMED_ROWS, len(leverages))), float(leverages.mean())
    if not is_unreliable and values[0] < max(_HIGH_LEVERAGE, _TIMES_MEAN_LEVERAGE * mean):
        return []
    named = ", ".join(f"row {row} ({value:.2g})" for row, value in zip(rows.tolist(), values.tolist(), strict=True))
    return [f"The highest leverages, with rows counted from 0, are those of {named}. The mean is {mean:.2g}."]


def _copies(problem: Problem) -> list[str]:
    if (distinct := problem.repeats.distinct) == problem.rows:
        return []
    return [f"Only {distinct:,} of the {problem.rows:,} rows are distinct. Each is left out together with its copies."]


def _interval(finding: Finding, problem: Problem) -> tuple[float, float]:
    """The training loss is known, so the gap is as uncertain as the test loss. That is a mean of skewed losses."""
    left_out, repeats = problem.losses + finding.per_row, problem.repeats
    test_loss, standard_error = float(left_out.mean()), repeats.standard_error(left_out)
    if math.isnan(test_loss):
        return math.nan, math.nan
    if finding.method != "twin" and test_loss > 0:  # a twin's own error was measured with this in it
        # Left-out losses share their training rows. For least squares, that adds the gap's share to their variance.
        standard_error *= (2 - min(problem.training_loss / test_loss, 1)) ** 0.5
    low, high = positive_interval(test_loss, math.hypot(standard_error, finding.own_error), repeats.distinct)
    return low - problem.training_loss, high - problem.training_loss


def judge(finding: Finding, problem: Problem) -> Gap:
    found = complaints(finding)
    advice = [_NEXT if finding.method == "twin" else _TRY_AUTO] if found and finding.method != "cv" else []
    if found and finding.leverages is not None and (reason := _why_meaningless(finding, problem)):
        finding, found = replace(finding, per_row=torch.full_like(finding.per_row, math.nan)), [reason, *found]
    value = float(finding.per_row.mean())
    low, high = _interval(finding, problem)
    return Gap(
        value=value,
        low=low,
        high=high,
        standard_error=math.hypot(problem.repeats.standard_error(finding.per_row), finding.sampling_error),
        unit="squared error per row" if problem.objective.has_noise else "nats per row",
        reliable=not found,
        notes=(*_copies(problem), *finding.notes, *found, *_highest_leverages(finding.leverages, bool(found)), *advice),
        method=finding.method,
        training_loss=problem.training_loss,
        penalty=problem.repeats.total(finding.per_row) / one_nat(finding.noise_variance),
        per_row=finding.per_row,
        sampling_error=finding.sampling_error,
        noise_variance=finding.noise_variance,
        effective_parameters=finding.effective_parameters,
        waic=finding.waic,
        diagnostics=finding.diagnostics,
        trace=finding.trace,
        _rows=Rows(problem.losses, problem.targets, problem.repeats, finding.own_error),
    )
