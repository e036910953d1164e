"""`eigensieve demo`."""

import shlex
from pathlib import Path

from eigensieve.cli.evaluate import evaluate
from eigensieve.cli.fit import fit
from eigensieve.cli.outputs import BLANK_SHEET, MODEL, REPORT, OutputKind, check_columns, check_outputs
from eigensieve.cli.suggest import suggest
from eigensieve.cli.terminal import show
from eigensieve.cli.update import update
from eigensieve.files import POOL_ROW, make_folder, to_csv, write_text

_MARKER = "SIMULATED.txt"
_LABELS = 60


def demo(folder: Path = Path("eigensieve-demo"), /, *, overwrite: bool = False) -> None:
    """Write simulated tables, then fit a model, choose rows to label, update it with them and evaluate it.

    Args:
        folder: Where to put the tables, the model and its report.
        overwrite: Replace files of the demo's names whatever they hold, even labels.
    """
    import pandas as pd

    from eigensieve.cli.simulated import BASELINE, DESCRIPTION, TARGET, simulated_pool, simulated_rents

    parts = ("train", "trusted", "test", "pool", "suggested", "labelled")
    train, trusted, test, pool, suggested, labelled = (folder / f"simulated-{part}.csv" for part in parts)
    start, model = folder / "simulated-start.safetensors", folder / "simulated-model.safetensors"
    report, flats = folder / "simulated-report.html", simulated_pool()
    tables = (*simulated_rents(), flats.drop(columns=TARGET))
    texts = {folder / _MARKER: DESCRIPTION, **dict(zip((train, trusted, test, pool), map(to_csv, tables), strict=True))}
    make_folder(folder)
    outputs = [(path, _lines_of(text)) for path, text in {**texts, labelled: to_csv(flats)}.items()]
    outputs += [(suggested, BLANK_SHEET), (start, MODEL), (model, MODEL), (report, REPORT)]
    check_outputs(outputs, [], overwrite)
    check_columns(suggested, tables[-1].columns, overwrite)
    for path, text in texts.items():
        write_text(path, text)
    show(DESCRIPTION.rstrip())

    _show_command("fit", train, "--target", TARGET, "--out", start)
    fit(train, target=TARGET, out=start, overwrite=overwrite)
    _show_command("suggest", start, pool, "--rows", _LABELS, "--out", suggested)
    suggest(start, pool, rows=_LABELS, out=suggested, overwrite=overwrite)
    write_text(labelled, to_csv(flats.iloc[pd.read_csv(suggested)[POOL_ROW] - 1]))
    show(f"The demo has filled in their rents for you, and saved them as {labelled}.")
    _show_command("update", start, "--trusted", labelled, "--baseline", BASELINE, "--out", model, "--report", report)
    update(start, trusted=(labelled,), baseline=BASELINE, out=model, report=report, overwrite=overwrite)
    _show_command("evaluate", model, test)
    evaluate(model, test)
    show(f"\nNext: open {report} in a browser, and follow the manual's tutorial.")


def _lines_of(text: str) -> OutputKind:
    """The tables are the same in every run, so any other line is somebody's work."""
    lines = set(text.splitlines())
    return OutputKind("as the demo wrote it", lambda path: lines.issuperset(path.read_text("utf-8").splitlines()))


def _show_command(*words: object) -> None:
    show("\n$ " + shlex.join(["eigensieve", *map(str, words)]))
