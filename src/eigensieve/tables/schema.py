"""The columns that a model was fitted on, and finding them again in another table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import pandas as pd

from eigensieve.tables.columns import match_columns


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

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        fields: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}
        return cls(**fields)
