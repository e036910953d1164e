"""Reading a file for a model that is already fitted."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.estimators.base import predictor_of
from eigensieve.estimators.classifier import SieveClassifier
from eigensieve.estimators.model_file import Estimator
from eigensieve.tables.hints import Hints
from eigensieve.tables.novelties import Novelties
from eigensieve.tables.pieces import read_pieces
from eigensieve.tables.table_file import TableFile
from eigensieve.tables.typist import Conventions

_MOST_NOTICES = 40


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
        result = pd.DataFrame(model.predict_interval(table), columns=["low", "high"])
        result.insert(0, "prediction", result.mean(axis=1))
    return result
