"""What `fit`, `correct` and `update` say when they are done."""

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from eigensieve.cli.terminal import notify, notify_all, show, show_json

if TYPE_CHECKING:
    from eigensieve.report.report import Report


def state_task(task: str, reason: str | None) -> None:
    if reason is not None:
        other = "regression" if task == "classification" else "classification"
        advice = "" if reason.endswith("holds text") else f" To override: --task {other}"
        notify(f"Chose {task}, because {reason}.{advice}")


def present(
    report: "Report", verb: str, model: Path, page: Path | None, json: bool, inherited: Collection[str] = ()
) -> None:
    """`inherited` are the notices of an earlier fit, about files that this command did not read."""
    from eigensieve.report import words

    task, saved = "regression" if report.metric == "mse" else "classification", shlex.quote(str(model))
    if page is not None:
        report.save_html(page)
    notify_all(each for each in report.notices if each not in inherited)
    if earlier := sum(each in inherited for each in report.notices):
        notify(f"Notice: The report also has {words.count(earlier, 'notice')} from the earlier fit. See --report.")
    if json:
        show_json({"task": task, "model": str(model), **report.to_dict()})
        return

    training = f"{report.training_rows:,} training and " if report.training_rows else ""
    opening = f"{verb} {words.target_name(report)} ({task}) on {training}{report.trusted_rows:,} trusted rows."
    written = "Saved the model" if page is None else f"Saved the model, and the report as {page}"
    following = f"Next: eigensieve predict {saved} FILE"
    if not report.trusted_rows:
        following = f"Next, if it will run elsewhere: eigensieve suggest {saved} POOL --rows 60 --out to-label.xlsx"
    show("\n".join(filter(None, [opening, *_answer(report), *_needing_attention(report), f"{written}. {following}"])))


def _answer(report: "Report") -> Iterator[str]:
    """One error figure, and others only as a share of it."""
    from eigensieve.report import words

    if "baseline" in report.alternatives:
        yield f"Does it beat the current model? {words.beats_baseline(report)}"
    yield words.headline(report)
    yield words.gain_from_trusted_rows(report)
    yield words.growth_elsewhere(report)


def _needing_attention(report: "Report") -> Iterator[str]:
    from eigensieve.report import words

    if words.is_no_better_than_a_constant(report):
        yield "That is no better than ignoring every column."
    if "training" in report.alternatives and words.verdict(report.alternatives["training"], report) == "better":
        yield "The trusted rows did harm. Check that both tables code the label alike."
    if "corrected" in report.alternatives and words.verdict(report.alternatives["corrected"], report) == "better":
        yield "Your current model would do better still, if corrected with these rows: see eigensieve correct --help."
    yield words.about_threshold(report)
    if report.wrong_labels is not None and report.wrong_labels.verdict == "found":
        yield words.wrong_labels(report)
    if report.suspects:
        yield words.to_check(report)
