"""Whatever scikit-learn's users pass, as DataFrames and Series. Nothing here changes the caller's data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from eigensieve.errors import InputError
from eigensieve.tables.reading import source_of


@dataclass(frozen=True)
class Examples:
    """A table with its labels, some of which may be missing."""

    where: str  # what to call the table in a message
    table: pd.DataFrame
    labels: pd.Series

    @property
    def labelled(self) -> np.ndarray:
        return self.labels.notna().to_numpy()


def as_table(X: Any, where: str) -> pd.DataFrame:
    if sparse.issparse(X):
        raise TypeError(f"{where} is sparse, and sparse input is not supported. Convert it with .toarray().")
    if not isinstance(X, pd.DataFrame) and hasattr(X, "columns"):  # another library's frame
        X = pd.DataFrame({name: np.asarray(X[name]) for name in getattr(X, "column_names", X.columns)})
    if not isinstance(X, pd.DataFrame):
        # As objects, so that numbers in a list of mixed rows do not turn into text.
        array = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
        X = pd.DataFrame(check_array(array, dtype=None, ensure_all_finite=False))
    if X.empty:
        raise InputError(f"{where} has {len(X)} rows and {X.shape[1]} columns to predict from. It needs one of each.")
    return X


def column_names(table: pd.DataFrame) -> list[str] | None:
    """The names, where the columns have been given any."""
    return list(table.columns) if all(isinstance(name, str) for name in table.columns) else None


def as_examples(table: pd.DataFrame, y: Any, where: str) -> Examples:
    where = source_of(table, where)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        array = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
        if array.dtype.kind == "c":
            raise InputError(f"Complex data not supported, in the labels of {where}. Fit each part on its own.")
        y = pd.Series(column_or_1d(array, warn=True), name="y")
    if len(y) != len(table):
        raise InputError(f"{where} has {len(table)} rows but {len(y)} labels. Give one label per row.")
    if y.isna().all():
        raise InputError(f"Every label of {where} is missing (NaN). Check that the right column holds the labels.")
    return Examples(where, table, y)
