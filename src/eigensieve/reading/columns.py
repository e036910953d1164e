"""Finding columns by name, whatever their case and spacing, or by position."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence

from eigensieve.errors import InputError
from eigensieve.reading.spellings import folded, listed


def find_column(present: Sequence[str], name: str) -> int | None:
    """The position of the column with that name; or, if it is a number, of the one that it counts to from 1."""
    if found := _Names(present).find(name):
        return found[0]
    if re.fullmatch(r"-?[1-9]\d{0,8}", name) and abs(count := int(name)) <= len(present):
        return count - 1 if count > 0 else len(present) + count
    return None


def require_column(present: Sequence[str], name: str, where: str) -> int:
    """Like `find_column`, for a column that must be there once."""
    if not _Names(present).find(name) and re.fullmatch(r"-?\d+", name):
        if (position := find_column(present, name)) is not None:
            return position
        raise InputError(
            f"{where} has no column {name}. Positions run from 1 to {len(present)}, or from -1 for the last."
        )
    return match_columns(present, [name], where)[0]


def match_columns(present: Sequence[str], names: Sequence[str], where: str) -> list[int]:
    """Each name's position."""
    index, wanted, positions = _Names(present), set(names), []
    for name in names:
        # A column that is exactly another of the names, as X is beside x, cannot stand in for this one.
        found = [place for place in index.find(name) if present[place] == name or present[place] not in wanted]
        if not found:
            remedy = " If the model should do without it, fit with --ignore, or drop it." if len(names) > 1 else ""
            raise InputError(f"{where} has no column {name!r}. {_suggestion(present, name, wanted)}{remedy}")
        if len(found) > 1:
            raise InputError(f"{where} has {len(found)} columns named {name!r}. Give each its own name.")
        positions.append(found[0])
    return positions


def absent_columns(present: Sequence[str], names: Sequence[str]) -> set[str]:
    index = _Names(present)
    return {name for name in names if not index.find(name)}


def name_words(name: str) -> list[str]:
    """The words of a name such as orderDate or order_date, in lower case."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


class _Names:
    def __init__(self, present: Sequence[str]) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(present):
            self._exact[name].append(position)
            self._loose[_loosely(name)].append(position)

    def find(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(_loosely(name), [])


def _loosely(name: str) -> str:
    return folded(name).replace(" ", "_")


def _suggestion(present: Sequence[str], name: str, wanted: set[str]) -> str:
    spare = {_loosely(each): each for each in present if each not in wanted}
    if nearest := difflib.get_close_matches(_loosely(name), list(spare), n=1):
        return f"Did you mean {spare[nearest[0]]!r}?"
    return f"Its columns are {listed(present, 12)}."
