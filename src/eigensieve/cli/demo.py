"""`eigensieve demo`."""

import shlex
from pathlib import Path

from eigensieve.cli.evaluate import evaluate
from eigensieve.cli.fit import fit
from eigensieve.cli.terminal import show
from eigensieve.errors import InputError
from eigensieve.files import make_folder, to_csv, write_text

_MARKER = "SIMULATED.txt"


def demo(folder: Path = Path("eigensieve-demo"), /) -> None:
    """Write simulated tables, then run fit and evaluate on them.

    Args:
        folder: Where to put the tables, the model and its report.
    """
    from eigensieve.cli.simulated import DESCRIPTION, TARGET, simulated_rents

    train, trusted, test = (folder / f"simulated-{part}.csv" for part in ("train", "trusted", "test"))
    model, report = folder / "simulated-model.safetensors", folder / "simulated-report.html"
    texts = {
        folder / _MARKER: DESCRIPTION,
        **dict(zip((train, trusted, test), map(to_csv, simulated_rents()), strict=True)),
    }
    _make_room(folder, [*texts, model, report])
    for path, text in texts.items():
        write_text(path, text)
    show(DESCRIPTION)

    _show_command("fit", train, "--trusted", trusted, "--target", TARGET, "--out", model, "--report", report)
    fit(train, trusted=trusted, target=TARGET, out=model, report=report)
    show()
    _show_command("evaluate", model, test)
    evaluate(model, test)


def _make_room(folder: Path, paths: list[Path]) -> None:
    """Only an earlier demo's files may be replaced."""
    if not (folder / _MARKER).exists() and (taken := [path for path in paths if path.exists()]):
        raise InputError(f"{taken[0]} exists, and the demo would overwrite it. Give another folder.")
    make_folder(folder)


def _show_command(*words: object) -> None:
    show("$ " + shlex.join(["eigensieve", *map(str, words)]))
