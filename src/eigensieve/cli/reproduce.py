"""`eigensieve reproduce`."""

import sys
from importlib import import_module
from pathlib import Path

from eigensieve.cli.outputs import OutputKind, check_outputs
from eigensieve.cli.terminal import notify, progress_bar, show
from eigensieve.errors import InputError
from eigensieve.files import make_folder

# Each module of `eigensieve.papers` has a function of the experiment's name, with "_" for "-".
_EXPERIMENTS = {
    "synthetic": "ngd_synthetic",
    "criteria": "ngd_synthetic",
    "htru2": "ngd_htru2",
    "htru2-shifted": "ngd_htru2",
    "gap-linear": "gap_linear",
    "gap-network": "gap_network",
}
_FIGURES = {"synthetic": (1, 2), "criteria": (3,), "htru2": (4,), "htru2-shifted": (5,)}
# Results have no mark of their own, but lie beside the seeds that they were worked out from.
_RESULT = OutputKind("an earlier run's result", lambda path: any(path.parent.glob(f"seeds/{'[0-9a-f]' * 12}-0.json")))


def reproduce(
    experiment: str,
    /,
    *,
    quick: bool = False,
    data: Path | None = None,
    out: Path = Path("eigensieve-results"),
    seeds: int | None = None,
    overwrite: bool = False,
) -> None:
    """Run a published experiment, and write its figures, tables and JSON. Finished seeds are not run again.

    Args:
        experiment: synthetic, criteria, htru2, htru2-shifted, gap-linear or gap-network.
        quick: A small version that ends within two minutes.
        data: HTRU_2.csv or its archive. Without it, the file is downloaded once.
        out: The folder for the results.
        seeds: How many seeds to run, in place of the paper's number.
        overwrite: Replace files of the results' names, even in a folder that holds no earlier run.
    """
    if experiment not in _EXPERIMENTS:
        raise InputError(f"There is no experiment {experiment!r}. Choose one of {', '.join(_EXPERIMENTS)}.")
    if seeds is not None and seeds < 2:
        raise InputError(f"--seeds is {seeds}. A standard error needs at least 2.")
    make_folder(out)
    names = [f"{experiment}.json", f"{experiment}.md", *(f"figure-{each}.png" for each in _FIGURES.get(experiment, ()))]
    check_outputs([(out / name, _RESULT) for name in names], [data] if data and data.is_file() else [], overwrite)

    from eigensieve.papers.experiment import Run

    function = getattr(import_module(f"eigensieve.papers.{_EXPERIMENTS[experiment]}"), experiment.replace("-", "_"))
    with progress_bar() as bar:
        text = function(Run(experiment, out, quick, seeds, data, bar if sys.stderr.isatty() else _ProgressLog()))
    show(text)
    notify(f"The results are in {out}.")


class _ProgressLog:
    """A run of hours is often sent to a file, where a bar cannot be drawn: a line per quarter of each stage."""

    def __init__(self) -> None:
        self._quarters: dict[str, int] = {}

    def __call__(self, stage: str, done: int, total: int) -> None:
        if (quarter := 4 * done // max(total, 1)) > self._quarters.get(stage, -1):
            self._quarters[stage] = quarter
            notify(f"{stage}: {done} of {total}")
