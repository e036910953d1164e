"""Whatever scikit-learn's users pass, as DataFrames and Series. Nothing here changes the caller's data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from eigensieve.errors import InputError
from eigensieve.parallel.group import processes
from eigensieve.reading.cells import Floats, as_codes, as_numbers
from eigensieve.reading.columns import match_columns
from eigensieve.reading.limits import check_columns
from eigensieve.reading.origin import source_of
from eigensieve.tabular.encoding import with_tuples


@dataclass(frozen=True)
class Schema:
    count: int
    names: tuple[str, ...] | None  # if the training columns had any
    used: tuple[int, ...]  # the positions that the model reads; the others need not be there again
    target: str | None
    file_columns: tuple[str, ...] | None  # every column of the training file, for files without a header

    @property
    def used_names(self) -> list[str] | None:
        return None if self.names is None else [self.names[position] for position in self.used]

    def matches_by_name(self, table: pd.DataFrame) -> bool:
        return self.names is not None and any(isinstance(name, str) for name in table.columns)

    def select(self, table: pd.DataFrame, where: str) -> pd.DataFrame:
        """The used columns: by name where both tables have names, else by position."""
        if self.matches_by_name(table):
            return table.iloc[:, match_columns(list(map(str, table.columns)), self.used_names or [], where)]
        return table.iloc[:, list(self.used)]

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(**with_tuples(record))


@dataclass(frozen=True)
class Examples:
    """A table with its labels. The index keeps each row's place in what the user passed."""

    where: str  # what to call the table in a message
    table: pd.DataFrame
    labels: pd.Series
    weights: Floats | None = None
    groups: NDArray[Any] | None = None  # as spelled

    def __len__(self) -> int:
        return len(self.table)

    def take(self, kept: NDArray[np.bool_] | slice) -> "Examples":
        if not isinstance(kept, slice) and kept.all():
            return self
        weights = None if self.weights is None else self.weights[kept]
        groups = None if self.groups is None else self.groups[kept]
        return replace(self, table=self.table.iloc[kept], labels=self.labels.iloc[kept], weights=weights, groups=groups)

    def portable(self) -> "Examples":
        return self

    def same_as(self, other: "Examples") -> bool:
        return bool(self.table.equals(other.table) and self.labels.equals(other.labels))

    def followed_by(self, others: Sequence["Examples"]) -> "Examples":
        parts = [self, *others]
        if len({(*part.table.columns, part.weights is None, part.groups is None) for part in parts}) > 1:
            raise InputError(
                f"The shares of {self.where} differ between processes in their columns, weights or groups. "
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
        )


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
        raise InputError(
            f"{source_of(X, where)} has {len(X)} rows and {X.shape[1]} columns to predict from. It needs one of each."
        )
    check_columns(X.shape[1], source_of(X, where))
    return X.reset_index(drop=True).infer_objects()


def column_names(table: pd.DataFrame) -> tuple[str, ...] | None:
    """The names, where the columns have been given any."""
    return tuple(table.columns) if all(isinstance(name, str) for name in table.columns) else None


def used_columns(table: pd.DataFrame, schema: Schema, where: str, estimator: str) -> pd.DataFrame:
    if not schema.matches_by_name(table) and table.shape[1] != schema.count:
        raise InputError(
            f"{where} has {table.shape[1]} features, but {estimator} is expecting {schema.count} features "
            "as input. Give it the columns of the training rows, transformed in the same way."
        )
    selected = schema.select(table, source_of(table, where))
    selected.attrs = {}  # pandas would copy them for every column that is looked at
    return selected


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
    return Examples(where, table, y.reset_index(drop=True))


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


def _one_per_row(given: Any, argument: str, examples: Examples) -> pd.Series:
    if not isinstance(given, pd.Series):
        array = np.asarray(given)
        if array.ndim != 1:
            raise InputError(f"{argument} has the shape {array.shape}. Give one value per row of {examples.where}.")
        given = pd.Series(array)
    if len(given) != len(examples):
        raise InputError(
            f"{examples.where} has {len(examples)} rows but {argument} has {len(given)}. Give one per row."
        )
    return given.reset_index(drop=True).rename(argument if given.name is None else given.name)
