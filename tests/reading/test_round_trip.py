"""Random tables, written in random dialects by Python's own csv module."""

import csv
import datetime
import gzip
import io
from dataclasses import dataclass

import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

import eigensieve as es

WORDS = st.text("abcXYZ éüß,;|\"'$<\t\n0123-", max_size=8).map(lambda tail: f"w{tail}".strip())
CELLS = {
    "whole": st.integers(-(10**7), 10**7),
    "decimal": st.integers(-(10**9), 10**9).map(lambda thousandths: thousandths / 1000),
    "date": st.dates(datetime.date(1950, 1, 1), datetime.date(2050, 1, 1)).map(pd.Timestamp),
    "truth": st.booleans(),
    "word": WORDS,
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

    def cell(self, value):
        if value is None or isinstance(value, bool | str):
            return self.missing if value is None else str(value)
        if isinstance(value, pd.Timestamp):
            return value.strftime(self.dates)
        return f"{value:,}".translate({ord("."): self.marks[0], ord(","): self.marks[1]})

    def write(self, columns):
        rows = [list(columns), *([*map(self.cell, row)] for row in zip(*columns.values(), strict=True))]
        rows[2:2] = [[]] * self.blank_row
        rows[:0] = [["Quarterly figures"], []] * self.title
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, quoting=self.quoting)
        writer.writerows(row + [""] * self.empty_columns for row in rows)
        content = text.getvalue().replace("\r\n", self.line_end).encode(self.encoding)
        return gzip.compress(content) if self.packed else content


DIALECTS = st.builds(
    Dialect,
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    marks=st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\N{NO-BREAK SPACE}"), (".", "'")]),
    dates=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
    missing=st.sampled_from(["", "?", "NA", "n/a"]),
    title=st.booleans(),
    blank_row=st.booleans(),
    empty_columns=st.integers(0, 2),
    packed=st.booleans(),
)


@st.composite
def tables(draw):
    """The first column is complete, so that no row is blank."""
    rows = draw(st.integers(1, 8))
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=2, max_size=5))
    return {
        f"{kind} {place}": draw(
            st.lists(CELLS[kind] | st.none() if place else CELLS[kind], min_size=rows, max_size=rows)
        )
        for place, kind in enumerate(kinds)
    }


@settings(max_examples=300)
@given(tables(), DIALECTS)
@example({"whole 0": [1234], "whole 1": [5]}, Dialect(";", marks=(",", ".")))
def test_a_table_comes_back_or_the_hint_that_brings_it_back_is_named(tmp_path_factory, columns, dialect):
    path = tmp_path_factory.getbasetemp() / "round-trip"
    path.write_bytes(dialect.write(columns))
    hints = {
        "decimal": dialect.marks[0],
        "dates": "month-first" if dialect.dates.startswith("%m") else "day-first",
        "encoding": dialect.encoding,
    }
    # Where 1.234 is all that a file shows of its numbers, it is taken at face value unless there are semicolons.
    used = {"decimal": ","} if dialect.marks == (",", ".") and dialect.separator != ";" else {}
    while True:
        try:
            table = es.read_table(path, **used)
            break
        except es.InputError as error:
            named = [name for name in hints if f"--{name}" in str(error) and name not in used]
            if not named:
                raise
            used[named[0]] = hints[named[0]]
    assert {name: [None if pd.isna(cell) else cell for cell in table[name]] for name in table} == columns
