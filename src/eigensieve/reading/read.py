"""Files to DataFrames."""

from collections.abc import Sequence

import pandas as pd

from eigensieve.files import PathLike
from eigensieve.reading.columns import require_column
from eigensieve.reading.hints import DateOrder, Decimal, Hints, Known
from eigensieve.reading.pieces import read_pieces
from eigensieve.reading.table_file import TableFile, read_alike, stacked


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

    Parameters
    ----------
    path : str or Path
        The file; or a folder or a pattern of files, whose rows are joined.
    separator : str, default=None
        The character between cells.
    header : int, default=None
        The line that names the columns, counted from 1, or 0 if none does.
    sheet : str, default=None
        The name of a workbook's sheet.
    encoding : str, default=None
        The encoding of text that is not Unicode.
    decimal : {".", ","}, default=None
        The decimal mark, for numbers such as 1,234 that read both ways.
    dates : {"day-first", "month-first"}, default=None
        The order of dates such as 01/02/2024 that read both ways.
    missing : list of str, default=()
        More spellings of a missing cell.
    categorical : list of str, default=()
        Columns that hold categories, taken exactly as spelled.

    Returns
    -------
    DataFrame
        The table, with a type for each column.
    """
    missing, categorical = (
        (each,) if isinstance(each, str) else tuple(map(str, each)) for each in (missing, categorical)
    )
    hints = Hints(separator, header, sheet, encoding, decimal, dates, missing, categorical)
    first, *others = raws = list(read_pieces(path, hints, whole=True))
    for name in categorical:
        require_column(first.names, name, first.source)
    if not others:
        return TableFile(first, hints, Known()).table(first.names, keep_cells=True)
    return stacked([file.table(first.names) for file in read_alike(raws, hints, Known(first.names), first.names)])
