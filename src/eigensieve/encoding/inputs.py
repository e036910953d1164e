"""Whatever scikit-learn's users pass, as DataFrames and Series. Nothing here changes the caller's data."""

from collections.abc import Mapping
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.reading.frames import as_written, source_of
from eigensieve.reading.limits import check_size

_BY_POSITION = "position"  # names the axis of columns that came from an array


def as_new_table(X: Any, where: str) -> pd.DataFrame:
    """Rows that the fit's formats apply to, so without what `read_table` guessed of them."""
    return as_table(as_written(X) if isinstance(X, pd.DataFrame) else X, where)


def as_table(X: Any, where: str) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame) and scipy.sparse.issparse(X):
        raise TypeError(f"{where} is sparse, and sparse input is not supported. Convert it with .toarray().")
    X = _as_frame(X, where)
    if X.empty:
        raise InputError(
            f"{source_of(X, where)} has {len(X)} rows and {X.shape[1]} columns to predict from. It needs one of each."
        )
    check_size(source_of(X, where), columns=X.shape[1])
    table = X.reset_index(drop=True).infer_objects()
    for position, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            table.isetitem(position, as_series(table.iloc[:, position]))
    return table


def in_pandas(given: Any) -> Any:
    """Another library's frame or series as pandas'. Anything else stays as it is."""
    if isinstance(given, pd.DataFrame | pd.Series):
        return given
    if isinstance(given, pa.RecordBatch | pa.Array | pa.ChunkedArray):  # narwhals skips two, and drops the third's zone
        return given.to_pandas()
    wrapped = narwhals.from_native(given, pass_through=True, allow_series=True)
    return wrapped.to_pandas() if isinstance(wrapped, narwhals.DataFrame | narwhals.Series) else wrapped


def _as_frame(X: Any, where: str) -> pd.DataFrame:
    if isinstance(X := in_pandas(X), narwhals.LazyFrame):
        raise InputError(f"{where} is a lazy frame, which holds no rows yet. Pass {where}.collect().")
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, pd.Series) and X.index.inferred_type == "string":  # a row of a DataFrame
        X = [X.to_dict()]
    if isinstance(X, Mapping) and all(isinstance(column, Mapping) for column in X.values()):  # as `to_dict` gives
        return pd.DataFrame(dict(X))
    if isinstance(X, Mapping) and not all(map(pd.api.types.is_list_like, X.values())):
        X = [X]  # one row
    if isinstance(X, Mapping):
        if len(lengths := {len(column) for column in X.values()}) > 1:
            raise InputError(
                f"{where} has columns of {min(lengths)} and of {max(lengths)} rows. Make them all as long."
            )
        return pd.DataFrame({name: as_series(column).array for name, column in X.items()})
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame([dict(row) for row in X])
    if isinstance(X, np.ndarray) and X.dtype.names:
        return pd.DataFrame({name: as_series(X[name]) for name in X.dtype.names})
    array = as_array(X)
    from sklearn.utils import check_array  # not at the top, since the predict command should not wait for it

    return pd.DataFrame(check_array(array, dtype=None, ensure_all_finite=False)).rename_axis(columns=_BY_POSITION)


def as_array(given: Any) -> NDArray[Any]:
    """Lists as objects, so that numbers in mixed rows do not turn into text. Masked cells are missing."""
    if np.ma.is_masked(given) and given.dtype.kind in "mM":
        return np.asarray(given.filled(np.array("NaT", given.dtype)))
    if np.ma.is_masked(given):
        return np.where(given.mask, np.nan, given.data if given.dtype.kind == "f" else given.data.astype(object))
    if hasattr(given, "detach"):  # a tensor, which may be on a GPU or of a type that NumPy lacks
        given = (given.double() if given.is_floating_point() else given).detach().cpu()
    array = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_series(column: Any) -> pd.Series:
    """With one of NumPy's types, or pandas' categories, in place of Arrow's."""
    if not isinstance(column := in_pandas(column), pd.Series):
        return pd.Series(as_array(column)).infer_objects()
    if not isinstance(column.dtype, pd.ArrowDtype) or column.dtype.pyarrow_dtype == pa.large_string():
        return column
    plain = pa.array(column).to_pandas().set_axis(column.index).rename(column.name)
    plain.attrs = column.attrs
    return plain


def column_names(table: pd.DataFrame) -> tuple[str, ...] | None:
    """The names, where the columns have been given any."""
    return tuple(map(str, table.columns)) if any(isinstance(name, str) for name in table.columns) else None


def column_labels(table: pd.DataFrame) -> tuple[str, ...] | None:
    """What a DataFrame's columns have in place of names, such as years."""
    return None if column_names(table) or is_array(table) else tuple(map(str, table.columns))


def is_array(table: pd.DataFrame) -> bool:
    return table.columns.name == _BY_POSITION
