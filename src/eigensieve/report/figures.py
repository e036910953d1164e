"""The report's pictures, as SVG. They use no global state of matplotlib's, so a user's own plots are unaffected."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import astuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from eigensieve.report import words
from eigensieve.report.record import Facts, Forecast, Histogram, ModeGains
from eigensieve.stats.intervals import Estimate, Floats

SHOWN_COLUMNS = 10

_INK, _ACCENT, _MUTED, _WARNING = "#1f2933", "#1d63b8", "#9aa5b1", "#c2570c"
_LONGEST_NAME = 26
_WIDEST_LOSSES = 2.0  # times the largest loss: a longer interval ends in an arrow
_GAIN_RANGE = (-1.0, 3.0)
_STYLE = {
    "font.size": 10,
    "font.family": "sans-serif",
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "eigensieve",  # one report gives one page
    "text.parse_math": False,  # a $ in a name is a $
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
}


def draw(report: Facts) -> dict[str, bytes]:
    """Each picture that the report has figures for, by name."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # only the layout is done with matplotlib's font
        figures = {"losses": _losses(report)}
        if report.new_site:
            figures["new_site"] = _forecasts(report, report.new_site, "labels at a new site")
        if report.sites:
            figures["sites"] = _sites(report)
        if report.ahead:
            figures["ahead"] = _forecasts(report, report.ahead, f"{report.time_unit} after the last labels")
        if report.importances:
            figures["importances"] = _importances(report)
        if report.label_shift is not None:
            figures["shifts"] = _shifts(report)
        if report.spectrum is not None and max(report.spectrum.eigenvalues, default=0) > 0:
            figures["spectrum"] = _spectrum(report.spectrum)
        if report.calibration:
            figures["checks"] = _checks(report)
        return {name: _svg(figure) for name, figure in figures.items()}


def _figure(height: float) -> Figure:
    return Figure(figsize=(8, height), layout="constrained")


def _losses(report: Facts) -> Figure:
    losses = {"this model": report.expected_loss}
    if "baseline" in report.alternatives and not words.gives_answers_only(report):
        losses["current model"] = report.alternatives["baseline"].loss
    if "corrected" in report.alternatives:
        losses["current model, corrected"] = report.alternatives["corrected"].loss
    losses |= {words.FITS[name]: each.loss for name, each in report.alternatives.items() if name in words.FITS}
    figure = _figure(0.9 + 0.33 * len(losses))
    axes = figure.subplots()
    for place, loss in enumerate(losses.values()):
        colour = _MUTED if place else _ACCENT
        axes.plot([loss.low, loss.high], [place, place], color=colour, linewidth=2.5, solid_capstyle="round")
        axes.plot(loss.value, place, "o", color=_INK if place else _ACCENT, markersize=7)
    if report.constant_loss:
        axes.axvline(report.constant_loss, color=_WARNING, linestyle=":", label="ignoring every column")
        figure.legend(loc="outside upper right", frameon=False, borderpad=0)
    _name_rows(axes, list(losses))
    edge = _WIDEST_LOSSES * max(report.constant_loss or 0, *(loss.value for loss in losses.values()))
    cut = [place for place, loss in enumerate(losses.values()) if loss.high > edge > 0]
    axes.plot([edge] * len(cut), cut, ">", color=_MUTED, markersize=8, clip_on=False)
    axes.set_xlim(0, edge if cut else None)
    axes.set_xlabel(f"{words.loss_name(report)}, with its 90% interval (lower is better)")
    return figure


def _in_own_units(report: Facts, losses: Sequence[Estimate]) -> Floats:
    """The values, the low ends and the high ends."""
    return np.array(list(map(astuple, losses))).T ** (0.5 if report.metric == "mse" else 1)


def _forecasts(report: Facts, forecasts: Sequence[Forecast], along: str) -> Figure:
    figure, places = _figure(2.4), [each.at for each in forecasts]
    axes, (values, lows, highs) = figure.subplots(), _in_own_units(report, [each.loss for each in forecasts])
    axes.fill_between(places, lows, highs, color=_ACCENT, alpha=0.15, linewidth=0)
    axes.plot(places, values, "o-", color=_ACCENT)
    axes.set(xlabel=along, ylabel=words.own_units_name(report), ylim=(0, None))
    axes.locator_params("x", steps=[1, 2, 5, 10])
    return figure


def _sites(report: Facts) -> Figure:
    figure, places = _figure(0.7 + 0.2 * len(report.sites)), range(len(report.sites))
    axes, (values, lows, highs) = figure.subplots(), _in_own_units(report, [each.loss for each in report.sites])
    axes.hlines(places, lows, highs, color=_MUTED, linewidth=2.5)
    axes.plot(values, places, "o", color=_ACCENT, markersize=6)
    _name_rows(axes, [_shortened(each.name) for each in report.sites])
    axes.set(xlabel=f"{words.own_units_name(report)}, with its 90% interval", xlim=(0, None))
    return figure


