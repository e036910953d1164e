"""A report's answers in plain words, for the page and the terminal alike."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from eigensieve.phrases import count as count
from eigensieve.phrases import number as number
from eigensieve.phrases import row_list
from eigensieve.report.record import Alternative, ColumnShift, Facts, ModeGains, Suspect
from eigensieve.stats.intervals import Estimate, TrainingGap

Verdict = Literal["better", "as good", "not clearly worse", "worse"]


class Metric(NamedTuple):
    title: str
    meaning: str
    is_share: bool = False


METRICS = {
    "mae": Metric("Average error (MAE)", "how far a prediction is from its label, on average"),
    "rmse": Metric("Root mean squared error", "the same, with large errors counting for more"),
    "r2": Metric("R²", "the share of the label's variance that is explained: 0 is none, 1 is all"),
    "accuracy": Metric("Accuracy", "the share of answers that are right", is_share=True),
    "roc_auc": Metric("AUC", "how often a row of {} is ranked above another row: 0.5 is chance"),
    "precision": Metric("Precision", "of the rows that it calls {}, the share that are", is_share=True),
    "recall": Metric("Recall", "of the rows of {}, the share that it finds", is_share=True),
    "log_loss": Metric("Log loss", "how far the probabilities are off: 0 is perfect"),
}
FITS = {"training": "training rows only", "trusted": "trusted rows only", "pooled": "all rows together"}
_AS_GOOD_WITHIN = 0.02  # of the expected loss
_LOPSIDED = 0.8  # one class's share of the rows
_BY_CHANCE = {"r2": 0.0, "roc_auc": 0.5}
_CLEAR_BY_CHANCE = 0.05  # the share of useless columns whose interval lies above 0
_NAMED_COLUMNS, _NAMED_CLASSES = 4, 10
_ALMOST_NONE = 0.02  # a share of the rows
_STRONG_MODES = 20


def loss_name(report: Facts) -> str:
    return "mean squared error" if report.metric == "mse" else "Brier score"


def interval(estimate: Estimate) -> str:
    return f"90% interval {number(estimate.low)} to {number(estimate.high)}"


def target_name(report: Facts) -> str:
    return "the label" if report.target is None else f"'{report.target}'"


def rows_used(report: Facts) -> str:
    trusted = count(report.trusted_rows, "trusted row")
    return f"{count(report.training_rows, 'training row')} and {trusted}" if report.training_rows else trusted


def is_unknown(name: str, estimate: Estimate) -> bool:
    """Whether no row speaks to it, as none does to the recall of a class that they lack."""
    return name in ("roc_auc", "precision", "recall") and (estimate.low, estimate.high) == (0, 1)


def figure(name: str, estimate: Estimate, lead: str = "") -> str:
    """A metric's value, and in brackets its interval."""
    if is_unknown(name, estimate):
        return "cannot be told"
    value, low, high = (
        f"{each:.0%}" if METRICS[name].is_share else f"{each:.2f}" if name in ("r2", "roc_auc") else number(each)
        for each in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} ({lead}{low} to {high})"


def meaning(name: str, report: Facts) -> str:
    if report.positive_class is None and "{}" in METRICS[name].meaning:
        return METRICS[name].meaning.format("a class") + "; averaged over the classes"
    return METRICS[name].meaning.format(f"'{report.positive_class}'")


def metric_list(metrics: dict[str, Estimate]) -> str:
    return "\n".join(f"  {METRICS[name].title}: {figure(name, each)}" for name, each in metrics.items())


def gives_answers_only(report: Facts) -> bool:
    """Whether the baseline names classes without probabilities, so that it is compared by accuracy."""
    return "accuracy" in report.baseline_metrics and "log_loss" not in report.baseline_metrics


def in_own_units(report: Facts, loss: float) -> str:
    return number(loss**0.5 if report.metric == "mse" else loss)


def own_units_name(report: Facts) -> str:
    return "root mean squared error" if report.metric == "mse" else "Brier score"


def with_interval(report: Facts, loss: Estimate, lead: str = "") -> str:
    value, low, high = (in_own_units(report, each) for each in (loss.value, loss.low, loss.high))
    return f"{value} ({lead}{low} to {high})"


