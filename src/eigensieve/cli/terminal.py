"""Results go to standard output; notices and progress go to standard error. Nothing is read as markup."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TextIO

from eigensieve.progress import Progress, silent

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def show(text: str = "") -> None:
    _write(sys.stdout, text + "\n")


def show_table(csv: str) -> None:
    """To a pipe or a file, exactly as `--out` would write it, whatever the locale."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        _write(sys.stdout, csv)
    else:
        sys.stdout.buffer.write(csv.encode())


def show_json(record: Mapping[str, object]) -> None:
    show(json.dumps(record, indent=2))


def notify(text: str) -> None:
    _write(sys.stderr, text + "\n")


def notify_all(notices: Iterable[str]) -> None:
    for notice in notices:
        notify(f"Notice: {notice}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One line per stage, shown only on a terminal and cleared at the end."""
    from rich.console import Console
    from rich.progress import Progress as Bars
    from rich.progress import TaskID

    console = Console(stderr=True)
    if not console.is_terminal:
        yield silent
        return
    stages: dict[str, TaskID] = {}
    with Bars(console=console, transient=True, redirect_stdout=False) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        yield report


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(_printable(text).encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def _printable(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
