"""Reading a file for a model that is already fitted."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from eigensieve.errors import InputError
from eigensieve.reading.hints import Hints
from eigensieve.reading.pieces import read_pieces
from eigensieve.reading.table_file import TableFile
from eigensieve.reading.typist import Conventions
from eigensieve.tabular.base import predictor_of
from eigensieve.tabular.encoding import Encoding
from eigensieve.tabular.estimators import Estimator, SieveClassifier, with_bounds

_NAMED_COLUMNS, _MOST_NOTICES = 6, 40


class Novelties:
    """Counts the cells of a sort that the fit never met."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._gaps: Counter[object] = Counter()
        self._far: Counter[object] = Counter()
        self._unknown: Counter[object] = Counter()

    def count(self, table: pd.DataFrame, where: str) -> None:
        for number in self._encoding.numbers:
            values = number.as_written(column := table.iloc[:, number.position], where)
            if number.scale and not number.flags_missing:
                self._gaps[column.name] += int(np.isnan(values).sum())
            self._far[column.name] += int((number.cleaned(values) != values)[~np.isnan(values)].sum())
        for category in self._encoding.categories:
            column = table.iloc[:, category.position]
            self._unknown[column.name] += int((category.read(column) < 0).sum())

    def notices(self, where: str) -> list[str]:
        kinds = {
            "missing cells were taken as typical values, in columns that had none in the fit": +self._gaps,
            "cells far outside their column were pulled in, or taken as missing": +self._far,
            "categories that were rare or absent in the fit were treated alike": +self._unknown,
        }
        return [f"{where}: {what}: {_listed(counts)}." for what, counts in kinds.items() if counts]


def _listed(counts: Counter[object]) -> str:
    named = ", ".join(f"{count:,} in {name!r}" for name, count in list(counts.items())[:_NAMED_COLUMNS])
    others = len(counts) - _NAMED_COLUMNS
    return named + (f", and more in {others:,} other columns" if others > 0 else "")


class ModelInputs:
    """Gives the columns that the model reads, typed as they were in the fit, and collects notices on the way."""

    def __init__(self, model: Estimator, path: Path, hints: Hints) -> None:
        predictor, self._path, self._hints = predictor_of(model), path, hints
        self._schema, self._encoding = predictor.schema, predictor.encoding
        self._layout = self._schema.file_columns or self._schema.names
        self._novelties = Novelties(self._encoding)
        self._notices: dict[str, str] = {}

    def whole(self) -> TableFile:
        return TableFile.open(self._path, self._hints, self._layout, self._schema.target)

    def pieces(self) -> Iterator[TableFile]:
        conventions: Conventions = {}
        for raw in read_pieces(self._path, self._hints):
            yield TableFile(raw, self._hints).named_like(self._layout, self._schema.target, self._hints, conventions)

    def features(self, file: TableFile, label: int | None = None) -> pd.DataFrame:
        schema, source = self._schema, file.raw.source
        if schema.used_names is not None:
            given = used = schema.used_names
        else:  # fitted on an array, so the columns go by position
            given = [name for position, name in enumerate(file.raw.names) if position != label]
            if len(given) != schema.count:
                raise InputError(
                    f"{source} has {len(given)} columns to predict from, and the model was fitted on {schema.count} "
                    "without names. Give it those columns alone, in their order."
                )
            used = [given[position] for position in schema.used]
        given = given or file.raw.names[:1]  # a model that reads no column still needs to know how many rows there are
        numbers = {used[number.position] for number in self._encoding.numbers}
        table = file.features(given, verbatim=set(given) - numbers)
        self._novelties.count(table[used], source)
        for notice in file.notices[: _MOST_NOTICES - len(self._notices)]:
            self._notices.setdefault(notice.removeprefix(source), notice)
        return table

    def notices(self) -> list[str]:
        return [*self._notices.values(), *self._novelties.notices(str(self._path))]


def predictions(model: Estimator, table: pd.DataFrame) -> pd.DataFrame:
    if isinstance(model, SieveClassifier):
        probabilities = model.predict_proba(table)
        result = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in model.classes_])
        result.insert(0, "prediction", model.classes_[probabilities.argmax(axis=1)])
    else:
        result = pd.DataFrame(with_bounds(model, table), columns=["prediction", "low", "high"])
    return result
