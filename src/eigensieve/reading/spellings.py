"""Which texts mean the same: missing cells, yes and no, and one category typed in several ways."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

MISSING = frozenset(
    ["", "?", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan"]
) | {"NaT", "NULL", "Null", "null", "(null)", "\\N"}
SPREADSHEET_ERRORS = frozenset(["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"])
# Missing among numbers or dates, but among words each may be a category of its own.
GAPS = SPREADSHEET_ERRORS | {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "None", "none", "missing", "Missing"}

TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0, "y": 1, "n": 0, "1": 1, "0": 0}

_LONGEST_CODE = 2  # case can carry meaning in a code as short as this: a and A, Aa and AA
_DECIMAL = re.compile(r"[+-]?\d{1,30}(\.\d{1,30})?")
_PARTITION_CELL = re.compile(r"(?<==)[^/\\]+(?=[/\\])")
_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(\.0+)?")


def tidy(text: str) -> str:
    """Without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def same_within_a_table(text: str) -> str:
    """Texts with one key are one value, even side by side in a column."""
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    key = folded(text).removesuffix(".")
    return key if len(key) > _LONGEST_CODE or key in TRUTHS else text


def same_across_tables(text: str) -> str:
    """A looser key, for a text that the training rows do not have: another program may have written it."""
    if text in MISSING or text in GAPS:
        return ""
    key = folded(text).removesuffix(".")
    return f"{Decimal(key).normalize():f}" if _DECIMAL.fullmatch(key) else key


def find_spellings(texts: Sequence[str], known: Sequence[str]) -> list[int]:
    """The position in `known` of what each text means, or -1."""
    keys: list[Callable[[str], str]] = [str, same_within_a_table, same_across_tables]
    if all(same_across_tables(each) in TRUTHS for each in known if each):
        keys.append(_truth)
    found = [-1] * len(texts)
    for key in keys:
        positions: dict[str, int] = {}
        for position, each in enumerate(known):
            positions[key(each)] = -1 if key(each) in positions else position  # a key that fits two names neither
        found = [
            place if place >= 0 else positions.get(key(text), -1) for text, place in zip(texts, found, strict=True)
        ]
    return found


def learn_spellings(tables: Sequence[Mapping[str, int]], *, exact: bool) -> tuple[dict[str, int], dict[str, str]]:
    """From each table's count per text: the count per value, and the texts taken as a value spelled otherwise.

    A value is spelled as it most often is in the first table that has it. With `exact`, a table's own texts stay apart.
    """
    totals: dict[str, int] = {}
    respelled: dict[str, str] = {}
    for counts in tables:
        known, texts = list(totals), sorted(counts, key=lambda text: (-counts[text], text))
        new: dict[str, str] = {}
        for text, place in zip(texts, find_spellings(texts, known) if known else [-1] * len(texts), strict=True):
            value = known[place] if place >= 0 else text if exact else new.setdefault(same_within_a_table(text), text)
            totals[value] = totals.get(value, 0) + counts[text]
            if value != text:
                respelled[text] = value
    return totals, respelled


def listed(items: Sequence[object], most: int = 6) -> str:
    """The first few, quoted, for a message."""
    return ", ".join(map(repr, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def without_partitions(source: str) -> str:
    """A path for a notice, which may be handed on. A folder such as email=ann@example.org would give a cell away."""
    return _PARTITION_CELL.sub("*", source)


def describe_respelling(column: object, respelled: Mapping[str, str]) -> str:
    examples = ", ".join(f"{text!r} as {value!r}" for text, value in list(respelled.items())[:3])
    more = f" and {len(respelled) - 3} more" if len(respelled) > 3 else ""
    return f"Column {column!r} has values spelled in several ways. Took {examples}{more}."


def _truth(text: str) -> str:
    key = same_across_tables(text)
    return str(TRUTHS.get(key, key))
