"""Whatever scikit-learn's users pass, as DataFrames and Series. Nothing here changes the caller's data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.parallel.group import processes
from eigensieve.reading.cells import Floats, as_codes, as_numbers, holds
from eigensieve.reading.columns import match_columns
from eigensieve.reading.frames import Origin, as_written, origin_of, read_frame, source_of
from eigensieve.reading.hints import Reading
from eigensieve.reading.limits import check_size
from eigensieve.tabular.encoding import with_tuples

_BY_POSITION = "position"  # names the axis of columns that came from an array


@dataclass(frozen=True)
class Schema:
    count: int
    names: tuple[str, ...] | None  # if the training columns had any
    used: tuple[int, ...]  # the positions that the model reads; the others need not be there again
    target: str | None
    file_columns: tuple[str, ...] | None  # every column of the training file, for files without a header
    labels: tuple[str, ...] | None = None  # of a DataFrame's columns, if none of them was text
    readings: tuple[Reading, ...] = ()  # of the used columns
    target_reading: Reading | None = None
    separator: str | None = None  # of the training file
    text_encoding: str | None = None  # if the user named one

    @property
    def used_names(self) -> list[str] | None:
        return None if self.names is None else [self.names[position] for position in self.used]

    def matches_by_name(self, table: pd.DataFrame) -> bool:
        return self.names is not None and column_names(table) is not None

    def select(self, table: pd.DataFrame, where: str, estimator: str) -> pd.DataFrame:
        """The used columns: by name where both tables have names or the same labels, else by position."""
        present, positions = tuple(map(str, table.columns)), list(self.used)
        if self.matches_by_name(table):
            positions = match_columns(present, self.used_names or [], source_of(table, where))
        elif table.shape[1] != self.count:
            raise InputError(
                f"{where} has {table.shape[1]} features, but {estimator} is expecting {self.count} features "
                "as input. Give it the columns of the training rows, transformed in the same way."
            )
        elif self.labels and present != self.labels and set(present) == set(self.labels) and not _is_array(table):
            positions = match_columns(present, [self.labels[position] for position in self.used], where)
        selected = table.iloc[:, positions]
        selected.attrs = {}  # pandas would copy them for every column that is looked at
        return selected

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        readings = [each and Reading(**with_tuples(each)) for each in (*record["readings"], record["target_reading"])]
        return cls(**with_tuples({**record, "readings": readings[:-1], "target_reading": readings[-1]}))


@dataclass(frozen=True)
class Examples:
    """A table with its labels. The index keeps each row's place in what the user passed."""

    where: str  # what to call the table in a message
    table: pd.DataFrame
    labels: pd.Series
    weights: Floats | None = None
    groups: NDArray[Any] | None = None  # as spelled
    baseline: pd.DataFrame | None = None  # another model's predictions, as given

    def __len__(self) -> int:
        return len(self.table)

    @property
    def independent(self) -> float:
        """The share of the rows that count as independent evidence."""
        return 1.0 if self.groups is None else len(np.unique(self.groups)) / len(self)

    def take(self, kept: NDArray[np.bool_] | slice) -> "Examples":
        if not isinstance(kept, slice) and kept.all():
            return self
        weights = None if self.weights is None else self.weights[kept]
        groups = None if self.groups is None else self.groups[kept]
        baseline = None if self.baseline is None else self.baseline.iloc[kept]
        return Examples(self.where, self.table.iloc[kept], self.labels.iloc[kept], weights, groups, baseline)

    def portable(self) -> "Examples":
        return self

    def same_as(self, other: "Examples") -> bool:
        return bool(self.table.equals(other.table) and self.labels.equals(other.labels))

    def followed_by(self, others: Sequence["Examples"]) -> "Examples":
        parts = [self, *others]
        if (
            len(
                {
                    (*part.table.columns, part.weights is None, part.groups is None, part.baseline is None)
                    for part in parts
                }
            )
            > 1
        ):
            raise InputError(
                f"The shares of {self.where} differ between processes in their columns, weights, groups or baseline. "
                "Pass the same columns, in the same order, in every process."
            )
        table = pd.concat([part.table for part in parts], ignore_index=True)
        table.attrs = self.table.attrs
        return replace(
            self,
            table=table,
            labels=pd.concat([part.labels for part in parts], ignore_index=True),
            weights=None if self.weights is None else np.hstack([np.asarray(part.weights) for part in parts]),
            groups=None if self.groups is None else np.hstack([np.asarray(part.groups) for part in parts]),
            baseline=None if self.baseline is None else pd.concat([part.baseline for part in parts], ignore_index=True),
        )


