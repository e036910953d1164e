"""From a file's rows to its table: without titles, blank rows, totals and empty columns, and with names."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigensieve.errors import InputError
from eigensieve.reading.grid import Grid, Integers, RawTable
from eigensieve.reading.header import find_top
from eigensieve.reading.parsing import is_value, parse
from eigensieve.reading.spellings import listed, tidy

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal|average|mean):?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"[#*©]|(source|notes?)\b.*:|\(\d+ rows?\b", re.IGNORECASE)
_PHRASE = re.compile(r"(?=.{15})\S+( \S+){2,}")
_MOST_FOOTNOTES = 20
_SUMMED_COLUMNS = 30


def find_table(grid: Grid, source: str, header_line: int | None, notices: list[str], ends: bool = True) -> RawTable:
    """`ends` is whether the file ends with this grid, which may then close with totals or notes."""
    filled = grid.take(grid.reaches > 0)
    if not len(filled):
        raise InputError(f"{source} is empty. Check that it is the right file, and that its export finished.")
    top = find_top(filled, source, header_line)
    header = None if top.header is None else filled.row(top.header)
    titles, units = filled.lines[: top.start], filled.lines[top.start + (header is not None) : top.body]
    notices += _skipped(source, titles, "titles above the table. If the header is elsewhere, pass --header")
    notices += _skipped(source, units, "units below the header")
    body = _body(grid, filled.take(slice(top.body, None)), header, source, notices, ends)

    if header is not None and _lacks_a_name_for_row_names(header, body):
        notices.append(f"{source}: the header is one name short, so the first column was taken as row names.")
        header = ["", *header]
    table = _table(body, header, source, notices)
    if header is None:
        notices.append(
            f"{source} has no header, so its columns are called {table.names[0]} to {table.names[-1]}. If line "
            f"{body.lines[0]} does name them, pass --header {body.lines[0]}."
        )
    elif header_line is None and any(map(is_value, header)):
        line = filled.lines[top.start]
        notices.append(
            f"{source}: took line {line} as the header, though it has numbers. If it is a row, pass --header 0."
        )
    return table


def continue_table(grid: Grid, first: RawTable, source: str, notices: list[str], ends: bool) -> RawTable:
    """More rows of the table that began with `first`."""
    body = _body(grid, grid.take(grid.reaches > 0), first.header, source, notices, ends, starts=False)
    table = _table(body, first.header, source, notices)
    if table.names != first.names:
        raise InputError(
            f"{source} has {len(table.names)} columns in use where the rows before have {len(first.names)}. "
            "Give every column a name in the header."
        )
    return replace(table, separator=first.separator)


def _body(
    grid: Grid, below: Grid, header: list[str] | None, source: str, notices: list[str], ends: bool, starts: bool = True
) -> Grid:
    """Of the filled rows `below` the header, those that are data."""
    noted = below.take(~_repeats(header, below))
    body = noted.take(slice(len(noted) - (_count_footnotes(noted) if ends else 0)))
    totals = body.lines[-1:] if ends and len(body) > 2 and _ends_in_totals(body) else body.lines[:0]
    body = body.take(slice(len(body) - len(totals)))
    if not len(body):
        raise InputError(f"{source} has no rows below its header. Check that it is the right file.")

    inside = (grid.lines >= body.lines[0] * starts) & ((grid.lines < body.lines[-1]) | (not ends))
    blank = (grid.reaches == 0) & inside
    if grid.lengths[grid.reaches > 0].max() == 1:  # in a single column, a blank line is a missing cell
        body, blank = grid.take(blank | np.isin(grid.lines, body.lines)), blank & False
    notices += _skipped(source, grid.lines[blank], "blank; rows are counted, and predicted, without such lines")
    notices += _skipped(source, np.setdiff1d(below.lines, noted.lines), "the header again")
    notices += _skipped(source, totals, "totals")
    notices += _skipped(source, noted.lines[noted.lines > max([body.lines[-1], *totals])], "notes below the table")
    return body


def _table(body: Grid, header: list[str] | None, source: str, notices: list[str]) -> RawTable:
    names, columns = _named(header, [body.column(position) for position in range(_width(header, body, source))])
    return RawTable(source, names, columns, notices, named=header is not None, lines=body.lines, header=header)


def _repeats(header: list[str] | None, body: Grid) -> np.ndarray:
    """Joining files end to end leaves their headers among the rows."""
    if header is None or sum(map(bool, header)) < 2 or any(map(is_value, header[:3])):
        return np.zeros(len(body), dtype=bool)
    position = next(position for position, name in enumerate(header) if name)
    found = pc.equal(body.column(position), header[position]).fill_null(False).to_numpy(zero_copy_only=False).copy()
    found[found] = [body.row(index) == header for index in np.flatnonzero(found).tolist()]
    return found


def _count_footnotes(body: Grid) -> int:
    """Lone texts at the end that are worded as notes, or are unlike data and set apart by a blank line."""
    count = 0
    for place in range(1, min(len(body), _MOST_FOOTNOTES)):
        cells = [cell for cell in body.row(-place) if cell]
        lone = len(cells) == 1 and not is_value(cells[0]) and body.reaches[-place] < body.reaches.max()
        worded = _FOOTNOTE.match(cells[0]) and (lone or body.lengths[-place] != body.lengths[0])
        if not lone and not worded:
            break
        unlike_data = body.lengths[-place] < body.lengths[0] or _PHRASE.fullmatch(cells[0])
        if worded or (unlike_data and body.lines[-place] > body.lines[-place - 1] + 1):
            count = place
    return count


def _ends_in_totals(body: Grid) -> bool:
    last = body.row(-1)
    words = [position for position, cell in enumerate(last) if cell and not is_value(cell)]
    numbers = [position for position, cell in enumerate(last) if is_value(cell)][:_SUMMED_COLUMNS]
    if len(words) > 1 or not numbers:
        return False
    if words and pc.sum(pc.equal(body.column(words[0]), last[words[0]])).as_py() > 1:
        return False
    if words and _TOTAL.fullmatch(last[words[0]]):
        return "" in last[: body.reaches.max()] or any(_sums_up(body.column(place), 2) for place in numbers)
    return len(numbers) > 1 and all(_sums_up(body.column(place), 4) for place in numbers)


def _sums_up(column: pa.Array, fewest: int) -> bool:
    """Whether the last cell is the sum of the others, of which at least `fewest` count, under either decimal mark."""
    first, second = parse(column).readings.T
    for values in (np.where(np.isnan(first), second, first), np.where(np.isnan(second), first, second)):
        parts = values[:-1][np.isfinite(values[:-1])]
        if np.count_nonzero(parts) >= fewest and values[-1] and np.isclose(parts.sum(), values[-1], rtol=1e-4, atol=0):
            return True
    return False


def _lacks_a_name_for_row_names(header: list[str], body: Grid) -> bool:
    """R's write.table does that."""
    if (body.lengths != len(header) + 1).any() or body.reaches.max() <= len(header):
        return False
    first = body.column(0).to_pylist()
    return len(set(first)) == len(first) > 2 and all(cell and (cell.isdigit() or not is_value(cell)) for cell in first)


