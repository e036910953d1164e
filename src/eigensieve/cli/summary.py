"""What `fit`, `correct` and `update` say when they are done."""

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from eigensieve.cli.terminal import notify, notify_all, show, show_json

if TYPE_CHECKING:
    from eigensieve.report.report import Report


def state_task(task: str, reason: str | None) -> None:
    if reason is not None:
        other = "regression" if task == "classification" else "classification"
        notify(f"Chose {task}, because {reason}. To override: --task {other}")


def present(
    report: "Report", verb: str, model: Path, page: Path | None, json: bool, inherited: Collection[str] = ()
) -> None:
    """`inherited` are the notices of an earlier fit, about files that this command did not read."""
    from eigensieve.report import words

    task, saved = "regression" if report.metric == "mse" else "classification", shlex.quote(str(model))
    if page is not None:
        report.save_html(page)
    notify_all(f"From the earlier fit: {each}" if each in inherited else each for each in report.notices)
    if json:
        show_json({"task": task, "model": str(model), **report.to_dict()})
        return

    training = f"{report.training_rows:,} training and " if report.training_rows else ""
    lines = [f"{verb} {words.target_name(report)} ({task}) on {training}{report.trusted_rows:,} trusted rows."]
    if "baseline" in report.alternatives:
        lines.append(f"Does it beat the current model? {words.against_baseline(report)}")
        lines.append(words.against_corrected(report))
    lines += [words.headline(report), words.metric_list(report.metrics), words.about_classes(report)]
    lines += [words.about_threshold(report), words.expected_loss(report), words.more_labels(report)]
    lines += [words.at_a_new_site(report), words.later_on(report)]
    if report.label_shift is not None:
        lines += [f"Did the trusted rows help? {words.worth(report)}"]
        lines += [words.important_columns(report) if report.importances else ""]
        lines += [words.shifted_columns(report), words.shifted_label(report.label_shift)]
    elif not report.trusted_rows:
        command = f"eigensieve suggest {saved} POOL --rows 60 --out to-label.xlsx"
        lines.append(f"If it will run on different rows, label some: {command}")
    if report.wrong_labels is not None and report.wrong_labels.verdict == "found":
        lines.append(words.wrong_labels(report))
    if report.suspects:
        lines.append(words.to_check(report))
    if page is not None:
        lines.append(f"Wrote the report to {page}.")
    lines.append(f"Saved the model. Next: eigensieve predict {saved} FILE")
    show("\n".join(filter(None, lines)))
