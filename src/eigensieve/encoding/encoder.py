"""A table's columns to one matrix of about unit scale."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.categories import CategoryColumn
from eigensieve.encoding.columns import Column, Values
from eigensieve.encoding.numbers import FAR, NumberColumn
from eigensieve.encoding.profiles import MOST_MARKS, Profile, column_name
from eigensieve.encoding.text import TextColumn
from eigensieve.phrases import row_list
from eigensieve.reading.cells import Floats
from eigensieve.reading.spellings import listed, without_partitions

KINDS: list[type[Column]] = [TextColumn, CategoryColumn, NumberColumn]  # the first that accepts a column takes it
NO_COLUMN = -1  # owns a column of zeros in the matrix
_MARKS_IN_ALL = 100_000  # a model file's header is limited in size

C = TypeVar("C", bound=Column)


class Matrix(NamedTuple):
    values: NDArray[np.float32]
    overshoot: Floats  # of each row: how far its cells lie outside those of the fit, in their standard deviations


@dataclass(frozen=True)
class Encoder:
    """The matrix has the quantities, the other outputs, what only the trusted rows have, and last the raw outputs."""

    columns: tuple[Column, ...]
    layout: tuple[tuple[int, str], ...]  # for each column of the matrix: its owner among those, and the output's name
    continuous: int  # how many quantities the training rows had

    @classmethod
    def learn(cls, table: pd.DataFrame, where: str, notices: list[str], given: Mapping[int, Column] = {}) -> Self:
        """The `given` columns, by position, have a role that the user named."""
        columns = tuple(
            given.get(position) or next(filter(None, (kind.learn(position, cells, where, notices) for kind in KINDS)))
            for position, (_, cells) in enumerate(table.items())
        )
        encoder = cls.of(columns)
        notices += encoder._far_cell_notices(table, where)
        return encoder

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self:
        first = tuple((owner, name) for owner, column in enumerate(columns) for name in column.continuous)
        return cls((), first, len(first))._with(columns)

    def extended(self, table: pd.DataFrame, where: str, notices: list[str]) -> Self:
        """With room for what these rows add: a wider range, missing cells, new categories, columns that now vary."""
        encoder = self._with([each.extended(table.iloc[:, each.position], where, notices) for each in self.columns])
        notices += encoder._far_cell_notices(table, where)
        return encoder

    def _with(self, columns: Sequence[Column]) -> Self:
        outputs = [(owner, name) for owner, column in enumerate(columns) for name in column.outputs]
        raw = tuple((owner, name) for owner, column in enumerate(columns) for name in column.raw)
        known = {*self.layout, *raw}
        layout = self.layout[: self.width - self.raw] + tuple(each for each in outputs if each not in known)
        return replace(self, columns=tuple(columns), layout=(layout or ((NO_COLUMN, ""),)) + raw)

    @property
    def raw(self) -> int:
        return sum(len(column.raw) for column in self.columns)

    def places(self, column: Column, names: Sequence[str]) -> list[int]:
        """Of some of a column's outputs, in the matrix."""
        owner = next(owner for owner, each in enumerate(self.columns) if each is column)
        places = dict(zip(column.outputs, self._places[owner].tolist(), strict=True))
        return [places[name] for name in names]

    def column_of(self, kind: type[C]) -> C | None:
        return next((column for column in self.columns if isinstance(column, kind)), None)

    def first_raw(self, column: Column) -> int:
        """Counted back from the end of the matrix, as that stays the same when trusted rows add outputs."""
        return self.places(column, column.raw)[0] - self.width

    @property
    def width(self) -> int:
        return len(self.layout)

    @property
    def sources(self) -> list[int]:
        """For each column of the matrix, the position of the table's column that it comes from."""
        return [NO_COLUMN if owner == NO_COLUMN else self.columns[owner].position for owner, _ in self.layout]

    def read(self, table: pd.DataFrame, where: str) -> Iterator[Values]:
        return (column.read(table.iloc[:, column.position], where) for column in self.columns)

    def transform(self, values: Iterable[Values], rows: int) -> Matrix:
        matrix, overshoot = np.zeros((rows, self.width), dtype=np.float32), np.zeros(rows)
        for column, places, own in zip(self.columns, self._places, values, strict=True):
            matrix[:, places] = column.transform(own)
            overshoot += column.overshoot(own)
        return Matrix(matrix, overshoot)

    def encode(self, table: pd.DataFrame, where: str) -> NDArray[np.float32]:
        return self.transform(self.read(table, where), len(table)).values

    def profiles(self, table: pd.DataFrame, where: str) -> tuple[Profile, ...]:
        most = int(np.clip(_MARKS_IN_ALL // max(table.shape[1], 1), 2, MOST_MARKS))
        return tuple(
            column.profile(column_name(table.columns[column.position]), values, most)
            for column, values in zip(self.columns, self.read(table, where), strict=True)
        )

    def counted(self, profiles: Sequence[Profile], table: pd.DataFrame, where: str) -> Iterator[Values]:
        """Each column of other rows, as its profile counts it."""
        for column, profile in zip(self.columns, profiles, strict=False):
            yield column.counted(profile, table.iloc[:, column.position], where)

    @cached_property
    def _places(self) -> list[NDArray[np.intp]]:
        places = {entry: place for place, entry in enumerate(self.layout)}
        return [
            np.array([places[owner, name] for name in column.outputs], dtype=np.intp)
            for owner, column in enumerate(self.columns)
        ]

    def _far_cell_notices(self, table: pd.DataFrame, where: str) -> Iterator[str]:
        """They name rows, and never quote a cell."""
        far = {}
        for column, values in zip(self.columns, self.read(table, where), strict=True):
            if (is_far := column.unfamiliar(values).get(FAR)) is not None and is_far.any():
                far[table.columns[column.position]] = (table.index[is_far] + 1).tolist()
        if far:
            (name, rows), *others = far.items()
            more = f" So are cells of {listed([str(name) for name, _ in others])}." if others else ""
            yield (
                f"{without_partitions(where)}: column {name!r} is far outside its usual range in {row_list(rows)}."
                f"{more} Such cells count as the nearest value that the model knows. Correct them, or leave them empty "
                "if they mean missing."
            )
