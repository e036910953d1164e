"""The paper's five figures."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eigensieve.files import replacing
from eigensieve.papers.ngd_report import Measure, gain, standard_error
from eigensieve.papers.ngd_study import Study
from eigensieve.papers.ngd_training import CUT_LARGE, CUT_SMALL, EVERY_ARM, MODIFIED, POSTERIOR, STEP_THRESHOLD

_COLOURS = {arm: f"C{position}" for position, arm in enumerate((*EVERY_ARM, CUT_SMALL, CUT_LARGE))}
_BAND = 0.3  # standard deviations, as in the paper


def draw_curves(path: Path, grid: Sequence[Sequence[Study]], measure: Measure, with_modes: bool = False) -> None:
    """The test score over the epochs, a panel for each study; `with_modes` adds how often each mode was kept."""
    figure, panels = _panels(len(grid), len(grid[0]) + with_modes)
    for row, studies in zip(panels, grid, strict=True):
        for axes, study in zip(row, studies, strict=False):
            _curves(axes, study, measure)
        if with_modes:
            _modes_kept(row[-1], studies[-1])
    _save(figure, path)


def draw_gains(path: Path, grid: Mapping[str, Sequence[Study]], variances: Sequence[float], measure: Measure) -> None:
    figure, (row,) = _panels(1, len(grid))
    for axes, (title, studies) in zip(row, grid.items(), strict=True):
        for arm in _among(studies[0], MODIFIED, STEP_THRESHOLD):
            gains = [gain(study, arm, measure) for study in studies]
            means, errors = [each.mean() for each in gains], [standard_error(each) for each in gains]
            axes.errorbar(list(map(str, variances)), means, errors, color=_COLOURS[arm], label=arm, marker="o")
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.set(title=title, xlabel="variance (lower is more shift)", ylabel=f"gain over NGD in {measure.name}")
    _save(figure, path)


def _curves(axes: Axes, study: Study, measure: Measure) -> None:
    epochs = study.schedule.measured()
    for arm in study.arms:
        if arm == POSTERIOR:
            axes.axhline(study.values(arm).mean(), color=_COLOURS[arm], label=arm, linestyle="--")
            continue
        curves = study.values(arm, "curve")
        mean, band = curves.mean(0), _BAND * curves.std(0)
        axes.plot(epochs, mean, color=_COLOURS[arm], label=arm)
        # A band that reached 0 would fill the whole of a logarithmic axis.
        axes.fill_between(epochs, np.maximum(mean - band, mean / 10), mean + band, color=_COLOURS[arm], alpha=0.15)
    axes.set(title=study.title, xlabel="epoch", ylabel=measure.name, yscale="log" if measure.is_loss else "linear")


def _modes_kept(axes: Axes, study: Study) -> None:
    for arm in _among(study, MODIFIED, STEP_THRESHOLD, CUT_SMALL, CUT_LARGE):
        by_mode = zip_longest(*(record["kept_by_mode"] for record in study.arms[arm]), fillvalue=np.nan)
        shares = [np.nanmean(seeds) for seeds in by_mode]
        axes.plot(range(1, len(shares) + 1), shares, color=_COLOURS[arm], linewidth=1)
    axes.set(title=study.title, xlabel="mode, largest first", ylabel="share of epochs kept", ylim=(-0.02, 1.02))


def _among(study: Study, *arms: str) -> list[str]:
    return [arm for arm in arms if arm in study.arms]


def _panels(rows: int, columns: int) -> tuple[Figure, list[list[Axes]]]:
    figure = Figure(figsize=(4.2 * columns, 3 * rows + 0.6), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).tolist()


def _save(figure: Figure, path: Path) -> None:
    lines = {label: line for axes in figure.axes for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    with replacing(path) as stream:
        figure.savefig(stream, format="png", dpi=90)
