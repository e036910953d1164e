"""Reading a file for a model that is already fitted."""

from pathlib import Path

import pandas as pd

from eigensieve.errors import InputError
from eigensieve.estimators.base import predictor_of
from eigensieve.estimators.model_file import Estimator
from eigensieve.tables.hints import Hints
from eigensieve.tables.table_file import TableFile


def open_for(model: Estimator, path: Path, hints: Hints) -> TableFile:
    schema = predictor_of(model).schema
    return TableFile.open(path, hints, schema.file_columns or schema.names, schema.target)


def features_for(model: Estimator, file: TableFile, label: int | None = None) -> tuple[pd.DataFrame, list[str]]:
    """The columns that the model reads, typed as they were in the fit, and notices about cells that are new to it."""
    predictor, source = predictor_of(model), file.raw.source
    schema, encoding = predictor.schema, predictor.encoding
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
    numbers = {used[number.position] for number in encoding.numbers}
    table = file.features(given, verbatim=set(given) - numbers)
    return table, encoding.novelties(table[used], source)
