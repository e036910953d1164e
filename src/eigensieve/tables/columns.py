"""Finding columns by name."""

import difflib
from collections.abc import Sequence

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.tables.reading import source_of


def select_columns(table: pd.DataFrame, names: Sequence[str], where: str) -> pd.DataFrame:
    """The named columns, in that order."""
    present = [str(name) for name in table.columns]
    for name in names:
        if name not in present:
            nearest = difflib.get_close_matches(name, present, n=1)
            listed = ", ".join(map(repr, present[:8])) + (", ..." if len(present) > 8 else "")
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Its columns are {listed}."
            raise InputError(f"{where} has no column {name!r}. {hint}")
        if present.count(name) > 1:
            raise InputError(f"{where} has {present.count(name)} columns named {name!r}. Give each its own name.")
    return table.iloc[:, [present.index(name) for name in names]]


def split_target(table: pd.DataFrame, target: str) -> tuple[pd.DataFrame, pd.Series]:
    """The other columns, and the target."""
    labels = select_columns(table, [target], source_of(table, "The table")).iloc[:, 0]
    return table.drop(columns=target), labels
