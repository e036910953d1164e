"""Text to rows of cells: finding the separator, and splitting on it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from eigensieve.errors import InputError
from eigensieve.reading.grid import Grid
from eigensieve.reading.hints import Known
from eigensieve.reading.limits import check_size
from eigensieve.reading.parsing import is_value

Rows = Iterator[tuple[int, list[str]]]

_SEPARATORS = "\t;|,"  # the least likely to be part of a cell comes first, and wins a tie
_NAMES = {"\t": "the tab", " ": "spaces"}
_SINGLE_COLUMN = "\x1f"
_SAMPLE_ROWS, _SAMPLE_CELLS, _SAMPLE_CHARACTERS = 200, 40, 2**21
_USUAL_TITLES = 5  # so many rows may stay unsplit, however short the table
_EXCEL_DIRECTIVE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
# Code fences and ruled lines. A quoted cell is matched as well, so that the lines inside it are passed over.
_DECORATION = re.compile(r'(?<![^\s,;|])("(?:[^"]|"")*+")|^(?:```\w*|(?=.*[-=]{3})[-=+|: ]+)$', re.MULTILINE)
_UNUSUAL_QUOTE = re.compile(r'"(?:(?<=\\")|(?<=[,;\t|\n ] "))')  # escaped, or opening a cell after spaces
_OTHER_FORMAT = re.compile(r'\s*(?:\[\s*[{\[]|\{\s*"|<[?!]|<html|<table|%PDF)', re.IGNORECASE)


def split_text(text: str, source: str, separator: str | None, known: Known, notices: list[str]) -> tuple[Grid, str]:
    """The rows, and the separator."""
    if _OTHER_FORMAT.match(text):
        raise InputError(f"{source} holds JSON, markup or a document, not rows of cells. Save the table as CSV.")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    ends = text[:_SAMPLE_CHARACTERS] + text[-_SAMPLE_CHARACTERS:]
    if "---" in ends or "===" in ends or "```" in ends:
        text = _DECORATION.sub(r"\1", text)
    if directive := _EXCEL_DIRECTIVE.match(text):
        separator, text = separator or directive[1], text[directive.end() - 1 :]
    if separator is None:
        separator = _find_separator(text[:_SAMPLE_CHARACTERS], known)
        if separator not in (",", _SINGLE_COLUMN):
            notices.append(f"{source}: took {_NAMES.get(separator, repr(separator))} as the separator.")
    if separator == " ":
        text = _uncommented(text)
        if (aligned := _aligned_rows(text)) is not None:
            return Grid.from_rows(aligned, source), separator
    if separator == _SINGLE_COLUMN:  # this is how programs tell a row with one empty cell from a blank line
        text = re.sub(r'(?m)^""$', "NaN", text)
    return _regular_grid(text, separator, source) or _any_grid(text, separator, source), separator


def _regular_grid(text: str, separator: str, source: str) -> Grid | None:
    """At Arrow's speed, where every line is one row, all rows are equally long, and quotes are used as usual."""
    width = text.count(separator, 0, text.find("\n")) + 1
    quoted = '"' in text
    if separator == " " or not separator.isascii() or (quoted and _UNUSUAL_QUOTE.search(text)):
        return None
    check_size(source, columns=width)
    names = list(map(str, range(width)))
    content = (text + "\n" * quoted).encode()  # with one more line, which an unclosed quote would swallow
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**20 + 2**12 * width),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
        return None if quoted and len(table) != content.count(b"\n") else Grid.from_columns(table)
    return None


def _any_grid(text: str, separator: str, source: str) -> Grid:
    """Quotes in a cell are doubled, or else escaped with a backslash, or else loose."""
    if not re.search(rf'\\"(?:[^"\s{re.escape(separator)}]| \w)', text):  # such a quote cannot close a cell
        with suppress(csv.Error):
            return Grid.from_rows(_rows(text, separator, strict=True), source)
    if '\\"' in text:
        kept = re.sub(rf'(\\[\\"{re.escape(separator)}])|\\', lambda found: found[1] or r"\\", text)  # as in C:\data
        with suppress(csv.Error):
            return Grid.from_rows(_rows(kept, separator, strict=True, escapechar="\\"), source)
    return Grid.from_rows(_loosely_quoted_rows(text, separator, source), source)


