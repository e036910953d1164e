"""Finding columns by name, whatever their case and spacing, or by position."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from eigensieve.errors import InputError
from eigensieve.reading.spellings import folded, listed


def find_column(present: Sequence[str], name: str) -> int | None:
    """The position of the column with that name; or, if it is a number, of the one that it counts to from 1."""
    if found := _Names(present).find(name):
        return found[0]
    if re.fullmatch(r"-?[1-9]\d{0,8}", name) and abs(count := int(name)) <= len(present):
        return count - 1 if count > 0 else len(present) + count
    return None


def require_column(present: Sequence[str], name: str, where: str) -> str:
    """The table's own name for a column that must be there once, given by name or by position."""
    if _Names(present).find(name) or not re.fullmatch(r"-?\d+", name):
        return present[match_columns(present, [name], where)[0]]
    if (position := find_column(present, name)) is None:
        raise InputError(f"{where} has no column {name}. Positions run from 1 to {len(present)}, or -1 for the last.")
    return present[position]


def require_columns(present: Sequence[str], names: Sequence[str], where: str) -> list[str]:
    """An entry may list several with commas."""
    entries = [[name] if find_column(present, name) is not None else name.split(",") for name in names]
    return [require_column(present, name.strip(), where) for entry in entries for name in entry]


def match_columns(present: Sequence[str], names: Sequence[str], where: str) -> list[int]:
    """Each name's position."""
    index, wanted, positions = _Names(present), set(names), []
    for name in names:
        if not (found := index.find(name, wanted)):
            remedy = " If the model should do without it, fit with --ignore, or drop it." if len(names) > 1 else ""
            raise InputError(f"{where} has no column {name!r}. {_suggestion(present, name, wanted)}{remedy}")
        if len(found) > 1:
            raise InputError(f"{where} has {len(found)} columns named {name!r}. Give each its own name.")
        positions.append(found[0])
    return positions


def find_names(present: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The positions of those that are there."""
    index, wanted = _Names(present), set(names)
    return {name: found[0] for name in names if (found := index.find(name, wanted))}


def name_words(name: str) -> list[str]:
    """The words of a name such as orderDate or order_date, in lower case."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


class _Names:
    def __init__(self, present: Sequence[str]) -> None:
        self._present = present
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(present):
            self._exact[name].append(position)
            self._loose[loosely(name)].append(position)

    def find(self, name: str, wanted: Collection[str] = ()) -> list[int]:
        """A column that is exactly another wanted name, as X is beside x, cannot stand in for this one."""
        loose = self._loose.get(loosely(name), [])
        return self._exact.get(name) or [place for place in loose if self._present[place] not in wanted]


def loosely(name: str) -> str:
    return folded(name).replace(" ", "_")


def _suggestion(present: Sequence[str], name: str, wanted: set[str]) -> str:
    spare = {loosely(each): each for each in present if each not in wanted}
    if nearest := difflib.get_close_matches(loosely(name), list(spare), n=1):
        return f"Did you mean {spare[nearest[0]]!r}?"
    return f"Its columns are {listed(present, 12)}."
