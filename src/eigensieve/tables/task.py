"""Whether a label column holds quantities or classes."""

from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype

from eigensieve.tables.cells import as_numbers, holds
from eigensieve.tables.origin import source_of

Task = Literal["regression", "classification"]

_MOST_NUMBERED_CLASSES = 10


def infer_task(labels: pd.Series) -> tuple[Task, str]:
    """The task, and the reason for it."""
    if (contents := holds(labels)) != "numbers":
        return "classification", f"{labels.name!r} holds {contents}"
    values = as_numbers(labels, source_of(labels, "The table"))
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) == 2 or is_bool_dtype(labels):
        return "classification", f"{labels.name!r} has two values"
    repeated = len(values) >= 3 * len(distinct)
    if 2 < len(distinct) <= _MOST_NUMBERED_CLASSES and repeated and (distinct % 1 == 0).all():
        return "classification", f"{labels.name!r} holds only {len(distinct)} different whole numbers"
    return "regression", f"{labels.name!r} holds {len(distinct):,} different numbers"
