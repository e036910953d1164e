"""The ways in which a table may be saved as text."""

import csv
import gzip
import io
from dataclasses import dataclass

import pandas as pd

CHOICES = {
    "separator": ",;\t|",
    "line_end": ["\n", "\r\n", "\r"],
    "quoting": [csv.QUOTE_MINIMAL, csv.QUOTE_ALL],
    "encoding": ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"],
    "marks": [(".", ""), (".", ","), (",", ""), (",", "."), (",", "\N{NO-BREAK SPACE}"), (".", "'")],
    "dates": ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"],
    "missing": ["", "?", "NA", "n/a"],
    "title": [False, True],
    "blank_row": [False, True],
    "empty_columns": [0, 1, 2],
    "packed": [False, True],
}


@dataclass
class Dialect:
    separator: str = ","
    line_end: str = "\n"
    quoting: int = csv.QUOTE_MINIMAL
    encoding: str = "utf-8"
    marks: tuple[str, str] = (".", "")  # decimal and thousands
    dates: str = "%Y-%m-%d"
    missing: str = ""
    title: bool = False
    blank_row: bool = False
    empty_columns: int = 0
    packed: bool = False
    header: bool = True

    @property
    def hints(self):
        return {"decimal": self.marks[0], "dates": "month-first" if self.dates.startswith("%m") else "day-first"}

    def cell(self, value):
        if value is None or isinstance(value, bool | str):
            return self.missing if value is None else str(value)
        if isinstance(value, pd.Timestamp):
            return value.strftime(self.dates)
        return f"{value:,}".translate({ord("."): self.marks[0], ord(","): self.marks[1]})

    def write(self, columns):
        rows = [list(columns), *([*map(self.cell, row)] for row in zip(*columns.values(), strict=True))]
        rows[2:2] = [[]] * self.blank_row
        rows = rows if self.header else rows[1:]
        rows[:0] = [["Quarterly figures"], []] * self.title
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, quoting=self.quoting)
        writer.writerows(row + [""] * self.empty_columns for row in rows)
        content = text.getvalue().replace("\r\n", self.line_end).encode(self.encoding)
        return gzip.compress(content) if self.packed else content