def _width(header: list[str] | None, body: Grid, source: str) -> int:
    """A row with a separator too many or too few has its cells in the wrong columns, so it is refused."""
    length = int(np.bincount(body.lengths).argmax()) if header is None else len(header)
    named = max((position + 1 for position, name in enumerate(header or []) if name), default=0)
    width = max(named, int(body.reaches[body.lengths == length].max(initial=0)))
    if (ragged := (body.reaches > width) | (body.lengths < width)).any():
        row, others = ragged.argmax(), "the other rows have" if header is None else "the header has"
        raise InputError(
            f"{source}, line {body.lines[row]} has {body.lengths[row]} cells where {others} {length} ({ragged.sum()} "
            "such lines). Quote any cell that holds the separator, and keep the separators of empty cells. If the "
            "header or the separator was guessed wrongly, pass --header or --separator."
        )
    return width


def _named(header: list[str] | None, columns: list[pa.Array]) -> tuple[list[str], list[pa.Array]]:
    used = [bool(pc.max(pc.binary_length(column)).as_py()) for column in columns]
    if header is None:
        columns = columns[used.index(True) :]
        return [f"column_{position + 1}" for position in range(len(columns))], columns
    header = [re.sub(r"^# +(?=\S+$)", "", header[0]), *header[1:]]  # numpy.savetxt marks its header so
    kept = [position for position in range(len(columns)) if header[position] or used[position]]
    names = [tidy(header[position]) or f"unnamed_{place + 1}" for place, position in enumerate(kept)]
    return names, [columns[position] for position in kept]


def _skipped(source: str, lines: Integers, what: str) -> list[str]:
    noun = "line" if len(lines) == 1 else "lines"
    return [f"{source}: skipped {noun} {listed(lines.tolist())} as {what}."] if len(lines) else []
