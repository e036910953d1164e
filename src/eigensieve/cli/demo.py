"""`eigensieve demo`."""

import shlex
from pathlib import Path

from eigensieve.cli.evaluate import evaluate
from eigensieve.cli.fit import fit
from eigensieve.cli.suggest import suggest
from eigensieve.cli.terminal import show
from eigensieve.cli.update import update
from eigensieve.errors import InputError
from eigensieve.files import make_folder, to_csv, write_text

_MARKER = "SIMULATED.txt"
_LABELS = 60


def demo(folder: Path = Path("eigensieve-demo"), /) -> None:
    """Write simulated tables, then fit a model, choose rows to label, update it with them and evaluate it.

    Args:
        folder: Where to put the tables, the model and its report.
    """
    import pandas as pd

    from eigensieve.cli.simulated import BASELINE, DESCRIPTION, TARGET, simulated_pool, simulated_rents

    parts = ("train", "trusted", "test", "pool", "suggested", "labelled")
    train, trusted, test, pool, suggested, labelled = (folder / f"simulated-{part}.csv" for part in parts)
    start, model = folder / "simulated-start.safetensors", folder / "simulated-model.safetensors"
    report, flats = folder / "simulated-report.html", simulated_pool()
    tables = (*simulated_rents(), flats.drop(columns=TARGET))
    texts = {folder / _MARKER: DESCRIPTION, **dict(zip((train, trusted, test, pool), map(to_csv, tables), strict=True))}
    _make_room(folder, [*texts, suggested, labelled, start, model, report])
    for path, text in texts.items():
        write_text(path, text)
    show(DESCRIPTION.rstrip())

    _show_command("fit", train, "--target", TARGET, "--out", start)
    fit(train, target=TARGET, out=start)
    _show_command("suggest", start, pool, "--rows", _LABELS, "--out", suggested)
    suggest(start, pool, rows=_LABELS, out=suggested)
    write_text(labelled, to_csv(flats.iloc[pd.read_csv(suggested)["pool_row"] - 1]))
    show(f"Filled in their rents, as {labelled}.")
    _show_command("update", start, "--trusted", labelled, "--baseline", BASELINE, "--out", model, "--report", report)
    update(start, trusted=(labelled,), baseline=BASELINE, out=model, report=report)
    _show_command("evaluate", model, test)
    evaluate(model, test)


def _make_room(folder: Path, paths: list[Path]) -> None:
    """Only an earlier demo's files may be replaced."""
    if not (folder / _MARKER).exists() and (taken := [path for path in paths if path.exists()]):
        raise InputError(f"{taken[0]} exists, and the demo would overwrite it. Give another folder.")
    make_folder(folder)


def _show_command(*words: object) -> None:
    show("\n$ " + shlex.join(["eigensieve", *map(str, words)]))
