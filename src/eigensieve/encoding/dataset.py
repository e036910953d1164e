"""A table with its labels, weights and groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.inputs import as_array, as_series, in_pandas
from eigensieve.errors import InputError
from eigensieve.parallel.group import processes
from eigensieve.reading.cells import Floats, as_codes, as_numbers
from eigensieve.reading.frames import source_of


@dataclass(frozen=True)
class Dataset:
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

    def take(self, kept: NDArray[np.bool_] | slice) -> "Dataset":
        if not isinstance(kept, slice) and kept.all():
            return self
        weights = None if self.weights is None else self.weights[kept]
        groups = None if self.groups is None else self.groups[kept]
        baseline = None if self.baseline is None else self.baseline.iloc[kept]
        return Dataset(self.where, self.table.iloc[kept], self.labels.iloc[kept], weights, groups, baseline)

    def portable(self) -> "Dataset":
        return self

    def same_as(self, other: "Dataset") -> bool:
        return bool(self.table.equals(other.table) and self.labels.equals(other.labels))

    def followed_by(self, others: Sequence["Dataset"]) -> "Dataset":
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


def as_dataset(table: pd.DataFrame, y: Any, where: str) -> Dataset:
    where = source_of(table, where)
    y = in_pandas(y)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        array = as_array(y)
        if array.dtype.kind == "c":
            raise InputError(f"Complex data not supported, in the labels of {where}. Fit each part on its own.")
        from sklearn.utils import column_or_1d

        y = pd.Series(column_or_1d(array, warn=True), name="y")
    if len(y) != len(table):
        raise InputError(f"{where} has {len(table)} rows but {len(y)} labels. Give one label per row.")
    return Dataset(where, table, as_series(y).reset_index(drop=True))


def with_weights(dataset: Dataset, sample_weight: Any) -> Dataset:
    if sample_weight is None:
        return dataset
    column = _one_per_row(sample_weight, "sample_weight", dataset)
    weights = as_numbers(column, dataset.where)
    if (wrong := ~(weights >= 0)).any():
        raise InputError(
            f"{dataset.where}, row {wrong.argmax() + 1}, column {column.name!r}: the weight is "
            f"{'negative' if weights[wrong.argmax()] < 0 else 'missing'} ({wrong.sum()} such). Give every row a "
            "weight, with 0 to leave it out."
        )
    if not weights.any() and processes() == 1:
        raise InputError(f"Every weight of {dataset.where} is zero. Give some rows a weight above zero.")
    return replace(dataset, weights=weights)


def with_groups(dataset: Dataset, trusted_groups: Any) -> Dataset:
    if trusted_groups is None:
        return dataset
    column = _one_per_row(trusted_groups, "trusted_groups", dataset)
    codes, spellings = as_codes(column)
    if "" in spellings:
        raise InputError(
            f"{dataset.where}, row {(codes == spellings.index('')).argmax() + 1}, column {column.name!r}: the group "
            "is missing. Give every trusted row a group; a row that stands alone can have one of its own."
        )
    return replace(dataset, groups=np.array(spellings, dtype=object)[codes])


def with_baseline(dataset: Dataset, baseline: Any) -> Dataset:
    if baseline is None:
        return dataset
    baseline = in_pandas(baseline)
    if hasattr(baseline, "predict"):
        raise InputError(f"baseline is a {type(baseline).__name__}. Pass its predictions on {dataset.where}.")
    if isinstance(baseline, pd.Series) or np.ndim(baseline) != 2:
        return replace(dataset, baseline=_one_per_row(baseline, "baseline", dataset).to_frame())
    table = pd.DataFrame(baseline).reset_index(drop=True)
    _one_per_row(table.index.to_series(), "baseline", dataset)
    return replace(dataset, baseline=table)


def _one_per_row(given: Any, argument: str, dataset: Dataset) -> pd.Series:
    if not isinstance(given, pd.Series) and len(shape := as_array(given).shape) != 1:
        raise InputError(f"{argument} has the shape {shape}. Give one value per row of {dataset.where}.")
    given = as_series(given)
    if len(given) != len(dataset):
        raise InputError(f"{dataset.where} has {len(dataset)} rows but {argument} has {len(given)}. Give one per row.")
    return given.reset_index(drop=True).rename(argument if given.name is None else given.name)
