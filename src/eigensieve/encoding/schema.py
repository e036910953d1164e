"""Which of a table's columns a model uses, and the format of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from eigensieve.encoding.inputs import column_labels, column_names, is_array
from eigensieve.errors import InputError
from eigensieve.reading.cells import holds
from eigensieve.reading.columns import match_columns
from eigensieve.reading.frames import Origin, origin_of, read_frame, source_of
from eigensieve.reading.hints import ColumnFormat
from eigensieve.reading.roles import usable_columns


@dataclass(frozen=True)
class Schema:
    count: int
    names: tuple[str, ...] | None  # if the training columns had any
    used: tuple[int, ...]  # the positions that the model reads; the others need not be there again
    target: str | None
    file_columns: tuple[str, ...] | None  # every column of the training file, for files without a header
    labels: tuple[str, ...] | None = None  # of a DataFrame's columns, if none of them was text
    formats: tuple[ColumnFormat, ...] = ()  # of the used columns
    target_format: ColumnFormat | None = None
    separator: str | None = None  # of the training file
    text_encoding: str | None = None  # if the user named one

    @property
    def used_names(self) -> list[str] | None:
        return None if self.names is None else [self.names[position] for position in self.used]

    def matches_by_name(self, table: pd.DataFrame) -> bool:
        return self.names is not None and column_names(table) is not None

    def _select(self, table: pd.DataFrame, where: str, estimator: str) -> pd.DataFrame:
        """The used columns: by name where both tables have names or the same labels, else by position."""
        present, positions = tuple(map(str, table.columns)), list(self.used)
        if self.matches_by_name(table):
            positions = match_columns(present, self.used_names or [], source_of(table, where))
        else:
            check_width(table, self.count, where, estimator)
        if self.labels and present != self.labels and set(present) == set(self.labels) and not is_array(table):
            positions = match_columns(present, [self.labels[position] for position in self.used], where)
        selected = table.iloc[:, positions]
        selected.attrs = {}  # pandas would copy them for every column that is looked at
        return selected

    def read(self, table: pd.DataFrame, where: str, estimator: str) -> pd.DataFrame:
        """The used columns, read as the training rows were."""
        selected = self._select(table, where, estimator)
        origin = origin_of(table)
        own = (origin.formats.get(name, fitted) for name, fitted in zip(selected.columns, self.formats, strict=True))
        # What the fit left open, the file may have shown in a column that is not selected.
        formats = [
            replace(fitted, convention=fitted.convention or each.convention)
            for fitted, each in zip(self.formats, own, strict=True)
        ]
        return read_frame(selected, source_of(table, where), origin.hints, formats)[0]


def check_width(table: pd.DataFrame, count: int, where: str, estimator: str) -> None:
    if table.shape[1] != count:
        raise InputError(
            f"{where} has {table.shape[1]} features, but {estimator} is expecting {count} features as input. Give it "
            "the columns of the training rows, transformed in the same way."
        )


def learn_schema(
    table: pd.DataFrame,
    where: str,
    trusted_names: Sequence[str] | None,
    notices: list[str],
    named: Mapping[str, int] = {},
) -> Schema:
    """`named` are the positions of the columns that have a role. They are used whatever they look like."""
    origin, table = origin_of(table), table.copy(deep=False)
    table.attrs = {}  # pandas would copy them for every column that is looked at
    used, left_out = usable_columns(table, trusted_names, list(named.values()))
    notices += left_out
    if not used:
        raise InputError(" ".join([f"{where} has no column to learn from.", *left_out, "Add one that varies."]))
    if "site" in named:  # even if they are numbered
        table.isetitem(named["site"], table.iloc[:, named["site"]].astype("category"))
    formats = learn_formats(table.iloc[:, list(used)], where, origin, notices)
    schema = Schema(table.shape[1], column_names(table), used, None, origin.columns, column_labels(table), formats)
    return replace(schema, separator=origin.separator, text_encoding=origin.hints.encoding)


def learn_formats(table: pd.DataFrame, where: str, origin: Origin, notices: list[str]) -> tuple[ColumnFormat, ...]:
    """The training rows decide each type. The rest is as their file was read, or else as their own text shows."""
    formats = [
        replace(origin.formats.get(name, ColumnFormat("text")), holds=holds(each)) for name, each in table.items()
    ]
    # The caller may since have turned durations into numbers, or numbers into durations.
    formats = [replace(each, unit=None) if each.unit in ("duration", "") else each for each in formats]
    # Or have added or removed a time zone. That cannot mend a file in which only some times had one.
    formats = [each if each.zones == "some" else replace(each, zones=None) for each in formats]
    inference = read_frame(table, where, origin.hints, formats)[1]
    notices += inference.notices
    return tuple(map(inference.format_of, range(len(formats))))
