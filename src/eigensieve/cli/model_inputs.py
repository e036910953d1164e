"""Reading a file for a model that is already fitted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.cli.terminal import notify
from eigensieve.errors import InputError
from eigensieve.files import POOL_ROW
from eigensieve.reading.cells import count_spellings
from eigensieve.reading.columns import require_column
from eigensieve.reading.fit_files import groups_and_baseline
from eigensieve.reading.frames import origin_of, remember
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import Hints, Known, Reading
from eigensieve.reading.pieces import read_pieces
from eigensieve.reading.spellings import find_spellings, listed
from eigensieve.reading.table_file import TableFile, stacked
from eigensieve.tabular.encoding import Encoding
from eigensieve.tabular.inputs import used_columns
from eigensieve.tabular.novelty import Watch
from eigensieve.tabular.predictor import Predictor

_NAMED_COLUMNS, _MOST_NOTICES = 6, 40
_RARELY_EQUAL = 0.02  # the share of rows that repeat another
_BEYOND_CHANCE = 0.25  # of the trusted rows, or of a smaller table's
_COUNTED_VALUES = 1000  # of a column, which may have another in every row


class Novelties:
    """Counts the cells of a sort that the fit never met."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._gaps: Counter[object] = Counter()
        self._far: Counter[object] = Counter()
        self._unknown: Counter[object] = Counter()
        self._values: dict[object, Counter[str]] = defaultdict(Counter)

    def count(self, table: pd.DataFrame, where: str) -> None:
        for number in self._encoding.numbers:
            values = number.as_written(column := table.iloc[:, number.position], where)
            if number.scale and not number.flags_missing:
                self._gaps[column.name] += int(np.isnan(values).sum())
            self._far[column.name] += int((number.cleaned(values) != values)[~np.isnan(values)].sum())
        for category in self._encoding.categories:
            column = table.iloc[:, category.position]
            self._unknown[column.name] += len(unknown := column[category.read(column) < 0])
            counts = self._values[column.name] + Counter(count_spellings(unknown) if len(unknown) else {})
            self._values[column.name] = Counter(dict(counts.most_common(_COUNTED_VALUES)))

    def notices(self, where: str) -> list[str]:
        kinds = {
            "missing cells were taken as typical values, in columns that had none in the fit": +self._gaps,
            "cells far outside their column were pulled in, or taken as missing": +self._far,
        }
        return [f"{where}: {what}: {_listed(counts)}." for what, counts in kinds.items() if counts]

    def unknown_values(self, where: str) -> list[str]:
        """It quotes cells, so it is for the terminal alone. The commonest come first, as a garbled value is common."""
        names = sorted(+self._unknown, key=lambda name: -max(self._values[name].values()))
        lines = [
            f"  {self._unknown[name]:,} in {name!r}: {listed([text for text, _ in self._values[name].most_common()])}"
            for name in names[:_NAMED_COLUMNS]
        ]
        lines += [f"  and more in {listed(names[_NAMED_COLUMNS:])}"] if names[_NAMED_COLUMNS:] else []
        heading = (
            f"{where}: some cells hold categories that were rare or absent in the fit. That is fine for a value that "
            "is rare or new. If one is a usual value that was mistyped, or changed by a spreadsheet, correct it."
        )
        return ["\n".join([heading, *lines])] if lines else []


def _listed(counts: Counter[object]) -> str:
    named = ", ".join(f"{count:,} in {name!r}" for name, count in list(counts.items())[:_NAMED_COLUMNS])
    others = len(counts) - _NAMED_COLUMNS
    return named + (f", and more in {others:,} other columns" if others > 0 else "")


@dataclass(frozen=True)
class LabelledRows:
    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series | None
    baseline: pd.Series | None


