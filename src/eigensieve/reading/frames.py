"""What a DataFrame remembers of its file, and its columns read by the same rules as a file's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import ColumnFormat, Hints
from eigensieve.reading.inference import TypeInference

_SOURCE, _NOTICES = "eigensieve.source", "eigensieve.notices"


@dataclass(frozen=True)
class Origin:
    columns: tuple[str, ...] | None = None  # all of the file's, in its order
    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    hints: Hints = field(default_factory=Hints)
    separator: str | None = None
    # Columns that a model may read otherwise: the values that they were given, and their cells as written.
    guessed: Mapping[str, tuple[pd.Series, pa.Array]] = field(default_factory=dict)


class _Source(str):
    """pandas copies `attrs` at every step and saves them as JSON. On the file's name, the origin escapes both."""

    origin: Origin

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"origin": replace(self.origin, guessed={})}


def remember(table: pd.DataFrame, source: str, notices: Sequence[str], origin: Origin) -> pd.DataFrame:
    table.attrs = {_SOURCE: _Source(source), _NOTICES: list(notices)}
    table.attrs[_SOURCE].origin = origin
    return table


def source_of(table: pd.DataFrame | pd.Series, default: str) -> str:
    """What to call a table in a message: the file that it was read from, if any."""
    return str(table.attrs.get(_SOURCE, default))


def notices_of(table: pd.DataFrame) -> list[str]:
    return list(table.attrs.get(_NOTICES, ()))


def origin_of(table: pd.DataFrame | pd.Series) -> Origin:
    return getattr(table.attrs.get(_SOURCE), "origin", Origin())


def as_written(table: pd.DataFrame) -> pd.DataFrame:
    """With the file's own cells in place of what was guessed from them, in the columns that nobody has changed."""
    guessed, restored = origin_of(table).guessed, table.copy(deep=False)
    for position, name in enumerate(table.columns):
        if name in guessed and (column := table.iloc[:, position]).dtype == guessed[name][0].dtype:
            values, cells = guessed[name]
            rows = values.index.get_indexer(column.index.to_flat_index())
            if (rows < 0).any() or not values.iloc[rows].array.equals(column.array):  # the rows have been renumbered
                rows = column.map(pd.Series((first := values.drop_duplicates()).index, first.array))
            if pd.notna(rows).all():
                restored.isetitem(position, pd.arrays.ArrowExtensionArray(cells.take(pa.array(rows))))
    return restored


def read_frame(
    table: pd.DataFrame, where: str, hints: Hints, formats: Sequence[ColumnFormat]
) -> tuple[pd.DataFrame, TypeInference]:
    """The typed columns, and the inference who knows how they were read."""
    raw = RawTable(where, list(table.columns), [column for _, column in table.items()], [], index=table.index)
    inference = TypeInference(raw, hints, dict(enumerate(formats)))
    columns = {position: inference.column(position).array for position in range(len(formats))}
    return pd.DataFrame(columns, index=table.index, copy=False).set_axis(table.columns, axis=1), inference
