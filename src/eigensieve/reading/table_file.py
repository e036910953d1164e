"""A file, from which columns are picked by what the user calls them; and several files as one table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigensieve.errors import InputError
from eigensieve.files import POOL_ROW, unescaped
from eigensieve.reading.columns import find_column, find_names, match_columns
from eigensieve.reading.frames import Origin, notices_of, origin_of, remember, source_of
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import ColumnFormat, Hints, Known
from eigensieve.reading.inference import TypeInference
from eigensieve.reading.parsing import only


class TableFile(TypeInference):
    def __init__(self, raw: RawTable, hints: Hints, known: Known) -> None:
        written, raw = raw.names, _without_escapes(raw) if find_names(raw.names, [POOL_ROW]) else raw
        self._unescaped = dict(zip(written, raw.names, strict=True))
        raw = _named_like(raw, known) if known.columns else raw
        fitted = {place: known.formats[name] for name, place in find_names(raw.names, list(known.formats)).items()}
        super().__init__(raw, hints, fitted)
        self._categorical = {find_column(raw.names, name) for name in self._own(hints.categorical)}

    def named(self, names: Sequence[str]) -> dict[str, int]:
        return dict(zip(names, match_columns(self.raw.names, self._own(names), self.raw.source), strict=True))

    def _own(self, names: Sequence[str]) -> Sequence[str]:
        """Names that were taken from a sheet's header still have their escapes."""
        return names if set(names) <= set(self.raw.names) else [self._unescaped.get(name, name) for name in names]

    def table(self, names: Sequence[str], *, as_text: bool = False, keep_cells: bool = False) -> pd.DataFrame:
        """`keep_cells` lets a model read the cells again, in its own way."""
        columns, formats, guessed = {}, {}, {}
        positions = self.named(self._own(names))
        self.parse_together(positions.values())
        for name, position in positions.items():
            chosen, cells = position in self._categorical, self.raw.columns[position]
            column = self.text(position) if as_text or chosen else self.column(position)
            columns[name], formats[name] = column.astype("category") if chosen else column, self.format_of(position)
            if keep_cells and isinstance(cells, pa.Array):
                guessed[name] = columns[name], cells
        table = pd.DataFrame(columns, index=None if columns else pd.RangeIndex(len(self.raw.columns[0])))
        origin = Origin(tuple(self.raw.names), formats, self.hints, self.raw.separator, guessed)
        return remember(table, self.raw.source, self.notices, origin)

    def labels(self, name: str, *, classes: bool) -> pd.Series:
        """Classes stay text wherever a type would change their spelling, as it would that of +1, 01 or TRUE."""
        table = self.table([name], as_text=classes)
        (name,) = table.columns
        table[name] = _typed_if_lossless(table[name]) if classes else table[name]
        return table[name]


def read_alike(
    raws: Sequence[RawTable], hints: Hints, known: Known, names: Sequence[str], of_all: Callable[[Any], Any] = list
) -> list[TableFile]:
    """The parts of a table, with one format for each column, as a column of codes may be all numbers in one of them.

    `of_all` adds the other processes' surveys of their parts.
    """
    files = (TableFile(raw, hints, known) for raw in raws)
    surveys = of_all({name: file.survey(place) for name, place in file.named(names).items()} for file in files)
    shown = {name: set(filter(None, (survey[name] for survey in surveys))) for name in names}
    known = replace(known, formats={name: _merged(formats) for name, formats in shown.items() if formats})
    return [TableFile(raw, hints, known) for raw in raws]


def stacked(parts: Sequence[Any]) -> Any:
    """The tables, or the labels, of several files as one."""
    if len(parts) == 1:
        return parts[0]
    joined = pd.concat(parts, ignore_index=True)
    if isinstance(joined, pd.DataFrame):  # categories that differ between the parts would turn into plain values
        joined = joined.astype(dict.fromkeys(parts[0].select_dtypes("category"), "category"))
    source = f"{source_of(parts[0], '')} with the {len(parts) - 1:,} parts after it"
    notices = [notice for part in parts for notice in notices_of(part)]
    return remember(joined.infer_objects(), source, notices, origin_of(parts[0]))


def _merged(formats: set[ColumnFormat]) -> ColumnFormat:
    if texts := [set(each.missing) for each in formats if each.holds == "text"]:
        return ColumnFormat("text", missing=tuple(sorted(set.intersection(*texts))))
    conventions = {each.convention for each in formats if each.convention}
    return ColumnFormat("dates" if all(each.holds == "dates" for each in formats) else "numbers", only(conventions))


def _without_escapes(raw: RawTable) -> RawTable:
    """A sheet of suggestions, less the apostrophes that keep a spreadsheet from running its cells."""

    def restored(cells: pa.Array | pd.Series) -> pa.Array | pd.Series:
        if isinstance(cells, pd.Series) or not pc.starts_with(cells, "'").true_count:
            return cells
        return pa.array([cell and unescaped(cell) for cell in cells.to_pylist()], cells.type)

    return replace(raw, names=list(map(unescaped, raw.names)), columns=list(map(restored, raw.columns)))


def _named_like(raw: RawTable, known: Known) -> RawTable:
    """The training file's columns name this file's, if one of the two has no header."""
    numbered = list(known.columns) == [f"column_{place + 1}" for place in range(len(known.columns))]
    if raw.named and not (numbered and not set(known.columns) & set(raw.names)):
        return raw
    if (names := known.names_for(len(raw.names), len(raw.names))) is None:
        raise InputError(
            f"{raw.source} has {len(raw.names)} columns and the training file has {len(known.columns)}. One of them "
            "has no header, so they can be matched only by position. Give both a header, or the same columns."
        )
    notice = f"{raw.source}: its columns were matched to the training file's by position, for want of a header."
    return replace(raw, names=names, named=True, notices=[*raw.notices, notice])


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
