"""What a DataFrame remembers of its file, in `attrs`. The values are plain, because pandas copies and saves them."""

from collections.abc import Sequence

import pandas as pd

_SOURCE, _NOTICES, _COLUMNS = "eigensieve.source", "eigensieve.notices", "eigensieve.columns"
_NAME_BREAK = "\n"  # one text, since pandas would copy a list of names for every column that is looked at


def remember(table: pd.DataFrame, source: str, notices: Sequence[str], file_columns: Sequence[str]) -> None:
    table.attrs.update({_SOURCE: source, _NOTICES: list(notices), _COLUMNS: _NAME_BREAK.join(file_columns)})


def source_of(table: pd.DataFrame | pd.Series, default: str) -> str:
    """What to call a table in a message: the file that it was read from, if any."""
    return table.attrs.get(_SOURCE, default)


def notices_of(table: pd.DataFrame) -> list[str]:
    return list(table.attrs.get(_NOTICES, ()))


def file_columns_of(table: pd.DataFrame) -> tuple[str, ...] | None:
    """Every column of the file, in its order."""
    return tuple(table.attrs[_COLUMNS].split(_NAME_BREAK)) if _COLUMNS in table.attrs else None