def as_new_table(X: Any, where: str) -> pd.DataFrame:
    """Rows that the fit's readings apply to, so without what `read_table` guessed of them."""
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
            table.isetitem(position, _as_series(table.iloc[:, position]))
    return table


def _as_frame(X: Any, where: str) -> pd.DataFrame:
    if hasattr(X, "to_pandas"):  # another library's frame
        X = X.to_pandas()
    elif not isinstance(X, pd.DataFrame) and hasattr(X, "collect"):
        raise InputError(f"{where} is a {type(X).__name__}, which holds no rows yet. Pass {where}.collect().")
    elif not isinstance(X, pd.DataFrame) and hasattr(X, "columns"):
        X = pd.DataFrame({name: np.asarray(X[name]) for name in getattr(X, "column_names", X.columns)})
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
        return pd.DataFrame({name: _as_series(column).array for name, column in X.items()})
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame([dict(row) for row in X])
    if isinstance(X, np.ndarray) and X.dtype.names:
        return pd.DataFrame({name: _as_series(X[name]) for name in X.dtype.names})
    array = _as_array(X)
    from sklearn.utils import check_array  # not at the top, since the predict command should not wait for it

    return pd.DataFrame(check_array(array, dtype=None, ensure_all_finite=False)).rename_axis(columns=_BY_POSITION)


def _as_array(given: Any) -> NDArray[Any]:
    """Lists as objects, so that numbers in mixed rows do not turn into text. Masked cells are missing."""
    if np.ma.is_masked(given) and given.dtype.kind in "mM":
        return np.asarray(given.filled(np.array("NaT", given.dtype)))
    if np.ma.is_masked(given):
        return np.where(given.mask, np.nan, given.data if given.dtype.kind == "f" else given.data.astype(object))
    if hasattr(given, "detach"):  # a tensor, which may be on a GPU or of a type that NumPy lacks
        given = (given.double() if given.is_floating_point() else given).detach().cpu()
    array = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _as_series(column: Any) -> pd.Series:
    """With one of NumPy's types, or pandas' categories, in place of Arrow's."""
    if not isinstance(column, pd.Series):
        return column.to_pandas() if hasattr(column, "to_pandas") else pd.Series(_as_array(column)).infer_objects()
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
    return None if column_names(table) or _is_array(table) else tuple(map(str, table.columns))


def _is_array(table: pd.DataFrame) -> bool:
    return table.columns.name == _BY_POSITION


def used_columns(table: pd.DataFrame, schema: Schema, where: str, estimator: str) -> pd.DataFrame:
    """Read as the training rows were."""
    selected = schema.select(table, where, estimator)
    origin = origin_of(table)
    own = (origin.readings.get(name, fitted) for name, fitted in zip(selected.columns, schema.readings, strict=True))
    # What the fit left open, the file may have shown in a column that is not selected.
    readings = [
        replace(fitted, convention=fitted.convention or each.convention)
        for fitted, each in zip(schema.readings, own, strict=True)
    ]
    return read_frame(selected, source_of(table, where), origin.hints, readings)[0]


def learn_readings(table: pd.DataFrame, where: str, origin: Origin, notices: list[str]) -> tuple[Reading, ...]:
    """The training rows decide each type. The rest is as their file was read, or else as their own text shows."""
    readings = [replace(origin.readings.get(name, Reading("text")), holds=holds(each)) for name, each in table.items()]
    # The caller may since have turned durations into numbers, or numbers into durations.
    readings = [replace(each, unit=None) if each.unit in ("duration", "") else each for each in readings]
    # Or have added or removed a time zone. That cannot mend a file in which only some times had one.
    readings = [each if each.zones == "some" else replace(each, zones=None) for each in readings]
    typist = read_frame(table, where, origin.hints, readings)[1]
    notices += typist.notices
    return tuple(map(typist.reading, range(len(readings))))


