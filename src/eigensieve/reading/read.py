"""Files to DataFrames."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from eigensieve.files import PathLike
from eigensieve.reading.columns import match_columns, require_column
from eigensieve.reading.decoding import decode
from eigensieve.reading.delimited import split_text
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import DateOrder, Decimal, Hints
from eigensieve.reading.layout import find_table
from eigensieve.reading.parquet import is_parquet, read_parquet
from eigensieve.reading.typist import Typist
from eigensieve.reading.unpacking import read_bytes
from eigensieve.reading.workbook import is_workbook, read_sheet


def read_table(
    path: PathLike,
    *,
    separator: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Decimal | None = None,
    dates: DateOrder | None = None,
    missing: Sequence[str] = (),
    categorical: Sequence[str] = (),
) -> pd.DataFrame:
    """Read separated or aligned text, a workbook or Parquet, compressed or not, however it was saved.

    What had to be guessed is listed in `table.attrs["eigensieve.notices"]`, and from there reaches a fit's report.
    What cannot be guessed raises `InputError`, naming the argument that settles it.

    Args:
        path: The file.
        separator: The character between cells.
        header: The line that names the columns, counted from 1, or 0 if none does.
        sheet: The name of a workbook's sheet.
        encoding: The encoding of text that is not Unicode.
        decimal: The decimal mark, for numbers such as 1,234 that read both ways.
        dates: The order of dates such as 01/02/2024 that read both ways.
        missing: More spellings of a missing cell.
        categorical: Columns that hold categories, taken exactly as spelled.
    """
    hints = Hints(
        separator=separator,
        header=header,
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
        dates=dates,
        missing=_texts(missing),
        categorical=_texts(categorical),
    )
    raw = read_raw(path, hints)
    for name in hints.categorical:
        require_column(raw.names, name, raw.source)
    typist = Typist(raw, hints)
    positions = match_columns(raw.names, raw.names, raw.source)  # refuses a name that is used twice
    return typist.table({raw.names[position]: typist.inferred(position) for position in positions})


def read_raw(path: PathLike, hints: Hints) -> RawTable:
    return raw_from(read_bytes(Path(path).expanduser()), str(path), hints)


def raw_from(content: bytes, source: str, hints: Hints) -> RawTable:
    notices: list[str] = []
    if is_parquet(content):
        return read_parquet(content, source)
    if is_workbook(content):
        return find_table(read_sheet(content, source, hints.sheet, notices), source, hints.header, notices)
    text = decode(content, source, hints.encoding, notices)
    grid, separator = split_text(text, source, hints.separator_character, notices)
    return replace(find_table(grid, source, hints.header, notices), separator=separator)


def _texts(given: Sequence[object]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))
