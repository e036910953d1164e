"""The sheet of rows to label, as CSV or as a workbook, written so that `update` reads what `suggest` read."""

import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from eigensieve.errors import InputError
from eigensieve.files import escaped, to_csv
from eigensieve.reading.cells import as_numbers, spelling
from eigensieve.reading.dates import MICROSECONDS_A_DAY
from eigensieve.reading.hints import ColumnFormat
from eigensieve.reading.numerals import MAYBE_THOUSANDS
from eigensieve.reading.table_file import TableFile

_USUAL_SEPARATORS = (",", ";", "\t", "|")
_MOST_COLUMNS, _COLUMN_WIDTH = 16_384, 16


@dataclass(frozen=True)
class Sheet:
    cells: pd.DataFrame  # text; the last column is for the labels
    formats: Mapping[str, ColumnFormat]  # of the columns that the model reads
    classes: bool
    separator: str | None
    decimal: str

    def csv(self) -> bytes:
        """With a byte order mark, without which a spreadsheet garbles accents."""
        # A spreadsheet that splits at commas, whatever the separator, would find a formula in a,=B1.
        hidden = any(re.search(",[-+=@]", text) for text in (*self.cells.columns, *self.cells.to_numpy().flat))
        separator = self.separator if self.separator in _USUAL_SEPARATORS and not hidden else None
        return to_csv(self.cells, separator=separator or ",").encode("utf-8-sig")

    def workbook(self) -> bytes:
        """Only columns of plain numbers are stored as numbers. In cells formatted as text, nothing is converted."""
        from xlsxwriter import Workbook  # type: ignore[import-untyped, unused-ignore]

        rows, width = self.cells.shape
        if width > _MOST_COLUMNS:
            raise InputError(f"The rows have {width:,} columns, and a workbook holds {_MOST_COLUMNS:,}. Write CSV.")
        # A longer whole number is likely an identifier, which a spreadsheet would round.
        plain = re.compile(rf"(-?(0|[1-9]\d{{0,10}})({re.escape(self.decimal)}\d+)?)?", re.ASCII)
        with Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
            page, text = book.add_worksheet("To label"), book.add_format({"num_format": "@"})
            heading = book.add_format({"num_format": "@", "bold": True})
            blank = book.add_format({"num_format": "@" if self.classes else "General", "bg_color": "#FFF8DC"})
            for place, (name, column) in enumerate(self.cells.items()):
                categories = name in self.formats and self.formats[name].holds == "text"
                numbers = not categories and all(map(plain.fullmatch, column))
                page.write_string(0, place, _kept_whole(name), heading)
                for row, cell in enumerate(column, 1):
                    if not cell:
                        page.write_blank(row, place, None, blank if place == width - 1 else None)
                    elif numbers:
                        page.write_number(row, place, float(cell.replace(",", ".")))
                    else:
                        page.write_string(row, place, _kept_whole(cell), text)
            page.set_column(0, width - 1, _COLUMN_WIDTH)
            page.freeze_panes(1, 0)
            page.set_selection(1, width - 1, 1, width - 1)
            page.ignore_errors({"number_stored_as_text": f"A1:XFD{rows + 1}"})
        return content.getvalue()

    def exactly(
        self, values: pd.DataFrame, write: Callable[["Sheet"], bytes], read: Callable[[Path], TableFile]
    ) -> bytes:
        """The file's content, from which `read` gets the `values` back.

        The pool was read with the help of flags and of rows that are not here. A column that reads otherwise without
        them is respelled. That changes what the file shows about its other columns, so all are then read again.
        """
        sheet, respelled = self, set[str]()
        with TemporaryDirectory() as folder:
            while True:
                (path := Path(folder) / "the sheet").write_bytes(content := write(sheet))
                file = read(path)
                if not (wrong := [name for name in self.formats if not self._comes_back(file, values[name])]):
                    return content
                if respelled.issuperset(wrong):
                    raise InputError(
                        f"Column {wrong[0]!r} cannot be written so that update reads it back the same. Write its "
                        "cells in the pool as they were in the training rows."
                    )
                respelled.update(wrong)
                cells = sheet.cells.copy()
                for name in wrong:
                    cells[name] = self._unambiguous(values[name])
                sheet = replace(sheet, cells=cells)

    def _comes_back(self, file: TableFile, column: pd.Series) -> bool:
        try:
            found, wanted = self._meaning(file.table([column.name])[column.name]), self._meaning(column)
        except InputError:
            return False
        if self.formats[column.name].holds == "text" or len(found) != len(wanted):
            return found == wanted
        return np.allclose(found, wanted, rtol=1e-14, atol=0, equal_nan=True)  # a workbook keeps 16 digits

    def _meaning(self, column: pd.Series) -> list[str] | list[float]:
        if (holds := self.formats[column.name].holds) == "text":
            return ["" if pd.isna(cell) else spelling(cell) for cell in column]
        return as_numbers(column, "The pool", dates=holds == "dates").tolist()

    def _unambiguous(self, column: pd.Series) -> list[str]:
        column_format = self.formats[column.name]
        return [each if isinstance(each, str) else self._spelled(each, column_format) for each in self._meaning(column)]

    def _spelled(self, value: float, column_format: ColumnFormat) -> str:
        if np.isnan(value):
            return ""
        if column_format.holds == "dates":
            return (
                str(np.datetime64(round(value * MICROSECONDS_A_DAY), "us"))
                .removesuffix(".000000")
                .removesuffix("T00:00:00")
            )
        if column_format.unit == "duration":
            return str(pd.Timedelta(microseconds=round(value * MICROSECONDS_A_DAY)))
        percent = column_format.unit == "%"
        text = f"{Decimal(repr(value)).scaleb(2 * percent).normalize():f}"
        text += "0" if re.match(MAYBE_THOUSANDS, text) else ""  # a fourth decimal shows that it is no thousands mark
        return text.replace(".", self.decimal) + "%" * percent


def _kept_whole(text: str) -> str:
    """A workbook runs no text as a formula, so only an apostrophe that the reader would take off needs another."""
    return escaped(text) if text.startswith("'") else text
