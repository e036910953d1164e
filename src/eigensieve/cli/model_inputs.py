"""Reading a file for a model that is already fitted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.cli.terminal import notify
from eigensieve.encoding.encoder import Matrix
from eigensieve.encoding.labels import ClassLabels
from eigensieve.errors import InputError
from eigensieve.estimators.arguments import check_threshold
from eigensieve.files import POOL_ROW
from eigensieve.reading.cells import count_spellings
from eigensieve.reading.columns import require_column
from eigensieve.reading.fit_files import groups_and_baseline
from eigensieve.reading.frames import origin_of, remember
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import ColumnFormat, Hints, Known
from eigensieve.reading.pieces import read_pieces
from eigensieve.reading.spellings import find_spellings, listed
from eigensieve.reading.table_file import TableFile, stacked
from eigensieve.report.drift import DriftMonitor
from eigensieve.serving.predictor import Predictor

_MOST_NOTICES = 40
_RARELY_EQUAL = 0.02  # the share of rows that repeat another
_BEYOND_CHANCE = 0.25  # of the trusted rows, or of a smaller table's


@dataclass(frozen=True)
class LabelledRows:
    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series | None
    baseline: pd.Series | None


class ModelInputs:
    """Gives the columns that the model reads, read as they were in the fit, and collects notices on the way."""

    def __init__(self, predictor: Predictor, paths: Path | Sequence[Path], hints: Hints) -> None:
        self._paths = [paths] if isinstance(paths, Path) else paths
        self._drift = DriftMonitor(predictor.encoder, predictor.reference)
        self._classes = predictor.has_classes
        self._hints = replace(hints, encoding=hints.encoding or predictor.schema.text_encoding)
        self._schema = predictor.schema
        self._categories = {level for column in predictor.encoder.columns for level in getattr(column, "levels", ())}
        self._notices: dict[str, str] = {}
        schema = self._schema
        formats = self._formats(schema.used_names or [], schema.target)
        columns = schema.file_columns or schema.names or ()
        self._known = Known(columns, schema.target, formats, self._categories, schema.separator)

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
            self._drift.count(table := file.table(used), raw.source)
            yield file, table.reindex(columns=given), label
            for notice in file.notices[: _MOST_NOTICES - len(self._notices)]:
                self._notices.setdefault(notice.removeprefix(raw.source), notice)

    def whole(self, target: str) -> TableFile:
        """The one file, with no column read yet."""
        (raw,) = read_pieces(self._paths[0], self._hints, self._known, whole=True)
        return self._opened(raw, target, ())[0]

    def formats_of(self, file: TableFile) -> dict[str, ColumnFormat]:
        """Of the columns that the model reads in a file without labels."""
        return dict(zip(self._columns(file.raw.names, [], file.raw.source)[1], self._schema.formats, strict=False))

    def _opened(
        self, raw: RawTable, target: str | None, others: Sequence[str]
    ) -> tuple[TableFile, list[str], list[str], str | None]:
        names = TableFile(raw, self._hints, self._known).raw.names
        label = None if target is None else require_column(names, target, raw.source)
        others = [require_column(names, each, raw.source) for each in others]
        given, used = self._columns(names, [label, *others], raw.source)
        known = replace(self._known, formats=self._formats(used, label or self._schema.target))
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

    def _formats(self, used: Sequence[str], target: str | None) -> dict[str, ColumnFormat]:
        formats, own = dict(zip(used, self._schema.formats, strict=False)), self._schema.target_format
        return formats if target is None or own is None else {target: own} | formats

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
        return self._drift.unknown_values(", ".join(map(str, self._paths)))

    def notices(self) -> list[str]:
        """Also of how the rows differ from those that the model knows."""
        cells = self._drift.cell_notices(str(self._paths[0]))
        return [*self.reading_notices(), *cells, *self.unknown_values(), *self._drift.shift_notices()]


def already_trusted(predictor: Predictor, table: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows that corrected the model. A few may agree with those by chance, and many in a table of categories."""
    if predictor.reference is None or not predictor.reference.labelled:
        return np.zeros(len(table), dtype=bool)
    x = predictor.matrix(table).values
    found = predictor.reference.is_labelled(x)
    many = found.sum() >= _BEYOND_CHANCE * min(len(found), len(predictor.reference.labelled))
    return found & (many and pd.DataFrame(x).duplicated().mean() <= _RARELY_EQUAL)


def unknown_classes(predictor: Predictor, labels: pd.Series) -> str:
    assert isinstance(predictor.labels, ClassLabels)
    texts = [text for text, _ in Counter(count_spellings(labels)).most_common() if text]
    places = find_spellings(texts, predictor.labels.names)
    return listed([text for text, place in zip(texts, places, strict=True) if place < 0])


def threshold_of(predictor: Predictor, given: float | None, saved: float | None) -> float | None:
    check_threshold(threshold := saved if given is None else given, predictor.labels)
    if threshold is not None and isinstance(predictor.labels, ClassLabels):
        notify(f"Naming {predictor.labels.positive_name!r} wherever its probability is at least {threshold:g}.")
    return threshold


def predictions(predictor: Predictor, matrix: Matrix, threshold: float | None) -> pd.DataFrame:
    labels = predictor.labels
    if not isinstance(labels, ClassLabels):
        return pd.DataFrame(predictor.with_bounds(matrix), columns=["prediction", "low", "high"])
    probabilities = predictor.expected(matrix.values)
    result = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in labels.classes])
    answers = labels.classes[labels.answers(probabilities, threshold)]
    result.insert(0, "prediction", pd.Series(answers, dtype=object))  # a class named 1.0 is not written as 1
    return result
