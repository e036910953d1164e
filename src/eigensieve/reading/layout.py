"""From a file's rows to its table: without titles, blank rows, totals and empty columns, and with names."""

import re
from dataclasses import dataclass
from itertools import dropwhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigensieve.errors import InputError
from eigensieve.reading.grid import Grid, Integers, NoRows, RawTable
from eigensieve.reading.header import find_top
from eigensieve.reading.hints import Hints, Known
from eigensieve.reading.parsing import is_value, parse
from eigensieve.reading.spellings import GAPS, listed, tidy

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal|average|mean):?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"[#*©]|(source|notes?)\b.*:|\(\d+ rows?\b", re.IGNORECASE)
_PHRASE = re.compile(r"(?=.{15})\S+( \S+){2,}")
_MOST_FOOTNOTES, _SUMMED_COLUMNS = 20, 30
_ROWS_OF_A_MARGIN = 10  # in fewer, an empty first column may be one of missing cells


@dataclass(frozen=True)
class Page:
    """Of a file, or of one piece of it. A row is dropped only where it cannot be data."""

    source: str
    known: Known
    notices: list[str]
    first: RawTable | None = None  # the piece that began the table, unless this one does
    ends: bool = True  # whether the file ends here, and so may close with totals or notes

    def table(self, grid: Grid, hints: Hints, separator: str | None = None) -> RawTable:
        header, grid = (self.first.header, grid) if self.first else self._below_top(grid, hints)
        body = self._body(grid, header)
        if header and not self.first and _lacks_a_name_for_row_names(header, body):
            header = ["", *header]
            self.notices.append(
                f"{self.source}: the header is a name short, so the first column was taken as row names."
            )
        names, columns = self._named(body, header)
        if self.first and names != self.first.names:
            raise InputError(f"{self.source} uses other columns than the rows before. Name each one in the header.")
        if not header and not self.first:
            self.notices.append(
                f"{self.source} has no header, so its columns are called {names[0]} to {names[-1]}. If line "
                f"{body.lines[0]} does name them, pass --header {body.lines[0]}."
            )
        return RawTable(self.source, names, columns, self.notices, bool(header), body.lines, separator, header)

    def _below_top(self, grid: Grid, hints: Hints) -> tuple[list[str] | None, Grid]:
        if not len(filled := grid.take(grid.reaches > 0)):
            raise InputError(f"{self.source} is empty. Check that it is the right file, and that its export finished.")
        start, header, body = find_top(filled, self.source, hints, self.known)
        self._skip(filled.lines[:start], "titles above the table. If the header is elsewhere, pass --header")
        self._skip(filled.lines[start + 1 : body], "units below the header")
        if header and hints.header is None and any(map(is_value, header)):
            taken = f"took line {filled.lines[start]} as the header, though it has numbers"
            self.notices.append(f"{self.source}: {taken}. If it is a row, pass --header 0.")
        return header, grid.take(grid.lines > filled.lines[body - 1] if header else grid.lines >= filled.lines[body])

    def _body(self, grid: Grid, header: list[str] | None) -> Grid:
        below = grid.take(grid.reaches > 0)
        noted = below.take(~(repeats := _repeats(header, below)))
        body = noted.take(slice(end := len(noted) - (self._count_footnotes(noted, header) if self.ends else 0)))
        body = body.take(slice(-1)) if self.ends and len(body) > 2 and self._ends_in_totals(body) else body
        if not len(body):
            raise NoRows(f"{self.source} has no rows below its header. Check that it is the right file.")
        self._skip(below.lines[repeats], "the header again")
        self._skip(noted.lines[len(body) : end], "totals")
        self._skip(noted.lines[end:], "notes below the table")
        blank = (grid.reaches == 0) & (grid.lines < (body if self.ends else grid).lines[-1])
        if below.lengths.max() == 1:  # in a single column, a blank line is a missing cell
            return grid.take(blank | np.isin(grid.lines, body.lines))
        self._skip(grid.lines[blank], "blank; rows are counted, and predicted, without such lines")
        return body

    def _count_footnotes(self, body: Grid, header: list[str] | None) -> int:
        """Lone texts at the end that are worded as notes, or are unlike data and set apart by a blank line."""
        count = 0
        for place in range(1, min(len(body), _MOST_FOOTNOTES)):
            (position, text), *others = ((position, cell) for position, cell in enumerate(body.row(-place)) if cell)
            short, outside = body.lengths[-place] < body.lengths[0], header and not any(header[max(position - 1, 0) :])
            lone = not others and not is_value(text) and body.reaches[-place] < body.reaches.max()
            worded = _FOOTNOTE.match(text) and (lone or body.lengths[-place] != body.lengths[0])
            usual = text in self.known.categories or (text[0] in "#*" and body.row(0)[0].startswith(text[0]))
            if (usual and not short) or not (lone or worded or outside):
                break
            set_apart = body.lines[-place] > body.lines[-place - 1] + 1
            count = place if worded or (set_apart and (short or outside or _PHRASE.fullmatch(text))) else count
        return count

    def _ends_in_totals(self, body: Grid) -> bool:
        """A word such as Total or Average may be a category, so its row must sum up any others that are here."""
        last = body.row(-1)
        words = {cell: place for place, cell in enumerate(last) if cell and not is_value(cell) and cell not in GAPS}
        numbers = [place for place, cell in enumerate(last) if is_value(cell)][:_SUMMED_COLUMNS]
        if len(words) > 1 or not numbers:
            return False
        for word, place in words.items():
            if word in self.known.categories or pc.equal(above := body.column(place)[:-1], word).true_count:
                return False
            if _TOTAL.fullmatch(word):
                gaps = "" in last[: body.reaches.max()]
                no_category = gaps and (self.first is not None or not parse(above).words.any())
                return no_category or any(_sums_up(body.column(place), 2, or_mean=gaps) for place in numbers)
        return len(numbers) > 1 and all(_sums_up(body.column(place), 4, or_mean=False) for place in numbers)

    def _named(self, body: Grid, header: list[str] | None) -> tuple[list[str], list[pa.Array]]:
        width, length = _width(header, body, self.source), int(body.lengths.min())
        as_in_the_fit = None if header else self.known.names_for(length, width)
        columns = [body.column(position) for position in range(len(as_in_the_fit) if as_in_the_fit else width)]
        if header:
            names = [tidy(name) for name in (re.sub(r"^# +(?=\S+$)", "", header[0]), *header[1:])]  # numpy writes a #
            kept = [place for place, column in enumerate(columns) if names[place] or not _is_empty(column)]
            return [names[at] or f"unnamed_{count}" for count, at in enumerate(kept, 1)], [columns[at] for at in kept]
        if not as_in_the_fit and (len(body) >= _ROWS_OF_A_MARGIN or length > width or self.known.columns):
            columns = list(dropwhile(_is_empty, columns))
        return [f"column_{place + 1}" for place in range(len(columns))], columns

    def _skip(self, lines: Integers, what: str) -> None:
        if len(lines):
            noun = "line" if len(lines) == 1 else "lines"
            self.notices.append(f"{self.source}: skipped {noun} {listed(lines.tolist())} as {what}.")


