"""What a column of text holds. Files and DataFrames both come through here, so they cannot disagree."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.reading.dates import (
    FIRST_YEAR,
    MICROSECONDS_A_DAY,
    as_times,
    looks_like_a_date,
    read_dates,
    read_duration,
)
from eigensieve.reading.grid import bytes_of
from eigensieve.reading.numerals import BOUND, CURRENCY, cast_or_none, read_number, read_plain_numbers
from eigensieve.reading.spellings import GAPS, MISSING, TRUTHS, without_partitions

Kind = Literal["number", "date", "time", "truth"]
Mask = NDArray[np.bool_]
Locate = Callable[[int], str]
"""Says where the cell at a position in a column is: its file, row and column."""

CONVENTIONS = {"number": (".", ","), "date": ("day-first", "month-first")}
_MOST_CODES = 10  # a column with more different numbers than this holds quantities
_SAMPLE, _MANY_WORDS = 2000, 50
_LONG_CODE = 19  # digits, which no float keeps
_LEAST_BY_DIGITS = np.array([0, 0, *10.0 ** np.arange(1, _LONG_CODE)])  # without a leading zero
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
    plain: bool = False  # whether every cell is a number or a date as programs write them

    @cached_property
    def values(self) -> Mask:
        return ~(np.isnan(self.readings[:, 0]) & np.isnan(self.readings[:, 1]))

    @cached_property
    def words(self) -> Mask:
        return self.texts.is_valid().to_numpy(zero_copy_only=False) & ~self.values

    @cached_property
    def ambiguous(self) -> Mask:
        first, second = self.readings.T
        return (first < second) | (first > second)

    @cached_property
    def conventions(self) -> set[str]:
        """Those without which some cell could not be read."""
        first, second = ~np.isnan(self.readings.T)
        needed = zip(CONVENTIONS.get(self.kind, ()), (first & ~second, second & ~first), strict=False)
        return {convention for convention, cells in needed if cells.any()}

    @cached_property
    def verdict(self) -> Literal["values", "strays", "mixed", "text"]:
        """Whether the words in the column, if any, are mistakes or make it a column of categories."""
        values, words = int(self.values.sum()), int(self.words.sum())
        if words == 0:
            return "values"
        if self.kind == "truth":
            return "text"
        distinct = np.unique(np.fmax(*self.readings[self.values].T))
        varied = len(distinct) > _MOST_CODES
        codes = self.kind == "number" and not varied and (distinct == distinct.round()).all()  # such as school grades
        if (words == 1 and values > 1) or (words <= values / 100 and not codes):
            return "strays"
        if varied and (words <= values / 9 or self._count_different_words() <= 3):
            return "strays"
        return "mixed" if values > words else "text"

    def _count_different_words(self) -> int:
        """Bounds such as <0.5 belong among quantities, however many there are."""
        return len(self.texts.filter(pa.array(self.words & ~self.matches(BOUND))).unique())

    def settle(self, convention: str | None, locate: Locate) -> NDArray[np.float64]:
        """The values. `convention` decides the cells that read both ways, unless the column itself does."""
        if (words := self.words).any():
            row = int(words.argmax())
            raise InputError(
                f"{locate(row)}: {self.texts[row].as_py()!r} is not {_NOUNS[self.kind]} ({words.sum()} such in this "
                "column). Correct it or leave the cell empty; or pass it to --missing if it means missing, or the "
                "column to --categorical or --ignore."
            )
        convention = only(self.conventions) or convention
        if convention is None and (ambiguous := self.ambiguous).any():
            row = int(ambiguous.argmax())
            raise InputError(f"{locate(row)}: {self.texts[row].as_py()!r} {_QUESTIONS[self.kind]}")
        if self.kind == "date" and len(self.conventions) > 1:
            month, day = (int((np.isnan(reading) & self.values).argmax()) for reading in self.readings.T)
            raise InputError(f"{locate(month)} has the month first, unlike {self.texts[day]}. Write all in one order.")
        chosen, other = self.readings.T[:: -1 if convention in (",", "month-first") else 1]
        values = np.where(np.isnan(chosen), other, chosen)
        for wrong, problem in self._other_units(values):
            if wrong.any():
                raise InputError(f"{locate(row := int(wrong.argmax()))}: {self.texts[row].as_py()!r} {problem}")
        return values

    def _other_units(self, values: NDArray[np.float64]) -> Iterator[tuple[Mask, str]]:
        """Cells that may be on another scale than the rest of their column."""
        if self.sign:
            other = self.matches(f"%|{CURRENCY}") & ~self.matches(re.escape(self.sign))
            yield other, f"has another unit than the cells with {self.sign}. Convert them all to one."
        if self.sign == "%" and np.median(abs(values[signed := self.matches("%")])) <= 1:
            yield ~signed & (abs(values) > 1), "lacks the % of other cells in its column. Write 20% or 0.2, not 20."
        if self.kind == "time" and self.has(r":\d\d:"):
            short = self.matches(r"^\d+:\d\d$") & (values > MICROSECONDS_A_DAY)
            yield short, "may be hours and minutes, or minutes and seconds. Write every duration as 0:59:30."

    def series(self, values: NDArray[np.float64]) -> pd.Series:
        complete = not self.texts.null_count
        if self.kind == "truth":
            return pd.Series(values).astype(bool if complete else "boolean")
        if self.kind != "number":
            return as_times(values, "datetime64[us]" if self.kind == "date" else "timedelta64[us]")
        if (large := (np.abs(values) >= 2**53).any()) and (exact := cast_or_none(self.texts, pa.int64())) is not None:
            return pd.Series(pd.array(exact.to_pylist(), dtype="int64" if complete else "Int64"))
        whole = complete and not large and (values == values.round()).all() and not self._shows_decimals()
        return pd.Series(values.astype(np.int64) if whole else values)

    def _shows_decimals(self) -> bool:
        return (not self.plain or ord(".") in bytes_of(self.texts)) and self.has(r"[.,]0{1,2}$")

    @cached_property
    def sign(self) -> str:
        """The first percent or currency sign, if any."""
        bare = self.plain or self.kind != "number"
        signs = [] if bare else pc.extract_regex(self.texts, f"(?P<sign>%|{CURRENCY})").drop_null()
        return signs[0]["sign"].as_py() if len(signs) else ""

    def guesses(self, values: NDArray[np.float64]) -> Iterator[str]:
        """What a reader should know of how the cells became these values."""
        first, second = (((reading != values) & self.values).any() for reading in self.readings.T)
        if self.kind == "date" and (first or second):
            yield f"read dates with the {'month' if first else 'day'} first"
        if self.kind == "number" and ((commas := not self.plain and self.has(",")) or first):
            role = "the decimal mark" if first and commas else "a thousands mark"
            yield f"read the {'comma' if commas else 'point'} as {role}"
        if self.sign:
            yield "read percentages as fractions" if self.sign == "%" else "dropped currency signs, converting nothing,"

    def is_better_as_text(self) -> bool:
        """Whether a type would lose how the cells are spelled: yes and no, or codes such as 007."""
        if self.kind == "truth":
            return any(text.casefold() not in ("true", "false") for text in self.texts.unique().drop_null().to_pylist())
        if self.kind != "number" or pc.ascii_is_decimal(self.texts[:100]).false_count:
            return False
        digits = pc.binary_length(self.texts).fill_null(0).to_numpy().clip(max=_LONG_CODE)
        coded = (digits == _LONG_CODE) | (self.readings[:, 0] < _LEAST_BY_DIGITS[digits])
        return bool(coded.any()) and not pc.ascii_is_decimal(self.texts).false_count

    def matches(self, pattern: str) -> Mask:
        return pc.match_substring_regex(self.texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)

    def has(self, pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(self.texts, pattern)).as_py())

    def reads_as_written_by_a_program(self) -> bool:
        """Whether 1.234 can be taken at face value: no program writes 1.250 and 950 in one column of decimals."""
        if self.kind != "number" or len(self.conventions) > 1:
            return False
        doubtful, plain = self.texts.filter(pa.array(self.ambiguous)), self.values & ~self.ambiguous
        padded = pc.any(pc.ends_with(doubtful, "0")).as_py()
        return not pc.any(pc.match_substring(doubtful, ",")).as_py() and not (padded and plain.any())


def parse(texts: pa.Array, first_year: int = FIRST_YEAR) -> Parsed:
    """The column as whichever kind leaves the fewest words."""
    if (plain := read_plain_numbers(texts)) is None or np.isnan(plain[:, 0]).sum() > texts.null_count:
        plain = read_plain_numbers(texts := without(texts, MISSING | GAPS))
    if plain is not None and np.isnan(plain[:, 0]).sum() == texts.null_count:
        return Parsed("number", texts, plain, plain=True)
    if (dates := cast_or_none(texts, pa.timestamp("us"))) is not None:
        microseconds = dates.cast(pa.int64()).to_numpy(zero_copy_only=False)
        return Parsed("date", texts, np.array([microseconds] * 2, dtype=float).T, plain=True)

    sample = texts[:: len(texts) // _SAMPLE + 1].unique().drop_null().to_pylist() if len(texts) > _SAMPLE else []
    if len(sample) > _MANY_WORDS and not any(map(is_value, sample)) and np.isnan([*map(read_duration, sample)]).all():
        return Parsed("number", texts, np.full((len(texts), 2), np.nan))  # the rest need not be looked at

    coded = texts.dictionary_encode()
    distinct = coded.dictionary.to_pylist()
    codes = coded.indices.fill_null(len(distinct)).to_numpy()
    candidates = []
    for kind, readings in _readings(distinct, first_year):
        parsed = Parsed(kind, texts, np.vstack([readings.reshape(-1, 2), [np.nan, np.nan]])[codes])
        if not parsed.words.any():
            return parsed
        candidates.append(parsed)
    return min(candidates, key=lambda each: each.words.sum())


@lru_cache(maxsize=2**13)  # the search for a separator and a header asks about the same cells many times
def is_value(text: str) -> bool:
    """Whether one cell is a number, a date or a time."""
    return not all(map(math.isnan, read_number(text))) or looks_like_a_date(text)


def without(texts: pa.Array, spellings: Collection[str]) -> pa.Array:
    """With null in place of the spellings, and of the empty text. A code such as -9 may be written -9.0."""
    wholes = [text + end for text in spellings if text.lstrip("-").isdecimal() for end in (".0", ",0", ".00", ",00")]
    found = pc.is_in(texts, pa.array(["", *spellings, *wholes], texts.type)) if spellings else pc.equal(texts, "")
    if not found.true_count:
        return texts
    # On a slice of text, `if_else` returns stray bytes, in pyarrow 23 and before.
    return texts.take(pa.array(np.arange(len(texts)), mask=found.fill_null(True).to_numpy(zero_copy_only=False)))


def only(conventions: set[str]) -> str | None:
    return min(conventions) if len(conventions) == 1 else None


def describe_mixture(source: str, column: object, parsed: Parsed, first_word: int) -> str:
    return (
        f"{without_partitions(source)}: column {column!r} was taken as categories, because {parsed.words.sum()} of its "
        f"cells are not {_NOUNS[parsed.kind]} (the first is in row {first_word + 1}). If they mean missing, pass "
        "--missing."
    )


def _readings(distinct: Sequence[str], first_year: int) -> Iterator[tuple[Kind, NDArray[np.float64]]]:
    yield "number", np.array([read_number(text) for text in distinct])
    if all(text.casefold() in TRUTHS for text in distinct):
        yield "truth", np.repeat([float(TRUTHS[text.casefold()]) for text in distinct], 2)
    yield "date", read_dates(distinct, first_year)
    yield "time", np.repeat([read_duration(text) for text in distinct], 2)
