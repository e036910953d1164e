"""Rows of text as a file has them, and the table that is found among them, its cells still as written."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.reading.limits import check_size

Integers = NDArray[np.int64]

_CHUNK_CELLS = 500_000  # held as Python strings at a time, which take ten times the room


class NoRows(InputError):
    """A file is whole, and has no rows."""


@dataclass(frozen=True)
class Grid:
    cells: pa.Array  # trimmed
    starts: Integers  # each row's place in `cells`
    lengths: Integers
    reaches: Integers  # each row's length without its trailing empty cells; 0 for a blank row
    lines: Integers  # where each row starts in the file, from 1
    step: int = 1  # from a cell to the next in its row

    @classmethod
    def from_columns(cls, table: pa.Table) -> Self:
        rows, width = table.shape
        cells = pa.concat_arrays([_trimmed(chunk) for column in table for chunk in column.chunks])
        filled = pc.not_equal(cells, "").to_numpy(zero_copy_only=False).reshape(width, rows)
        reaches, short = np.full(rows, width), np.flatnonzero(~filled[-1])
        reaches[short] = (filled[:, short] * np.arange(1, width + 1, dtype=np.uint16)[:, None]).max(axis=0)
        return cls(cells, np.arange(rows), np.full(rows, width), reaches, np.arange(1, rows + 1), rows)

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[int, list[str]]], source: str) -> Self:
        chunks, lines, counts = [], [], []
        pending: list[str] = []
        for line, row in rows:
            check_size(source, columns=len(row))
            lines.append(line)
            counts.append(len(row) or 1)
            pending += row or [""]
            if len(pending) >= _CHUNK_CELLS:
                chunks.append(pa.array(pending, pa.large_string()))
                pending = []
        cells = _trimmed(pa.concat_arrays([*chunks, pa.array(pending, pa.large_string())]))
        lengths = np.array(counts, dtype=np.int64)
        starts = lengths.cumsum() - lengths
        filled_up_to = np.arange(1, len(cells) + 1) * (pc.binary_length(cells).to_numpy() > 0)
        reaches = (np.maximum.reduceat(filled_up_to, starts) - starts).clip(min=0)
        return cls(cells, starts, lengths, reaches, np.array(lines, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: slice | NDArray[np.bool_]) -> "Grid":
        if not isinstance(rows, slice) and rows.any():
            run = slice(first := int(rows.argmax()), first + np.count_nonzero(rows))
            rows = run if rows[run].all() else rows  # a slice copies nothing
        return Grid(self.cells, self.starts[rows], self.lengths[rows], self.reaches[rows], self.lines[rows], self.step)

    def row(self, index: int) -> list[str]:
        return self.cells.take(self.starts[index] + self.step * np.arange(self.lengths[index])).to_pylist()

    def column(self, position: int) -> pa.Array:
        """Null or empty for the rows that do not reach it."""
        if len(self) and self.starts[-1] - self.starts[0] == len(self) - 1 and position < self.lengths.min():
            return self.cells.slice(self.starts[0] + self.step * position, len(self))  # no copy is needed
        return self.cells.take(pa.array(self.starts + self.step * position, mask=self.reaches <= position))


def bytes_of(texts: pa.Array) -> NDArray[np.int8]:
    """Of all cells end to end, to rule a character out at a glance. Those beyond ASCII are negative."""
    _, offsets, content = (texts if texts.type == pa.large_string() else texts.cast(pa.large_string())).buffers()
    start, end = np.frombuffer(offsets, np.int64)[[texts.offset, texts.offset + len(texts)]] if len(texts) else (0, 0)
    return np.frombuffer(content or b"", np.int8)[start:end]


def _trimmed(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(texts) if bytes_of(texts).min(initial=ord("!")) <= ord(" ") else texts


@dataclass(frozen=True)
class RawTable:
    source: str
    names: list[str]
    columns: list[pa.Array | pd.Series]  # text to be parsed, or cells that have their type
    notices: list[str]
    named: bool = True  # whether the names are the file's own
    lines: Integers | None = None  # where each row starts in the file
    separator: str | None = None
    header: list[str] | None = None  # as written
    index: pd.Index | None = None  # each row's place among those that the user gave

    def locate(self, row: int, position: int) -> str:
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        row = row if self.index is None else self.index[row]
        return f"{self.source}, row {row + 1}{line}, column {self.names[position]!r}"
