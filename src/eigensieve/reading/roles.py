"""Which columns are worth learning from, and whether the label's holds quantities or classes."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_string_dtype

from eigensieve.errors import InputError
from eigensieve.reading.cells import as_codes, as_numbers, count_spellings, holds, is_blank, is_categorical
from eigensieve.reading.columns import find_names, name_words
from eigensieve.reading.frames import source_of
from eigensieve.reading.numerals import read_number
from eigensieve.reading.spellings import listed

Task = Literal["regression", "classification"]

_MOST_NUMBERED_CLASSES = 10
_ENOUGH_ROWS = 10  # fewer can all differ by chance
# Whole names. One that merely ends in "number", "index" or "key" may be a quantity, as the Reynolds number is.
_IDENTIFIER = re.compile(
    r"(.+ )?(id|uuid|guid)|id .+|idx|unnamed (0.*|1)|row|(row|serial|record) (no|nr|number|index|#)"
)
_COUNTER = re.compile(r"index|no|nr|number|serial|record|#")
_CODE = re.compile(r"(?=.*[\d@])[!-~]+")  # one word with a digit, or an e-mail address
_WITH_A_UNIT = re.compile(r"-?\d[\d.,]* ?[^\d\s.,+-][^\d\s]{0,5}")


def usable_columns(
    table: pd.DataFrame, trusted_names: Sequence[str] | None, named: Sequence[int] = ()
) -> tuple[tuple[int, ...], list[str]]:
    """The positions of the training columns to keep, the `named` ones among them, and notices about the others."""
    shared = find_names(trusted_names or (), list(map(str, table.columns)))
    kept, notices, empty = [], [], []
    for position, (name, column) in enumerate(table.items()):
        if position in named:
            kept.append(position)
        elif is_blank(column):
            empty.append(name)
        elif trusted_names is not None and str(name) not in shared and column.nunique() == 1:
            notices.append(f"Column {name!r} was left out: it has one value, and the trusted rows lack it.")
        elif unit := _unit_of_measurements(column):
            raise InputError(
                f"Column {name!r} holds numbers followed by {unit!r}, and most of them differ, so nothing could be "
                "learned from them as text. Remove the unit, or pass the column to --ignore, or drop it."
            )
        elif reason := _reason_to_leave_out(name, column):
            notices.append(f"Column {name!r} was left out: {reason}.")
        else:
            kept.append(position)
            if isinstance(name, str) and _counts_the_rows(column):
                notices.append(f"Column {name!r} counts up by one. If it only numbers the rows, pass it to --ignore.")
        if _has_units(column):
            notices.append(f"Column {name!r} is text, because its numbers have units. Remove them to make it numeric.")
    if empty:
        notices.append(f"Left out for having no values in the training rows: {listed(empty)}.")
    return tuple(kept), notices


def _reason_to_leave_out(name: object, column: pd.Series) -> str | None:
    if is_categorical(column) or column.count() < _ENOUGH_ROWS:
        return None
    contents = holds(column)
    if contents == "text":
        counts = count_spellings(column)
        counts.pop("", None)
        are_codes = sum(bool(_CODE.fullmatch(text)) for text in counts) > 0.9 * len(counts)
        is_identifier = are_codes and len(counts) > 0.9 * sum(counts.values())
        return "it looks like an identifier, with another code in nearly every row" if is_identifier else None

    words = " ".join(name_words(name)) if isinstance(name, str) else ""
    if contents == "dates" or not ((named := _IDENTIFIER.fullmatch(words)) or _COUNTER.fullmatch(words)):
        return None
    values = pd.to_numeric(column, errors="coerce").dropna().astype(float)
    if not len(values) or (values % 1 != 0).any() or (distinct := values.nunique()) <= 0.9 * len(values):
        return None
    consecutive = values.max() - values.min() + 1 == distinct
    return "its name and its whole numbers look like an identifier's" if named or consecutive else None


def _counts_the_rows(column: pd.Series) -> bool:
    return column.dtype.kind in "iu" and len(column) >= _ENOUGH_ROWS and bool((column.diff().iloc[1:] == 1).all())


def _has_units(column: pd.Series) -> bool:
    if not is_string_dtype(column.dtype):
        return False
    texts = [text for text in count_spellings(column) if text]
    return len(texts) > _ENOUGH_ROWS and all(map(_WITH_A_UNIT.fullmatch, texts)) and holds(column) == "text"


def _unit_of_measurements(column: pd.Series) -> str | None:
    """The one unit of numbers that are too varied to serve as categories."""
    if not _has_units(column):
        return None
    texts = [text for text in count_spellings(column) if text]
    units = {text.lstrip("-0123456789., ") for text in texts}
    return units.pop() if len(units) == 1 and 2 * len(texts) > column.count() else None


def infer_task(labels: pd.Series) -> tuple[Task, str]:
    """The task, and the reason for it. Counts and ratings look just like numbered classes, so the user must say."""
    if (contents := holds(labels)) != "numbers":
        numbers = sum(not np.isnan(read_number(text)).all() for text in as_codes(labels)[1])
        if numbers > 2:
            raise _in_doubt(labels, f"{numbers:,} different numbers, as text or categories")
        return "classification", f"{labels.name!r} holds {contents}"
    values = as_numbers(labels, source_of(labels, "The table"))
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) == 2 or is_bool_dtype(labels):
        return "classification", f"{labels.name!r} has two values"
    repeated = len(values) >= 3 * len(distinct)
    if 2 < len(distinct) <= _MOST_NUMBERED_CLASSES and repeated and (distinct % 1 == 0).all():
        raise _in_doubt(labels, f"only {len(distinct)} different whole numbers")
    return "regression", f"{labels.name!r} holds {len(distinct):,} different numbers"


def _in_doubt(labels: pd.Series, contents: str) -> InputError:
    return InputError(
        f"{labels.name!r} holds {contents}, which may be quantities or classes. Pass --task regression for counts, "
        "ratings and amounts, or --task classification for codes."
    )
