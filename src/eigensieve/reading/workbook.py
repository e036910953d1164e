"""A spreadsheet's sheet as rows of text."""

import datetime
import io
import re
import zipfile
import zlib

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from eigensieve.errors import InputError
from eigensieve.reading.grid import Grid
from eigensieve.reading.limits import MOST_CELLS, check_bytes, check_shape
from eigensieve.reading.numerals import MAYBE_THOUSANDS
from eigensieve.reading.spellings import folded, listed

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DECLARED_CORNER = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
_LOOKS_GROUPED = re.compile(MAYBE_THOUSANDS)


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _OLD_EXCEL))


def read_sheet(content: bytes, source: str, name: str | None, notices: list[str]) -> Grid:
    try:
        if content.startswith(_ZIP):
            _check_size(zipfile.ZipFile(io.BytesIO(content)), source)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            sheet = book.get_sheet_by_name(_choose_sheet(book, source, name, notices))
            rows = sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{source} is an archive, or a workbook that is damaged or has a password ({error}). Unpack it, or save "
            "it again without a password."
        ) from error
    return Grid.from_rows(enumerate(([_text(cell) for cell in row] for row in rows), 1), source)


def _check_size(archive: zipfile.ZipFile, source: str) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell in its far corner would exhaust memory."""
    check_bytes(sum(member.file_size for member in archive.infolist()), source)
    for member in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            with archive.open(member) as stream:
                rows, columns = _extent(_DECLARED_CORNER.findall(stream.read(4096)))
            if rows * columns > MOST_CELLS:  # formatting alone can do that, so look at the cells
                check_shape(*_extent(_FILLED_CELL.findall(archive.read(member))), source)


def _extent(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    last = max((letters for letters, _ in cells), key=lambda letters: (len(letters), letters), default=b"")
    columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last)))
    return max((int(row) for _, row in cells), default=0), columns


def _choose_sheet(book: CalamineWorkbook, source: str, name: str | None, notices: list[str]) -> str:
    """The first visible sheet, passing over covers and notes."""
    names = listed(book.sheet_names, 20)
    if name is not None:
        if named := [each for each in book.sheet_names if folded(each) == folded(name)]:
            return named[0]
        raise InputError(f"{source} has no sheet {name!r}. Its sheets are {names}.")
    sheets = [
        book.get_sheet_by_name(each.name)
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
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell)