def _importances(report: Facts) -> Figure:
    clear_first = sorted(report.importances.items(), key=lambda item: item[1].low <= 0)
    shown = dict(clear_first[:SHOWN_COLUMNS])
    figure = _figure(0.7 + 0.23 * len(shown))
    axes = figure.subplots()
    for place, growth in enumerate(shown.values()):
        colour = _ACCENT if growth.low > 0 else _MUTED
        axes.plot([growth.low, growth.high], [place, place], color=colour, linewidth=2.5, solid_capstyle="round")
        axes.plot(growth.value, place, "o", color=colour, markersize=6)
    axes.axvline(0, color=_MUTED, linewidth=1)
    _name_rows(axes, list(map(_shortened, shown)))
    axes.set_xlabel(f"rise in {words.loss_name(report)} (blue: its whole interval is above 0)")
    return figure


def _shifts(report: Facts) -> Figure:
    shifts = [each for each in (report.label_shift, *report.column_shifts[:SHOWN_COLUMNS]) if each is not None]
    figure = _figure(0.7 + 0.23 * len(shifts))
    axes = figure.subplots()
    colours = [_ACCENT if shift.clear else _MUTED for shift in shifts]
    axes.barh(range(len(shifts)), [shift.size for shift in shifts], color=colours, height=0.65)
    names = [_shortened(shift.name) for shift in shifts]
    _name_rows(axes, [f"{names[0]} (label)", *names[1:]])
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("size of the shift (blue: clear; grey: may be chance)")
    return figure


def _spectrum(spectrum: ModeGains) -> Figure:
    figure = _figure(3.3)
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 3])
    ranks, gains = np.arange(1, len(spectrum.gains) + 1), np.array(spectrum.gains)
    above.loglog(ranks, spectrum.eigenvalues, color=_INK)
    above.set_ylabel("eigenvalue")
    below.axhline(1, color=_MUTED, linewidth=1)
    below.axhline(0, color=_MUTED, linewidth=1, linestyle=":")
    shown, sizes = gains.clip(*_GAIN_RANGE), np.maximum(40 / ranks**0.6, 2)
    for marker, modes in (("o", gains == shown), ("^", gains > shown), ("v", gains < shown)):
        below.scatter(ranks[modes], shown[modes], sizes[modes], _ACCENT, marker=marker, alpha=0.6, linewidths=0)
    bands = [band for band in np.split(np.arange(len(gains)), 5 * 2 ** np.arange(10)) if len(band)]
    below.plot([np.median(ranks[band]) for band in bands], [np.median(shown[band]) for band in bands], color=_WARNING)
    below.set_yticks([-1, 0, 1, 2, 3], ["reversed  -1", "dropped  0", "kept  1", "2", "3"])
    span = (min(shown.min(), 0) - 0.15, max(shown.max(), 1) + 0.15)
    below.set(ylabel="gain", xlabel="mode, strongest first", ylim=span)
    for axis in (above.yaxis, below.xaxis):  # the default labels of a logarithmic axis are mathematical text
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    figure.align_ylabels()
    return figure


def _checks(report: Facts) -> Figure:
    figure = _figure(2.9)
    axes, beside = figure.subplots(1, 2)
    predicted = [each.predicted for each in report.calibration]
    observed = [each.observed for each in report.calibration]
    axes.vlines(predicted, [each.low for each in observed], [each.high for each in observed], color=_ACCENT)
    axes.plot(predicted, [each.value for each in observed], "o", color=_ACCENT)
    ends = [min(predicted), max(predicted)]
    axes.plot(ends, ends, color=_MUTED, linestyle="--", zorder=0)
    if report.residuals is not None:
        axes.set(xlabel="mean prediction", ylabel="mean label")
        _histogram(beside, report.residuals)
        return figure
    axes.set(xlabel="how sure it is", ylabel="how often it is right")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    beside.remove()
    axes.set_subplotspec(figure.add_gridspec(1, 1)[0])
    return figure


def _histogram(axes: Axes, residuals: Histogram) -> None:
    axes.stairs(residuals.counts, residuals.edges, fill=True, color=_ACCENT, alpha=0.8)
    axes.axvline(0, color=_MUTED, linestyle="--")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(xlabel="label minus prediction", ylabel="rows")


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def _shortened(name: str) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)  # XML forbids the others
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _svg(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return stream.getvalue()
