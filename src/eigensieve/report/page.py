"""The report as one HTML page that needs nothing but itself."""

import base64

import jinja2

from eigensieve.report import words
from eigensieve.report.figures import SHOWN_COLUMNS, draw
from eigensieve.report.record import Facts


def render(report: Facts) -> bytes:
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