def check_alignment(X: Any, where: str, **others: Any) -> None:
    """Values go with rows by position. An index that has the rows' own entries in another order says otherwise."""
    for name, other in others.items():
        if isinstance(X, pd.DataFrame) and isinstance(other, pd.Series | pd.DataFrame):
            ours, theirs = X.index.to_flat_index(), other.index.to_flat_index()
            is_reordered = len(ours) == len(theirs) and not ours.equals(theirs)
            if is_reordered and ours.isin(theirs).all() and theirs.isin(ours).all():
                raise InputError(
                    f"{name} has the index of {where} in another order, so it is unclear which value is which row's. "
                    f"To pair them by index, pass {name}.loc[{where}.index]; by position, {name}.to_numpy()."
                )


def as_examples(table: pd.DataFrame, y: Any, where: str) -> Examples:
    where = source_of(table, where)
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        array = _as_array(y)
        if array.dtype.kind == "c":
            raise InputError(f"Complex data not supported, in the labels of {where}. Fit each part on its own.")
        from sklearn.utils import column_or_1d

        y = pd.Series(column_or_1d(array, warn=True), name="y")
    if len(y) != len(table):
        raise InputError(f"{where} has {len(table)} rows but {len(y)} labels. Give one label per row.")
    return Examples(where, table, _as_series(y).reset_index(drop=True))


def with_weights(examples: Examples, sample_weight: Any) -> Examples:
    if sample_weight is None:
        return examples
    column = _one_per_row(sample_weight, "sample_weight", examples)
    weights = as_numbers(column, examples.where)
    if (wrong := ~(weights >= 0)).any():
        raise InputError(
            f"{examples.where}, row {wrong.argmax() + 1}, column {column.name!r}: the weight is "
            f"{'negative' if weights[wrong.argmax()] < 0 else 'missing'} ({wrong.sum()} such). Give every row a "
            "weight, with 0 to leave it out."
        )
    if not weights.any() and processes() == 1:
        raise InputError(f"Every weight of {examples.where} is zero. Give some rows a weight above zero.")
    return replace(examples, weights=weights)


def with_groups(examples: Examples, trusted_groups: Any) -> Examples:
    if trusted_groups is None:
        return examples
    column = _one_per_row(trusted_groups, "trusted_groups", examples)
    codes, spellings = as_codes(column)
    if "" in spellings:
        raise InputError(
            f"{examples.where}, row {(codes == spellings.index('')).argmax() + 1}, column {column.name!r}: the group "
            "is missing. Give every trusted row a group; a row that stands alone can have one of its own."
        )
    return replace(examples, groups=np.array(spellings, dtype=object)[codes])


def with_baseline(examples: Examples, baseline: Any) -> Examples:
    if baseline is None:
        return examples
    baseline = baseline.to_pandas() if hasattr(baseline, "to_pandas") else baseline
    if hasattr(baseline, "predict"):
        raise InputError(f"baseline is a {type(baseline).__name__}. Pass its predictions on {examples.where}.")
    if isinstance(baseline, pd.Series) or np.ndim(baseline) != 2:
        return replace(examples, baseline=_one_per_row(baseline, "baseline", examples).to_frame())
    table = pd.DataFrame(baseline).reset_index(drop=True)
    _one_per_row(table.index.to_series(), "baseline", examples)
    return replace(examples, baseline=table)


def _one_per_row(given: Any, argument: str, examples: Examples) -> pd.Series:
    if not isinstance(given, pd.Series) and len(shape := _as_array(given).shape) != 1:
        raise InputError(f"{argument} has the shape {shape}. Give one value per row of {examples.where}.")
    given = _as_series(given)
    if len(given) != len(examples):
        raise InputError(
            f"{examples.where} has {len(examples)} rows but {argument} has {len(given)}. Give one per row."
        )
    return given.reset_index(drop=True).rename(argument if given.name is None else given.name)
