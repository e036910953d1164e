"""Results go to standard output; notices and progress go to standard error. Nothing is read as markup."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TextIO

from eigensieve.errors import InputError
from eigensieve.progress import Progress, silent

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def show(text: str = "") -> None:
    _write(sys.stdout, text + "\n")


def show_table(csv: str) -> None:
    """To a pipe or a file, exactly as `--out` would write it, whatever the locale."""
    exactly = not (sys.stdout and sys.stdout.isatty())
    _write(sys.stdout, csv if exactly else csv.removeprefix("\N{BYTE ORDER MARK}"), exactly=exactly)


def show_json(record: Mapping[str, object]) -> None:
    show(json.dumps(record, indent=2))


def notify(text: str) -> None:
    with suppress(InputError):  # there is nowhere left to say so, and the result may still be whole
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


def _write(stream: TextIO | None, text: str, *, exactly: bool = False) -> None:
    if stream is None:
        raise InputError("Cannot write the output: it is closed. Send it to a file or a pipe.")
    encoding = "utf-8" if exactly else stream.encoding or "utf-8"
    content = (text if exactly else _printable(text)).encode(encoding, "backslashreplace")
    if not hasattr(stream, "buffer"):
        stream.write(content.decode(encoding))
        return
    with writing_to(stream):
        stream.flush()
        rest = memoryview(content)
        while rest:  # without a buffer, a write may take only a part and say nothing of it
            rest = rest[stream.buffer.write(rest) or 0 :]


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """Turns a full disk into one message."""
    try:
        yield
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"Cannot write the output: {error.strerror}. It is incomplete; send it elsewhere.") from error


def _printable(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
