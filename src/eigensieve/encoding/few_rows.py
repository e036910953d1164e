"""A shortcut for a few rows of plain cells, as a service gets them. pandas would spend far longer than the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from eigensieve.encoding.encoder import Encoder, Matrix
from eigensieve.encoding.schema import Schema
from eigensieve.reading.frames import origin_of

_MOST_ROWS = 16


def encoded_if_plain(X: Any, schema: Schema, encoder: Encoder) -> Matrix | None:
    """What reading and encoding would give. None where there is anything to parse or refuse."""
    if not (cells := _used_columns(X, schema)):
        return None
    values = []
    for column in encoder.columns:
        if (own := column.read_plain(cells[column.position], schema.formats[column.position])) is None:
            return None
        values.append(own)
    return encoder.transform(values, len(cells[0]))


def _used_columns(X: Any, schema: Schema) -> list[Any] | None:
    if type(X) is np.ndarray and X.shape[1:] == (schema.count,) and 0 < len(X) <= _MOST_ROWS:
        return [X[:, position] for position in schema.used]
    if type(X) is pd.DataFrame and 0 < len(X) <= _MOST_ROWS:
        if (origin := origin_of(X)).guessed or origin.hints.missing:
            return None
        names, columns = X.columns.tolist(), X.to_numpy(object).T.tolist()
    elif isinstance(X, Mapping):
        names, columns = list(X), [[cell] for cell in X.values()]
    else:
        return None
    by_name = dict(zip(names, columns, strict=True))
    if schema.used_names is None or len(by_name) < len(names) or not by_name.keys() >= set(schema.used_names):
        return None
    return [by_name[name] for name in schema.used_names]
