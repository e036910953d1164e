"""A spreadsheet's sheet as rows of text."""

import datetime
import io
import re
import zipfile
import zlib
from typing import Any
from xml.parsers import expat

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from eigensieve.errors import InputError
from eigensieve.reading.grid import Grid
from eigensieve.reading.limits import MOST_EMPTY_CELLS, check_size
from eigensieve.reading.numerals import MAYBE_THOUSANDS
from eigensieve.reading.spellings import folded, listed

Span = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a merged cell's first and last corner, from 0."""

WORKBOOK = _ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SPARSEST = 10
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_LOOKS_GROUPED = re.compile(MAYBE_THOUSANDS)


def read_sheet(content: bytes, source: str, name: str | None, notices: list[str]) -> Grid:
    try:
        if content.startswith(_ZIP):
            _check_span(zipfile.ZipFile(io.BytesIO(content)), source)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            name = _choose_sheet(book, source, name, notices)
            try:
                spans = (sheet := book.get_sheet_by_name(name, load_merged_cells=True)).merged_cell_ranges
            except MergedCellsNotSupported:
                sheet, spans = book.get_sheet_by_name(name, load_merged_cells=False), _ods_spans(content, name)
            rows = _unmerged(_cells(sheet, source), spans)
    except (CalamineError, zipfile.BadZipFile, zlib.error, expat.ExpatError) as error:
        raise InputError(
            f"{source} is an archive, or a workbook that is damaged or has a password ({error}). Unpack it, or save "
            "it again without a password."
        ) from error
    used = [position for position, column in enumerate(zip(*rows, strict=True)) if column.count("") < len(column)]
    margin = min(used, default=0)
    return Grid.from_rows(enumerate(([_text(cell) for cell in row[margin:]] for row in rows or [[]]), 1), source)


def _cells(sheet: CalamineSheet, source: str) -> list[list[Any]]:
    try:
        return sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except BaseException as error:  # a panic in Rust is no Exception, and its class cannot be imported
        if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"{source}, sheet {sheet.name!r}: a cell is formatted as a date or a time, and holds a number far too "
            f"large to be one ({error}). Correct it, or format its column as numbers."
        ) from error


def _ods_spans(content: bytes, name: str) -> list[Span]:
    """The merged cells of an OpenDocument sheet, which calamine does not tell."""
    spans: list[Span] = []
    sheet, row, next_row, column = None, 0, 0, 0

    def visit(tag: str, attributes: dict[str, str]) -> None:
        def count(what: str) -> int:
            return int(attributes.get(f"table:number-{what}", 1))

        nonlocal sheet, row, next_row, column
        if tag == "table:table":
            sheet, next_row = attributes.get("table:name"), 0
        elif tag == "table:table-row":
            row, next_row, column = next_row, next_row + count("rows-repeated"), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            if sheet == name and (height := count("rows-spanned")) * (width := count("columns-spanned")) > 1:
                spans.append(((row, column), (max(row + height, next_row) - 1, column + width - 1)))
            column += count("columns-repeated")

    parser = expat.ParserCreate()
    parser.StartElementHandler = visit
    with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open("content.xml") as cells:
        parser.ParseFile(cells)
    return spans


def _unmerged(rows: list[list[Any]], spans: list[Span]) -> list[list[Any]]:
    """A merged cell gives its value to each of its rows. Among values it fills its columns too; a title does not."""
    for (top, left), (bottom, right) in spans:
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
    chosen, *others = (
        sheet
        for sheet in sheets
        if sheet is largest or (sheet.height > 2 and sheet.width > 1 and 2 * sheet.width > largest.width)
    )
    if alike := [sheet.name for sheet in others if sheet.width == chosen.width]:
        raise InputError(
            f"{source} has as many columns on the sheet {chosen.name!r} as on {listed(alike)}, so its rows may go on "
            "there. Name the sheet to read with --sheet (sheet= in read_table), or put all the rows on one."
        )
    if len(sheets) > 1:
        notices.append(f"{source}: read the sheet {chosen.name!r}, of {names}. For another, pass --sheet.")
    return chosen.name


def _text(cell: object) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # A stored number is not in doubt, and a fourth decimal says so.
        return text + "0" if _LOOKS_GROUPED.match(text) else text
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell)
