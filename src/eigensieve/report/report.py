"""`report_` itself: its facts, written as a page or as plain values, and read back."""

import base64
from dataclasses import asdict, dataclass
from typing import Any

from eigensieve.files import PathLike, replacing
from eigensieve.report import words
from eigensieve.report.record import Facts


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
