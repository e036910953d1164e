"""A spreadsheet's sheet as rows of text."""

import datetime
import io
import re
import zipfile
import zlib
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

from eigensieve.errors import InputError
from eigensieve.reading.grid import Grid
from eigensieve.reading.limits import MOST_EMPTY_CELLS, check_size
from eigensieve.reading.numerals import MAYBE_THOUSANDS
from eigensieve.reading.spellings import folded, listed

WORKBOOK = _ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SPARSEST = 10
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_LOOKS_GROUPED = re.compile(MAYBE_THOUSANDS)


def read_sheet(content: bytes, source: str, name: str | None, notices: list[str]) -> Grid:
    try:
        if content.startswith(_ZIP):
            _check_span(zipfile.ZipFile(io.BytesIO(content)), source)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            rows = _unmerged(book, _choose_sheet(book, source, name, notices))
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{source} is an archive, or a workbook that is damaged or has a password ({error}). Unpack it, or save "
            "it again without a password."
        ) from error
    used = [position for position, column in enumerate(zip(*rows, strict=True)) if column.count("") < len(column)]
    margin = min(used, default=0)
    return Grid.from_rows(enumerate(([_text(cell) for cell in row[margin:]] for row in rows or [[]]), 1), source)


def _unmerged(book: CalamineWorkbook, name: str) -> list[list[Any]]:
    """A merged cell gives its value to each of its rows. Among values it fills its columns too; a title does not."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        for row in rows[top : bottom + 1]:
            among_values = not all(isinstance(cell, str) for cell in row)
            for position in range(left, min(right + 1 if among_values else left + 1, len(row))):
                row[position] = rows[top][left]
    return rows


def _check_span(archive: zipfile.ZipFile, source: str) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell in its far corner would exhaust memory."""
    check_size(source, unpacked=sum(member.file_size for member in archive.infolist()))
    for member in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            filled, rows, last = 0, 0, (0, b"")
            for cell in _FILLED_CELL.finditer(archive.read(member)):
                filled, rows, last = filled + 1, max(rows, int(cell[2])), max(last, (len(cell[1]), cell[1]))
            columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last[1])))
            if rows * columns > MOST_EMPTY_CELLS + _SPARSEST * filled:
                raise InputError(
                    f"{source} has a sheet that spans {rows:,} rows by {columns:,} columns, and the limit is "
                    f"{MOST_EMPTY_CELLS:,} cells, plus {_SPARSEST} for each filled one. Delete any stray cell in row "
                    f"{rows} or column {last[1].decode()}, or save the table as CSV."
                )


def _choose_sheet(book: CalamineWorkbook, source: str, name: str | None, notices: list[str]) -> str:
    """The first visible sheet, passing over covers and notes."""
    names = listed(book.sheet_names, 20)
    if name is not None:
        if named := [each for each in book.sheet_names if folded(each) == folded(name)]:
            return named[0]
        raise InputError(f"{source} has no sheet {name!r}. Its sheets are {names}.")
    sheets = [
        book.get_sheet_by_name(each.name, load_merged_cells=False)
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    if not sheets:
        raise InputError(f"{source} has no visible sheet of cells. Name one of {names} with --sheet.")
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    chosen = next(
        sheet
        for sheet in sheets
        if sheet is largest or (sheet.height > 2 and sheet.width > 1 and 2 * sheet.width > largest.width)
    )
    if len(sheets) > 1:
        notices.append(f"{source}: read the sheet {chosen.name!r}, of {names}. For another, pass --sheet.")
    return chosen.name


def _text(cell: object) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # A stored number is not in doubt, and a fourth decimal says so.
        return text + "0" if _LOOKS_GROUPED.match(text) else text
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell)