def _is_empty(column: pa.Array) -> bool:
    return not pc.not_equal(column, "").true_count


def _sums_up(column: pa.Array, fewest: int, *, or_mean: bool) -> bool:
    """Whether the last cell is the sum of the others, of which at least `fewest` count, under either decimal mark."""
    first, second = parse(column).readings.T
    for values in (np.where(np.isnan(first), second, first), np.where(np.isnan(second), first, second)):
        parts, last = values[:-1][np.isfinite(values[:-1])], values[-1]
        errors = (
            np.abs([parts.sum(), parts.mean()] / last - 1) if np.count_nonzero(parts) >= fewest and last else [1, 1]
        )
        if errors[0] < 1e-4 or (or_mean and errors[1] < 5e-3):
            return True
    return False


def _repeats(header: list[str] | None, body: Grid) -> np.ndarray:
    """Joining files end to end leaves their headers among the rows."""
    if header is None or sum(map(bool, header)) < 2 or any(map(is_value, header[:3])):
        return np.zeros(len(body), dtype=bool)
    position = next(position for position, name in enumerate(header) if name)
    found = pc.equal(body.column(position), header[position]).fill_null(False).to_numpy(zero_copy_only=False).copy()
    found[found] = [body.row(index) == header for index in np.flatnonzero(found).tolist()]
    return found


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
