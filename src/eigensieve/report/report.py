"""`report_` itself: its facts, written as a page or as plain values, and read back."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

from eigensieve.files import PathLike, replacing
from eigensieve.posterior.intervals import Estimate
from eigensieve.report import words
from eigensieve.report.record import Alternative, Bin, ColumnShift, Facts, Histogram, ModeGains, Suspect, TrainingGap


@dataclass(frozen=True)
class Report(Facts):
    """How well a fitted model is expected to do, and why. `Facts` describes the fields."""

    def save_html(self, path: PathLike) -> None:
        """Write one self-contained page that explains these figures, in words and pictures."""
        page = render(self)
        with replacing(path) as stream:
            stream.write(page)

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain values that `json.dumps` accepts: what `eigensieve fit --json` prints."""
        return asdict(self)


def report_from(record: Mapping[str, Any]) -> Report:
    """The inverse of `Report.to_dict`."""
    nested = {name: read(record[name]) for name, read in _READERS.items() if record.get(name) is not None}
    report = Report(**{**record, **nested})
    if report.metrics:
        return report
    rmse = Estimate(*(each**0.5 for each in astuple(report.expected_loss)))  # format version 1 has no others
    return replace(report, metrics={"rmse": rmse} if report.accuracy is None else {"accuracy": report.accuracy})


def _estimates(records: Mapping[str, Any]) -> dict[str, Estimate]:
    return {name: Estimate(**each) for name, each in records.items()}


_READERS: dict[str, Callable[[Any], Any]] = {
    "expected_loss": lambda record: Estimate(**record),
    "accuracy": lambda record: Estimate(**record),
    "alternatives": lambda records: {
        name: Alternative(Estimate(**each["loss"]), Estimate(**each["excess"])) for name, each in records.items()
    },
    "label_shift": lambda record: ColumnShift(**record),
    "column_shifts": lambda records: tuple(ColumnShift(**each) for each in records),
    "spectrum": lambda record: ModeGains(tuple(record["eigenvalues"]), tuple(record["gains"]), record["scale"]),
    "training_gap": lambda record: TrainingGap(**record),
    "calibration": lambda records: tuple(Bin(**each | {"observed": Estimate(**each["observed"])}) for each in records),
    "residuals": lambda record: Histogram(tuple(record["edges"]), tuple(record["counts"])),
    "suspects": lambda records: tuple(Suspect(**each) for each in records),
    "notices": tuple,
    "metrics": _estimates,
    "baseline_metrics": _estimates,
    "importances": _estimates,
}


def render(report: Facts) -> bytes:
    """One HTML page that needs nothing but itself."""
    import jinja2

    from eigensieve.report.figures import SHOWN_COLUMNS, draw  # matplotlib is slow to import

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eigensieve.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pictures = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" for name, svg in draw(report).items()
    }
    template = environment.get_template("page.html")
    page = template.render(report=report, words=words, pictures=pictures, shown_columns=SHOWN_COLUMNS)
    return page.encode(errors="backslashreplace")