def on_these_rows(report: Facts, loss: Estimate) -> str:
    return f"On these rows, expect a {own_units_name(report)} of {with_interval(report, loss, '90% interval ')}."


def at_a_new_site(report: Facts) -> str:
    if not report.new_site:
        return ""
    first, some = report.new_site[0], report.new_site[len(report.new_site) // 2]
    return (
        f"At a new site, expect a {own_units_name(report)} of {with_interval(report, first.loss)}. With {some.at:g} "
        f"labels from there, expect {in_own_units(report, some.loss.value)}."
    )


def later_on(report: Facts) -> str:
    if not report.ahead:
        return ""
    now, later = report.ahead[0], report.ahead[len(report.ahead) // 2]
    return (
        f"About {later.at:,g} {report.time_unit} after the last labels, expect a {own_units_name(report)} of "
        f"{with_interval(report, later.loss)}. With fresh labels, expect {in_own_units(report, now.loss.value)}."
    )


def against_baseline(report: Facts) -> str:
    baseline, theirs = report.alternatives["baseline"], report.baseline_metrics
    if gives_answers_only(report):
        right = report.metrics["accuracy"].value, theirs["accuracy"].value
        scores = f"It is right on {right[0]:.0%} of the rows, and the current model on {right[1]:.0%}."
    else:
        losses = [in_own_units(report, each.value) for each in (report.expected_loss, baseline.loss)]
        scores = f"Its {own_units_name(report)} is {losses[0]}, against the current model's {losses[1]}."
    return f"{_beats(baseline.excess)} {scores}"


def beats_baseline(report: Facts) -> str:
    """The same answer, with the difference as a share."""
    baseline = report.alternatives["baseline"]
    if gives_answers_only(report) or not baseline.loss.value:
        return against_baseline(report)
    change = _ratio(report, report.expected_loss, baseline.loss) - 1
    side = "higher" if change > 0 else "lower"
    return f"{_beats(baseline.excess)} Its {own_units_name(report)} is {abs(change):.0%} {side}."


def _beats(gain: Estimate) -> str:
    if gain.low > 0:
        return "Yes."
    if gain.high < 0:
        return "No, the current model is better."
    if gain.value == 0:
        return "No, they are level on these rows."
    return "It is too close to tell: on these rows the difference may be chance."


def _ratio(report: Facts, loss: Estimate, other: Estimate) -> float:
    return (loss.value / other.value) ** (0.5 if report.metric == "mse" else 1)


def gain_from_trusted_rows(report: Facts) -> str:
    """Only where it is clear."""
    if (without := report.alternatives.get("training")) is None or verdict(without, report) != "worse":
        return ""
    gain = 1 - _ratio(report, report.expected_loss, without.loss)
    return f"The trusted rows cut its {own_units_name(report)} there by {gain:.0%}."


def growth_elsewhere(report: Facts) -> str:
    """How much larger the error is at a new site, and later on."""
    own, places = report.expected_loss, {"At a new site": report.new_site[0]} if report.new_site else {}
    if report.ahead:
        later = report.ahead[len(report.ahead) // 2]
        places[f"About {later.at:,g} {report.time_unit} after the last labels"] = later
    return "\n".join(
        f"{place}, expect a {own_units_name(report)} {_ratio(report, each.loss, own):.1f} times as large."
        for place, each in places.items()
        if own.value
    )


def against_corrected(report: Facts) -> str:
    if (corrected := report.alternatives.get("corrected")) is None:
        return ""
    return (
        f"Corrected with the same trusted rows, the current model would score "
        f"{in_own_units(report, corrected.loss.value)}, which is {verdict(corrected, report)}."
    )


def lead_over_baseline(report: Facts) -> str:
    gain, own = report.alternatives["baseline"].excess, report.expected_loss.value
    ends, unit = np.array([gain.value, gain.low, gain.high]), f"in {own_units_name(report)}"
    if gives_answers_only(report):  # a wrong answer has a Brier score of 2
        ends, unit = 50 * ends, "points of accuracy"
    elif report.metric == "mse":
        ends = np.sqrt((own + ends).clip(min=0)) - own**0.5
    side, ends = ("behind", -ends) if gain.value < 0 else ("ahead", ends)
    lead = Estimate(ends[0], *sorted(ends[1:]))
    return f"Row by row, this model is {side} by {number(lead.value)} {unit} ({interval(lead)})."


def headline(report: Facts) -> str:
    rows, metrics, lead = f"On rows like the {report.scored_on} ones", report.metrics, "90% interval "
    if report.accuracy is None:
        name, what = ("mae", "an average error") if "mae" in metrics else ("rmse", "a root mean squared error")
        return f"{rows}, expect {what} in {target_name(report)} of {figure(name, metrics[name], lead)}."
    if report.commonest_class_share is not None and report.commonest_class_share > 1 - 1e-9:
        return (
            f"All the scored {report.scored_on} rows have one class, so nothing shows how well the model tells the "
            "classes apart. Label more rows before you rely on it."
        )
    if not _is_lopsided(report):
        return f"{rows}, expect an accuracy of {figure('accuracy', report.accuracy, lead)}."
    return (
        f"{rows}, expect an AUC of {figure('roc_auc', metrics['roc_auc'], lead)} and a recall of "
        f"'{report.positive_class}' of {figure('recall', metrics['recall'])}."
    )


def _is_lopsided(report: Facts) -> bool:
    return report.positive_class is not None and (report.commonest_class_share or 0) >= _LOPSIDED


def about_classes(report: Facts) -> str:
    if (commonest := report.commonest_class_share) is None:
        return ""
    text = f"Always naming the commonest class would be right on {commonest:.0%} of these rows"
    if not _is_lopsided(report):
        return f"{text}."
    return f"{text}, so accuracy says little."


def about_threshold(report: Facts) -> str:
    """Where the model misses most rows of the positive class."""
    if not report.thresholds or is_unknown("recall", recall := report.metrics["recall"]) or recall.value >= 0.5:
        return ""
    own = next(each for each in report.thresholds if each.value == (report.threshold or 0.5))
    calls = "almost no row" if own.share_positive < _ALMOST_NONE else f"{own.share_positive:.0%} of the rows"
    text = f"At a threshold of {own.value:g} it calls {calls} '{report.positive_class}', and misses most that are."
    if (enough := next((each for each in report.thresholds if each.recall.value >= 0.5), None)) is None:
        return text
    return (
        f"{text} With --threshold {enough.value:g} it would find {enough.recall.value:.0%} of them, and "
        f"{enough.precision.value:.0%} of those calls would be right."
    )


def mean_label(target: str | None, estimates: Sequence[Estimate], classes: Sequence[str] | None) -> str:
    if classes is None:
        name = "label" if target is None else f"of '{target}'"
        return f"The mean {name} in these rows is about {number(estimates[0].value)} ({interval(estimates[0])})."
    ranked = sorted(zip(classes, estimates, strict=True), key=lambda pair: -pair[1].value)
    shares = [
        f"'{name}' {each.value:.1%} ({each.low:.1%} to {each.high:.1%})" for name, each in ranked[:_NAMED_CLASSES]
    ]
    more = ", and smaller ones" if ranked[_NAMED_CLASSES:] else ""
    return f"The classes' shares of these rows, with 90% intervals, are about {', '.join(shares)}{more}."


def is_no_better_than_a_constant(report: Facts) -> bool:
    return bool(report.constant_loss and report.expected_loss.value >= 0.995 * report.constant_loss)


def expected_loss(report: Facts) -> str:
    loss, constant = report.expected_loss, report.constant_loss
    text = f"The expected {loss_name(report)} is {number(loss.value)} ({interval(loss)})."
    if not constant:
        return text
    if is_no_better_than_a_constant(report):
        return f"{text} That is no better than ignoring every column, which scores {number(constant)}."
    # R² and the AUC compare with a constant on the same rows, and the page must not say otherwise.
    sure = any(name in report.metrics and report.metrics[name].low > chance for name, chance in _BY_CHANCE.items())
    doubt = "" if sure or loss.high < constant else ", though that may be chance"
    return (
        f"{text} That is {1 - loss.value / constant:.0%} below the {number(constant)} of ignoring every column{doubt}."
    )


def basis(report: Facts) -> str:
    if report.scored_on == "training":
        return (
            f"This rests on {count(report.scored_rows, 'training row')} held back from the network's training. If the "
            "model will run on different rows, let suggest pick a few dozen of those, label them, and update the model."
        )
    if report.trusted_groups is not None:
        left_out = f"each of the {report.trusted_groups:,} groups of trusted rows"
        return f"This comes from predicting {left_out} without its labels, so it is for groups that are new."
    return (
        f"This comes from predicting each of the {count(report.scored_rows, 'trusted row')} without its own label. It "
        "holds for rows of the same sites and period, if they were suggested or drawn at random. If several share a "
        "patient or a day, name the groups, or it will flatter."
    )


def more_labels(report: Facts) -> str:
    if report.rows_to_halve is None:
        return ""
    groups = "" if report.trusted_groups is None else ", in groups of the same size,"
    return f"About {report.rows_to_halve:,} trusted rows in all{groups} would halve the expected loss's interval."


def verdict(alternative: Alternative, report: Facts) -> Verdict:
    if alternative.excess.high < 0:
        return "better"
    if alternative.excess.value <= _AS_GOOD_WITHIN * report.expected_loss.value:
        return "as good"
    return "worse" if alternative.excess.low > 0 else "not clearly worse"


def worth(report: Facts) -> str:
    """Of the trusted rows."""
    without = report.alternatives["training"]
    opening = {
        "worse": "Yes.",
        "not clearly worse": "Probably, but they are too few to be sure.",
        "as good": "Not so far, except to vouch for the figures.",
        "better": "No, they did harm.",
    }[verdict(without, report)]
    own, other = (in_own_units(report, each.value) for each in (report.expected_loss, without.loss))
    return f"{opening} The {own_units_name(report)} is {own} with them and {other} without."


def simpler_fits(report: Facts) -> str:
    """Of those that use the trusted rows."""
    name = min(("trusted", "pooled"), key=lambda name: report.alternatives[name].loss.value)
    best = report.alternatives[name]
    return (
        f"The best simpler use of them is a fit to {FITS[name]}. It scores {in_own_units(report, best.loss.value)}, "
        f"which is {verdict(best, report)}."
    )


def important_columns(report: Facts) -> str:
    clear = [f"'{name}'" for name, each in report.importances.items() if each.low > 0]
    if not clear:
        return f"On these {count(report.scored_rows, 'row')}, no single column stands out from chance."
    more = f", and {len(clear) - _NAMED_COLUMNS:,} more" if len(clear) > _NAMED_COLUMNS else ""
    named = f"{', '.join(clear[:_NAMED_COLUMNS])}{more}"
    if len(clear) <= _CLEAR_BY_CHANCE * len(report.importances):
        return f"The model seems to gain from {named}. Among {len(report.importances):,} columns that may be chance."
    return f"The model clearly gains from {named}."


def shifted_columns(report: Facts) -> str:
    clear, total = [f"'{shift.name}'" for shift in report.column_shifts if shift.clear], len(report.column_shifts)
    if not clear:
        return f"No column differs by more than chance explains in {count(report.trusted_rows, 'trusted row')}."
    most = ", most of all" if len(clear) > _NAMED_COLUMNS else ":"
    return f"{len(clear):,} of {count(total, 'column')} clearly shifted{most} {', '.join(clear[:_NAMED_COLUMNS])}."


def shifted_label(shift: ColumnShift) -> str:
    finding = "The label shifted" if shift.clear else "The label did not clearly shift"
    if shift.training is None or shift.trusted is None:
        return f"{finding}."
    return (
        f"{finding}: its {measure(shift)} is {level(shift, shift.training)} in the training rows and "
        f"{level(shift, shift.trusted)} in the trusted rows."
    )


def measure(shift: ColumnShift) -> str:
    if shift.measure != "share" or shift.trusted is None:
        return shift.measure
    return "share of rare values" if shift.level is None else f"share of '{shift.level or '(missing)'}'"


def level(shift: ColumnShift, value: float | None) -> str:
    if value is None:
        return "unknown"
    if shift.measure == "mean date":
        return str(np.datetime64(int(value), "D"))
    if shift.measure != "mean":
        return f"{value:.0%}"
    # Both means get the same decimals: three digits of the larger, and up to two of their difference.
    before, after = (value if each is None else each for each in (shift.training, shift.trusted))
    if not 1e-4 <= (size := max(abs(before), abs(after))) < 1e12:
        return number(value)
    step = max(min(size / 100, abs(after - before) / 10), size / (1e6 if shift.clear else 100))
    return f"{value:,.{max(-math.floor(math.log10(step)), 0)}f}"


def change(spectrum: ModeGains) -> str:
    size = spectrum.scale
    if size < 0:
        return (
            "The trusted rows reversed the pattern that training learned. Check that both tables code the label alike."
        )
    return f"The model has the pattern that training learned at {size:.0%} of its strength."


def strong_modes(spectrum: ModeGains) -> str:
    gains = np.array(spectrum.gains[:_STRONG_MODES])
    fates = {
        "kept": np.abs(gains - 1) <= 0.25,
        "shrank": (gains >= 0) & (gains < 0.75),
        "amplified": gains > 1.25,
        "reversed": gains < 0,
    }
    listed = ", ".join(f"{fate} {modes.sum()}" for fate, modes in fates.items() if modes.any())
    return f"Of the {len(gains)} strongest modes, the trusted rows {listed}."


def wrong_labels(report: Facts) -> str:
    if (wrong := report.wrong_labels) is None:
        return ""
    if wrong.verdict == "not found":
        return "Nothing shows that many training labels are wrong."
    if wrong.verdict == "cannot tell":
        return (
            f"These rows cannot tell wrong labels from a hard problem. Either would explain about {wrong.share:.0%} of "
            "the training labels, and the fit takes them as right. More trusted rows could settle it."
        )
    doubt = "" if report.trusted_rows else " Only trusted rows can show that they are not real."
    return (
        f"About {wrong.share:.0%} of the training labels look wrong, and the fit allows for that.{doubt} The "
        "option --label-errors of fit lists them."
    )


def to_check(report: Facts) -> str:
    if rows := [suspect.row for suspect in report.suspects]:
        return f"Check the {'label' if len(rows) == 1 else 'labels'} of trusted {row_list(rows)}."
    if report.scored_on == "trusted":
        return "No trusted row looks mislabelled." if report.calibration else "There are too few trusted rows to check."
    return "There are no trusted rows to check."


def overfitting(gap: TrainingGap) -> str:
    text = (
        f"The fit to the training rows has a loss of {number(gap.training_loss)} on rows that the network was trained "
        f"on, and of {number(gap.training_loss + gap.held_out)} on those held back."
    )
    if gap.held_out < 0:
        return f"{text} A gap below 0 is chance: the hardest rows happened to be among those that it was trained on."
    if gap.held_out > max(2 * gap.leave_one_out, gap.training_loss):
        return f"{text} The two approximate gaps below are far smaller than that. Go by the measured one."
    return f"{text} The expected loss allows for that."


def doubt(suspect: Suspect) -> str:
    if suspect.likelier_class is not None:
        return f"The other rows suggest '{suspect.likelier_class}', with probability {min(suspect.surprise, 0.99):.0%}."
    side, size = "above" if suspect.surprise > 0 else "below", number(round(abs(suspect.surprise), 1))
    return f"Its label is {size} times the usual error {side} what the other rows suggest."


def calibration(report: Facts) -> str:
    bins = report.calibration
    missed = sum(not each.observed.low <= each.predicted <= each.observed.high for each in bins)
    if report.accuracy is not None:
        stated = np.average([each.predicted for each in bins], weights=[each.rows for each in bins])
        right = report.accuracy
        finding = "overconfident" if stated > right.high else "too cautious" if stated < right.low else "within chance"
        return f"On average it is {stated:.0%} sure of its answer, and {right.value:.0%} are right: that is {finding}."
    if missed > 1 + len(bins) // 5:
        return f"In {missed} of {len(bins)} ranges of predictions the labels run clearly high or low."
    return "From low predictions to high ones, the labels show no clear bias."
