"""A report's answers in plain words, for the page and the terminal alike."""

import datetime
from typing import Literal

import numpy as np

from eigensieve.posterior.intervals import Estimate
from eigensieve.report.record import Alternative, ColumnShift, Facts, ModeGains, Suspect

Verdict = Literal["better", "as good", "not clearly worse", "worse"]

FITS = {"training": "training rows only", "trusted": "trusted rows only", "pooled": "both pooled"}
_AS_GOOD_WITHIN = 0.02  # of the expected loss
_ADVICE = {
    "training": "The trusted rows show no shift worth correcting. Their use here is to vouch for the error estimate.",
    "trusted": "The training rows say little about this place. More trusted rows will help more than training rows.",
    "pooled": "The trusted rows help as extra rows, so you could add them to the training rows of any model.",
}
_NAMED_COLUMNS, _NAMED_ROWS = 4, 8
_STRONG_MODES = 20


def number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:.3g}"


def loss_name(report: Facts) -> str:
    return "mean squared error" if report.metric == "mse" else "Brier score"


def interval(estimate: Estimate) -> str:
    return f"90% interval {number(estimate.low)} to {number(estimate.high)}"


def target_name(report: Facts) -> str:
    return "the label" if report.target is None else f"'{report.target}'"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def row_list(rows: list[int]) -> str:
    more = f" and {len(rows) - _NAMED_ROWS:,} more" if len(rows) > _NAMED_ROWS else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {', '.join(map(str, rows[:_NAMED_ROWS]))}{more}"


def headline(report: Facts) -> str:
    rows, loss, right = f"On rows like the {report.scored_on} ones", report.expected_loss, report.accuracy
    if right is not None:
        return f"{rows}, expect {right.value:.0%} accuracy (90% interval {right.low:.0%} to {right.high:.0%})."
    typical = Estimate(loss.value**0.5, loss.low**0.5, loss.high**0.5)
    return (
        f"{rows}, expect a typical error of {number(typical.value)} in the units of {target_name(report)} "
        f"({interval(typical)})."
    )


def expected_loss(report: Facts) -> str:
    loss, constant = report.expected_loss, report.constant_loss
    text = f"The expected {loss_name(report)} is {number(loss.value)} ({interval(loss)})."
    if report.commonest_class_share is not None:
        text = f"Always naming the commonest class would get {report.commonest_class_share:.0%}. {text}"
    if not constant:
        return text
    if loss.value >= constant:
        return f"{text} That is no better than ignoring every column, which scores {number(constant)}."
    doubt = ", though that may be chance" if loss.high >= constant else ""
    return (
        f"{text} That is {1 - loss.value / constant:.0%} below the {number(constant)} of ignoring every column{doubt}."
    )


def basis(report: Facts) -> str:
    if report.scored_on == "training":
        return (
            f"This rests on {count(report.scored_rows, 'training row')} held back from the network's training. If the "
            "model will run on different rows, label a few dozen of those and pass them as trusted rows."
        )
    if report.trusted_groups is not None:
        left_out = f"each of the {report.trusted_groups:,} groups of trusted rows"
        return f"This comes from predicting {left_out} without its labels, so it is for groups that are new."
    return (
        f"This comes from predicting each of the {count(report.scored_rows, 'trusted row')} without its own label. It "
        "holds if they are a random sample of where the model will run. If several share a patient, a site or a "
        "day, name the groups, or it will flatter."
    )


def verdict(alternative: Alternative, report: Facts) -> Verdict:
    if alternative.excess.high < 0:
        return "better"
    if alternative.excess.value <= _AS_GOOD_WITHIN * report.expected_loss.value:
        return "as good"
    return "worse" if alternative.excess.low > 0 else "not clearly worse"


def worth(report: Facts) -> str:
    name, best = min(report.alternatives.items(), key=lambda item: item[1].loss.value)
    scores = f"{number(best.loss.value)} against this model's {number(report.expected_loss.value)}"
    if (finding := verdict(best, report)) in ("better", "as good"):
        return f"A simpler fit is {finding}: the one to {FITS[name]} scores {scores}."
    close = any(verdict(each, report) != "worse" for each in report.alternatives.values())
    opening = "Probably, but these rows are too few to be sure." if close else "Yes."
    return f"{opening} The best simpler fit, to {FITS[name]}, scores {scores}."


def advice(report: Facts) -> str:
    verdicts = {name: verdict(each, report) for name, each in report.alternatives.items()}
    for name, text in _ADVICE.items():
        if verdicts[name] in ("better", "as good"):
            return text
    if verdicts["training"] == "worse":
        return "Without the trusted rows the model would clearly do worse. Label new ones if the place changes again."
    return "More trusted rows would settle it: four times as many about halve each interval."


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
    return "share of rare values" if shift.level is None else f"share of '{shift.level}'"


def level(shift: ColumnShift, value: float | None) -> str:
    if value is None:
        return "too few rows"
    if shift.measure == "mean date":
        return str(datetime.date(1970, 1, 1) + datetime.timedelta(days=int(value)))
    if shift.measure != "mean":
        return f"{value:.0%}"
    # Enough digits to tell the two means apart.
    means = (shift.training or 0.0, shift.trusted or 0.0)
    digits = next((digits for digits in range(3, 8) if len({f"{each:.{digits}g}" for each in means}) > 1), 3)
    return number(value) if digits == 3 or abs(value) >= 10**digits else f"{value:,.{digits}g}"


def change(spectrum: ModeGains) -> str:
    size = spectrum.scale
    if size < 0:
        return (
            "The trusted rows reversed the pattern that training learned. Check that both tables code the label alike."
        )
    if abs(size - 1) <= 0.1:
        return f"The trusted rows kept the pattern that training learned at about its strength ({size:.0%})."
    finding = "holds only in part" if size < 1 else "is stronger here"
    return f"The pattern that training learned {finding}: the trusted rows scaled it to {size:.0%}."


def strong_modes(spectrum: ModeGains) -> str:
    gains = np.array(spectrum.gains[:_STRONG_MODES])
    fates = {
        "kept": np.abs(gains - 1) <= 0.25,
        "shrank": (gains >= 0) & (gains < 0.75),
        "amplified": gains > 1.25,
        "reversed": gains < 0,
    }
    listed = ", ".join(f"{fate} {modes.sum()}" for fate, modes in fates.items() if modes.any())
    return f"Of the {len(gains)} strongest modes, they {listed}."


def to_check(report: Facts) -> str:
    if rows := [suspect.row for suspect in report.suspects]:
        return f"Check the {'label' if len(rows) == 1 else 'labels'} of trusted {row_list(rows)}."
    if report.scored_on == "trusted":
        return "No trusted row looks mislabelled." if report.calibration else "There are too few trusted rows to check."
    return "There are no trusted rows to check."


def overfitting(report: Facts) -> str:
    gap = report.training_gap
    missed = gap.held_out > max(2 * gap.leave_one_out, gap.training_loss)
    return (
        f"The fit to the training rows has a loss of {number(gap.training_loss)} on rows that the network was trained "
        f"on, and of {number(gap.training_loss + gap.held_out)} on those held back. The expected loss allows for that."
    ) + " The network nearly memorises its rows, so the two approximate gaps below are far too small." * missed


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
        finding = "overconfident" if stated > right.high else "too cautious" if stated < right.low else "consistent"
        return f"On average it is {stated:.0%} sure of its answer, and {right.value:.0%} are right: that is {finding}."
    if missed > 1 + len(bins) // 5:
        return f"In {missed} of {len(bins)} ranges of predictions the labels run clearly high or low."
    return "From low predictions to high ones, the labels show no clear bias."