class ModelInputs:
    """Gives the columns that the model reads, read as they were in the fit, and collects notices on the way."""

    def __init__(self, predictor: Predictor[Any], paths: Path | Sequence[Path], hints: Hints) -> None:
        self._paths = [paths] if isinstance(paths, Path) else paths
        self._watch = None if predictor.reference is None else Watch(predictor.reference, predictor.encoding)
        self._classes = predictor.has_classes
        self._hints = replace(hints, encoding=hints.encoding or predictor.schema.text_encoding)
        self._schema, self._novelties = predictor.schema, Novelties(predictor.encoding)
        self._categories = {level for column in predictor.encoding.categories for level in column.levels}
        self._notices: dict[str, str] = {}
        schema = self._schema
        readings = self._readings(schema.used_names or [], schema.target)
        columns = schema.file_columns or schema.names or ()
        self._known = Known(columns, schema.target, readings, self._categories, schema.separator)

    def pieces(
        self, target: str | None = None, others: Sequence[str] = ()
    ) -> Iterator[tuple[TableFile, pd.DataFrame, str | None]]:
        """Each piece of the file, its features, and its name for the `target`, which may be given by position.

        The `others` are no features either.
        """
        conventions = defaultdict[str, dict[int, str]](dict)
        for raw in (raw for path in self._paths for raw in read_pieces(path, self._hints, self._known)):
            file, given, used, label = self._opened(raw, target, others)
            file.conventions = conventions[raw.source.partition(" (counting")[0]]  # of the same file's earlier pieces
            self._novelties.count(table := file.table(used), raw.source)
            if self._watch is not None:
                self._watch.count(table, raw.source)
            yield file, table.reindex(columns=given), label
            for notice in file.notices[: _MOST_NOTICES - len(self._notices)]:
                self._notices.setdefault(notice.removeprefix(raw.source), notice)

    def whole(self, target: str) -> TableFile:
        """The one file, with no column read yet."""
        (raw,) = read_pieces(self._paths[0], self._hints, self._known, whole=True)
        return self._opened(raw, target, ())[0]

    def readings_of(self, file: TableFile) -> dict[str, Reading]:
        """Of the columns that the model reads in a file without labels."""
        return dict(zip(self._columns(file.raw.names, [], file.raw.source)[1], self._schema.readings, strict=False))

    def _opened(
        self, raw: RawTable, target: str | None, others: Sequence[str]
    ) -> tuple[TableFile, list[str], list[str], str | None]:
        names = TableFile(raw, self._hints, self._known).raw.names
        label = None if target is None else require_column(names, target, raw.source)
        others = [require_column(names, each, raw.source) for each in others]
        given, used = self._columns(names, [label, *others], raw.source)
        known = replace(self._known, readings=self._readings(used, label or self._schema.target))
        return TableFile(raw, self._hints, known), given, used, label

    def labelled(self, target: str | None, group: str | None, baseline: str | None) -> LabelledRows:
        """All the rows at once."""
        if (target := self._schema.target if target is None else target) is None:
            raise InputError("The model was fitted to labels without a name. Name the label column with --target.")
        files, tables, labels = [], [], []
        for file, table, label in self.pieces(target, [name for name in (group, baseline) if name is not None]):
            labels.append(file.labels(str(label), classes=self._classes))
            files.append(file)
            tables.append(remember(table, file.raw.source, file.notices, origin_of(table)))
        return LabelledRows(
            stacked(tables), stacked(labels), *groups_and_baseline(files, group, baseline, str(label), self._classes)
        )

    def _readings(self, used: Sequence[str], target: str | None) -> dict[str, Reading]:
        readings, own = dict(zip(used, self._schema.readings, strict=False)), self._schema.target_reading
        return readings if target is None or own is None else {target: own} | readings

    def _columns(self, names: list[str], others: list[str | None], source: str) -> tuple[list[str], list[str]]:
        """Those that the model must be given, and those of them that it reads."""
        if (used := self._schema.used_names) is not None:
            return used or names[:1], used  # a model that reads no column still has to count the rows
        given = [name for name in names if name not in (*others, POOL_ROW)]  # fitted on an array, so by position
        given = list(labels) if (labels := self._schema.labels) and set(given) == set(labels) else given
        if len(given) != self._schema.count:
            raise InputError(
                f"{source} has {len(given)} columns to predict from, and the model was fitted on "
                f"{self._schema.count} without names. Give it those columns alone, in their order."
            )
        return given, [given[position] for position in self._schema.used]

    def reading_notices(self) -> list[str]:
        return list(self._notices.values())

    def unknown_values(self) -> list[str]:
        return self._novelties.unknown_values(", ".join(map(str, self._paths)))

    def notices(self) -> list[str]:
        """Also of how the rows differ from those that the model knows."""
        shifts = [] if self._watch is None else self._watch.notices()
        return [*self.reading_notices(), *self._novelties.notices(str(self._paths[0])), *self.unknown_values(), *shifts]


def already_trusted(predictor: Predictor[Any], table: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows that corrected the model. A few may agree with those by chance, and many in a table of categories."""
    if predictor.reference is None or not predictor.reference.labelled:
        return np.zeros(len(table), dtype=bool)
    x = predictor.encoding.encode(used_columns(table, predictor.schema, "The table", "The model"), "The table")
    found = predictor.reference.is_labelled(x)
    many = found.sum() >= _BEYOND_CHANCE * min(len(found), len(predictor.reference.labelled))
    return found & (many and pd.DataFrame(x).duplicated().mean() <= _RARELY_EQUAL)


def unknown_classes(predictor: Predictor[Any], labels: pd.Series) -> str:
    texts = [text for text, _ in Counter(count_spellings(labels)).most_common() if text]
    places = find_spellings(texts, predictor.labels.names)
    return listed([text for text, place in zip(texts, places, strict=True) if place < 0])


def check_threshold(predictor: Predictor[Any], threshold: float | None) -> None:
    if threshold is None:
        return
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold is {threshold}. Make it a probability from 0 to 1, such as 0.2.")
    if (positive := getattr(predictor.labels, "positive_name", None)) is None:
        predicts = f"has {len(predictor.labels.classes)}" if predictor.has_classes else "predicts a number"
        raise InputError(f"--threshold is for two classes, and this model {predicts}. Leave it out.")
    notify(f"Naming {positive!r} wherever its probability is at least {threshold:g}.")


def predictions(predictor: Predictor[Any], table: pd.DataFrame, device: str, threshold: float | None) -> pd.DataFrame:
    if not predictor.has_classes:
        return pd.DataFrame(predictor.with_bounds(table, device), columns=["prediction", "low", "high"])
    probabilities, labels = predictor.outputs_on(table, device).softmax(1).numpy(), predictor.labels
    result = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in labels.classes])
    answers = labels.classes[labels.answers(probabilities, threshold)]
    result.insert(0, "prediction", pd.Series(answers, dtype=object))  # a class named 1.0 is not written as 1
    return result
