"""What a column of text holds. Files and DataFrames both come through here, so they cannot disagree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.reading.dates import looks_like_a_date, read_clock, read_dates
from eigensieve.reading.numerals import read_number, read_plain_numbers
from eigensieve.reading.spellings import GAPS, MISSING, TRUTHS

Kind = Literal["number", "date", "time", "truth"]
Mask = NDArray[np.bool_]
Locate = Callable[[int], str]
"""Says where the cell at a position in a column is: its file, row and column."""

_ABSENT = pa.array(sorted(MISSING | GAPS), pa.large_string())
_MOST_CODES = 10  # a column with more different numbers than this holds quantities
_SAMPLE = 2000
_NOUNS = {"number": "a number", "date": "a date", "time": "a time", "truth": "yes or no"}
_QUESTIONS = {
    "number": "may have a decimal mark or a thousands mark, and nothing else in the table says which. Name the decimal "
    "mark with --decimal . or --decimal , (decimal= in read_table).",
    "date": "may have the day or the month first, and nothing else in the table says which. Pass --dates day-first or "
    "--dates month-first (dates= in read_table).",
}


@dataclass(frozen=True)
class Parsed:
    """A column read under two conventions: decimal point and decimal comma, or day first and month first."""

    kind: Kind
    texts: pa.Array  # null where missing
    readings: NDArray[np.float64]  # (rows, 2); NaN where missing, or impossible under that convention

    @property
    def values(self) -> Mask:
        return ~(np.isnan(self.readings[:, 0]) & np.isnan(self.readings[:, 1]))

    @property
    def words(self) -> Mask:
        return self.texts.is_valid().to_numpy(zero_copy_only=False) & ~self.values

    @property
    def ambiguous(self) -> Mask:
        first, second = self.readings.T
        return (first < second) | (first > second)

    @property
    def conventions(self) -> set[int]:
        """Those without which some cell could not be read."""
        first, second = ~np.isnan(self.readings.T)
        return {index for index, only in enumerate((first & ~second, second & ~first)) if only.any()}

    @property
    def verdict(self) -> Literal["values", "strays", "mixed", "text"]:
        """Whether the words in the column, if any, are mistakes or make it a column of categories."""
        values, words = int(self.values.sum()), int(self.words.sum())
        if words == 0:
            return "values"
        if self.kind == "truth":
            return "text"
        if (words == 1 and values > 1) or words <= values / 100:
            return "strays"
        varied = len(np.unique(np.fmax(*self.readings[self.values].T))) > _MOST_CODES
        if varied and (words <= values / 9 or len(self.texts.filter(pa.array(self.words)).unique()) <= 3):
            return "strays"
        return "mixed" if values > words else "text"

    def settle(self, convention: int | None, locate: Locate) -> NDArray[np.float64]:
        """The values. `convention` decides the cells that read both ways, unless the column itself does."""
        if (words := self.words).any():
            row = int(words.argmax())
            raise InputError(
                f"{locate(row)}: {self.texts[row].as_py()!r} is not {_NOUNS[self.kind]} ({words.sum()} such in this "
                "column). Correct it or leave the cell empty; or pass it to --missing if it means missing, or the "
                "column to --categorical or --ignore."
            )
        if len(own := self.conventions) == 1:
            convention = own.pop()
        if convention is None and (ambiguous := self.ambiguous).any():
            row = int(ambiguous.argmax())
            raise InputError(f"{locate(row)}: {self.texts[row].as_py()!r} {_QUESTIONS[self.kind]}")
        chosen, other = self.readings[:, convention or 0], self.readings[:, 1 - (convention or 0)]
        return np.where(np.isnan(chosen), other, chosen)

    def reads_as_written_by_a_program(self) -> bool:
        """Whether 1.234 can be taken at face value: no program writes 1.250 and 950 in one column of decimals."""
        if self.kind != "number" or len(self.conventions) > 1:
            return False
        doubtful, plain = self.texts.filter(pa.array(self.ambiguous)), self.values & ~self.ambiguous
        padded = pc.any(pc.ends_with(doubtful, "0")).as_py()
        return not pc.any(pc.match_substring(doubtful, ",")).as_py() and not (padded and plain.any())


def parse(texts: pa.Array) -> Parsed:
    """The column as whichever kind leaves the fewest words."""
    if (plain := read_plain_numbers(texts)) is None:
        texts = without(texts, _ABSENT)
        plain = read_plain_numbers(texts)
    if plain is not None and np.isnan(plain[:, 0]).sum() == texts.null_count:
        return Parsed("number", texts, plain)

    coded = without(texts, _ABSENT).dictionary_encode()
    distinct = coded.dictionary.to_pylist()
    codes = coded.indices.fill_null(len(distinct)).to_numpy()
    candidates = []
    for kind, readings in _readings(distinct):
        parsed = Parsed(kind, coded.dictionary_decode(), np.vstack([readings.reshape(-1, 2), [np.nan, np.nan]])[codes])
        if not parsed.words.any():
            return parsed
        candidates.append(parsed)
    return min(candidates, key=lambda each: each.words.sum())


def is_value(text: str) -> bool:
    """Whether one cell is a number, a date or a time."""
    return not np.isnan(read_number(text)).all() or looks_like_a_date(text)


def without(texts: pa.Array, spellings: pa.Array) -> pa.Array:
    """With null in place of the spellings."""
    return pc.if_else(pc.is_in(texts, spellings), pa.scalar(None, texts.type), texts)


def describe_mixture(source: str, column: object, parsed: Parsed, first_word: int) -> str:
    return (
        f"{source}: column {column!r} was taken as categories, because {parsed.words.sum()} of its cells are not "
        f"{_NOUNS[parsed.kind]} (the first is in row {first_word + 1}). If they mean missing, pass --missing."
    )


def _readings(distinct: Sequence[str]) -> Iterator[tuple[Kind, NDArray[np.float64]]]:
    if len(distinct) > _SAMPLE and not any(map(is_value, distinct[:: len(distinct) // _SAMPLE])):
        yield "number", np.full((len(distinct), 2), np.nan)  # plainly text, so the rest need not be looked at
        return
    yield "number", np.array([read_number(text) for text in distinct])
    if all(text.casefold() in TRUTHS for text in distinct):
        yield "truth", np.repeat([float(TRUTHS[text.casefold()]) for text in distinct], 2)
    yield "date", read_dates(distinct)
    yield "time", np.repeat([read_clock(text) for text in distinct], 2)
