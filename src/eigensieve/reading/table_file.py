"""A command's file, from which it picks features and labels by what the user calls them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.reading.columns import find_column, match_columns, require_column
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import Hints
from eigensieve.reading.read import read_raw
from eigensieve.reading.typist import Conventions, Typist


class TableFile(Typist):
    @classmethod
    def open(
        cls, path: PathLike, hints: Hints, layout: Sequence[str] | None = None, target: str | None = None
    ) -> "TableFile":
        """`layout` is the training file's columns, which name this file's if one of the two has no header."""
        return cls(read_raw(path, hints), hints).named_like(layout, target, hints)

    def named_like(
        self, layout: Sequence[str] | None, target: str | None, hints: Hints, earlier: Conventions | None = None
    ) -> "TableFile":
        return TableFile(self.raw if layout is None else _named_like(self.raw, layout, target), hints, earlier)

    def position(self, name: str) -> int:
        """By name or, failing that, by position."""
        return require_column(self.raw.names, name, self.raw.source)

    def positions(self, names: Sequence[str]) -> list[int]:
        """Like `position`, and an entry may list several with commas."""
        whole = [[name] if find_column(self.raw.names, name) is not None else name.split(",") for name in names]
        return [self.position(name.strip()) for entry in whole for name in entry]

    def named(self, name: str) -> int:
        return match_columns(self.raw.names, [name], self.raw.source)[0]

    def features(
        self, names: Sequence[str], text: Collection[str] = (), verbatim: Collection[str] = ()
    ) -> pd.DataFrame:
        """The named columns, typed by their contents unless they are known to hold categories."""
        positions = match_columns(self.raw.names, names, self.raw.source)
        readers = dict.fromkeys(text, self.text) | dict.fromkeys(verbatim, self.verbatim)
        columns = zip(names, positions, strict=True)
        return self.table({name: readers.get(name, self.inferred)(position) for name, position in columns})

    def labels(self, position: int, *, classes: bool) -> pd.Series:
        """Classes stay text wherever a type would change their spelling, as it would that of +1, 01 or TRUE."""
        labels = _typed_if_lossless(self.text(position)) if classes else self.inferred(position)
        return self.table({self.raw.names[position]: labels}).iloc[:, 0]


def _named_like(raw: RawTable, layout: Sequence[str], target: str | None) -> RawTable:
    numbered = list(layout) == [f"column_{place + 1}" for place in range(len(layout))]
    if raw.named and not (numbered and not set(layout) & set(raw.names)):
        return raw
    for names in (list(layout), [name for name in layout if name != target]):
        if len(names) == len(raw.names):
            notice = f"{raw.source}: its columns were matched to the training file's by position, for want of a header."
            return replace(raw, names=names, notices=[*raw.notices, notice])
    raise InputError(
        f"{raw.source} has {len(raw.names)} columns and the training file has {len(layout)}. One of them has no "
        "header, so they can be matched only by position. Give both a header, or the same columns."
    )


def _typed_if_lossless(labels: pd.Series) -> pd.Series:
    texts = labels.dropna().unique()
    if not all(isinstance(text, str) for text in texts):
        return labels
    if set(texts) <= {"True", "False"}:
        return labels.astype(object).map({"True": True, "False": False})
    for kind in (int, float):
        try:
            values = {text: kind(text) for text in texts}
        except ValueError:
            continue
        if all(str(value) == text for text, value in values.items()):
            return pd.Series([values.get(text) for text in labels], dtype=object)
    return labels
