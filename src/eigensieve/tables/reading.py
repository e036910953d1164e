"""Files to DataFrames."""

import warnings
from pathlib import Path

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.files import PathLike

_SOURCE = "eigensieve.source"


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a comma-separated UTF-8 file whose first line names the columns."""
    path = Path(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(path, index_col=False, low_memory=False)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (ValueError, pd.errors.ParserWarning) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip()}. Save it as comma-separated UTF-8.") from error
    if table.empty:
        raise InputError(f"{path} has no rows below its header. Check that it is the right file.")
    table = table.rename(columns=str.strip)
    table.attrs[_SOURCE] = str(path)
    return table


def source_of(table: pd.DataFrame | pd.Series, default: str) -> str:
    """What to call a table in a message: the file that it was read from, if any."""
    return table.attrs.get(_SOURCE, default)
