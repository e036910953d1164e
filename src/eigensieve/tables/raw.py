"""A file's table with its cells still as written, so that a column can be typed to agree with another file's."""

from dataclasses import dataclass

import pyarrow as pa

from eigensieve.tables.grid import Integers


@dataclass(frozen=True)
class RawTable:
    source: str
    names: list[str]
    columns: list[pa.Array]  # text, unless the file stores types
    notices: list[str]
    named: bool = True  # whether the names are the file's own
    lines: Integers | None = None  # where each row starts in the file
    separator: str | None = None
    header: list[str] | None = None  # as written

    def locate(self, row: int, position: int) -> str:
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        return f"{self.source}, row {row + 1}{line}, column {self.names[position]!r}"
