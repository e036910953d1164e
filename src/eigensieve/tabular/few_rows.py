"""A shortcut for a few rows of plain cells, as a service gets them. pandas would spend far longer than the network."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.reading.cells import Floats
from eigensieve.reading.frames import origin_of
from eigensieve.reading.spellings import tidy
from eigensieve.tabular.encoding import CategoryColumn, Encoding, Matrix
from eigensieve.tabular.inputs import Schema
from eigensieve.tabular.numbers import NumberColumn

_MOST_ROWS = 16
_NUMBERS = (float, int, np.float64, np.float32, np.int64, np.int32)


class _NotPlain(Exception):
    pass


def encoded_if_plain(X: Any, schema: Schema, encoding: Encoding) -> Matrix | None:
    """What reading and encoding would give. None where there is anything to parse, match loosely or refuse."""

    def numbers(column: NumberColumn) -> Floats:
        reading, cells = schema.readings[column.position], columns[column.position]
        is_plain = all(type(cell) in _NUMBERS and not math.isinf(cell) for cell in cells)
        if not is_plain or column.dates or reading.holds != "numbers" or reading.missing or reading.unit == "duration":
            raise _NotPlain
        return np.array(cells, dtype=float)

    def codes(column: CategoryColumn) -> NDArray[np.intp]:
        reading, cells = schema.readings[column.position], columns[column.position]
        if reading.holds != "text" or not all(type(cell) is str or cell is None or cell is np.nan for cell in cells):
            raise _NotPlain
        texts = [tidy(cell) if type(cell) is str else "" for cell in cells]
        texts = ["" if text in reading.missing else text for text in texts]
        is_known = all(text in column.levels for text in texts)
        return np.array(list(map(column.levels.index, texts)) if is_known else column.places(texts))

    try:
        columns = _used_columns(X, schema)
        return encoding.matrix(len(columns[0]), numbers, codes) if columns else None
    except (_NotPlain, OverflowError):
        return None


def _used_columns(X: Any, schema: Schema) -> list[Any]:
    if type(X) is np.ndarray and X.shape[1:] == (schema.count,) and 0 < len(X) <= _MOST_ROWS:
        return [X[:, position] for position in schema.used]
    if type(X) is pd.DataFrame and 0 < len(X) <= _MOST_ROWS:
        if (origin := origin_of(X)).guessed or origin.hints.missing:
            raise _NotPlain
        names, columns = X.columns.tolist(), X.to_numpy(object).T.tolist()
    elif isinstance(X, Mapping):
        names, columns = list(X), [[cell] for cell in X.values()]
    else:
        raise _NotPlain
    by_name = dict(zip(names, columns, strict=True))
    if schema.used_names is None or len(by_name) < len(names) or not by_name.keys() >= set(schema.used_names):
        raise _NotPlain
    return [by_name[name] for name in schema.used_names]