def _rows(text: str, separator: str, **options: Any) -> Rows:
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # a StringIO takes four times the room
    lines = (line.replace("\t", " ").strip() + "\n" for line in lines) if separator == " " else lines
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, **options), 1
    for row in reader:
        yield line, row
        line = reader.line_num + 1


def _loosely_quoted_rows(text: str, separator: str, source: str) -> Rows:
    """That is forgiven within a line. Across lines, an unclosed quote would swallow rows unseen."""
    line = 0
    with suppress(csv.Error):
        for line, row in _rows(text, separator):
            if "\n" in "".join(row):
                line -= 1
                break
            yield line, row
        else:
            return
    raise InputError(
        f"{source}, line {line + 1}: a quotation mark is not closed properly here or below, or a cell is longer than "
        f'{csv.field_size_limit():,} characters. Close the quote; inside a quoted cell, write " as "".'
    )


def _find_separator(sample: str, known: Known) -> str:
    lines = [line.strip(" ") for line in sample.split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS] if line.strip(",;|\t ")]
    if not lines:
        return ","
    # A name above numbers such as 1,5 is one column, though a comma would split every number evenly.
    named = not re.search("[,;\t|]", lines[0]) and not is_value(lines[0]) and len(lines) > 1
    if (named or (known.separator != "," and known.names_for(1, 1))) and all(map(is_value, lines[named:])):
        return _SINGLE_COLUMN
    scores = {separator: _score(sample, separator) for separator in (known.separator or "").strip(" ") + _SEPARATORS}
    separator = max(scores, key=lambda separator: scores[separator][:2])
    spaces, best = _score(sample, " "), scores[separator]
    # Spaces occur inside cells too, so they must bring out numbers that the other separators do not.
    if spaces.numbers > best.numbers and (spaces.evenness, best.crowded) > (best.evenness, False):
        return " "
    return separator if best.evenness > 0 else " " if spaces.evenness == 1 else _SINGLE_COLUMN


class _Score(NamedTuple):
    evenness: float = 0.0  # the share of rows that split into the commonest number of cells
    numbers: int = 0  # how many characters come out as numbers
    crowded: bool = False  # whether every row keeps several numbers in one cell


def _score(sample: str, separator: str) -> _Score:
    try:
        rows = [row for _, row in islice(_rows(sample, separator), _SAMPLE_ROWS) if any(map(str.strip, row))]
    except csv.Error:
        return _Score()
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if 2 * widths.total() < len(rows) - _USUAL_TITLES or not widths:
        return _Score()
    lower = [[cell.strip() for cell in row[:_SAMPLE_CELLS]] for row in rows[len(rows) // 2 :][-_SAMPLE_CELLS:]]
    numbers = sum(len(cell) for row in lower for cell in row if is_value(cell))
    crowded = all(any(_count_values(cell) > 1 for cell in row) for row in lower)
    return _Score(max(widths.values()) / len(rows), numbers, crowded)


def _count_values(cell: str) -> int:
    return 1 if is_value(cell) else sum(map(is_value, cell.split()))


def _uncommented(text: str) -> str:
    """numpy.savetxt puts a # before its header, which among spaces would count as a name."""
    if parts := re.match(r"((?:#.*\n)*)# (.+)\n(.+)", text):
        names, cells = parts[2].split(), parts[3].split()
        if len(names) == len(cells) and any(map(is_value, cells)) and not any(map(is_value, names)):
            return f"{parts[1]}  {text[parts.start(2) :]}"
    return text


def _aligned_rows(text: str) -> Rows | None:
    """Columns cut at the gutters, for aligned text whose empty cells or inner spaces defeat splitting on spaces."""
    numbered = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len({len(line.split()) for _, line in numbered}) < 2 or '"' in text:
        return None
    inked = np.zeros(max(len(line) for _, line in numbered) + 2, dtype=bool)
    for _, line in numbered:
        inked[1 : len(line) + 1] |= np.frombuffer(line.encode("utf-32-le"), dtype=np.uint32) != ord(" ")
    spans = np.flatnonzero(np.diff(inked)).reshape(-1, 2).tolist()
    rows = [(number, [line[start:stop].strip() for start, stop in spans]) for number, line in numbered]
    # A title or a long cell can bridge a gutter, which leaves a number beside its neighbour in one cell.
    cells = (cell for _, row in rows[1:] for cell in row if " " in cell and not is_value(cell))
    bridged = any(map(_count_values, cells))
    return iter(rows) if len(spans) > 1 and all(rows[0][1][1:]) and not bridged else None
