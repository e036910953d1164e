"""Giving a file's columns their types, and noting what had to be guessed."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigensieve.errors import InputError
from eigensieve.reading.columns import find_column, name_words
from eigensieve.reading.dates import MICROSECONDS_A_DAY
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import Hints
from eigensieve.reading.numerals import CURRENCY
from eigensieve.reading.origin import remember
from eigensieve.reading.parsing import Kind, Parsed, describe_mixture, parse, without
from eigensieve.reading.spellings import GAPS, MISSING, SPREADSHEET_ERRORS, TRUTHS, listed

_CONVENTIONS = {".": 0, ",": 1, "day-first": 0, "month-first": 1, None: None}
_DATE_WORDS = {"date", "datum", "fecha", "datetime", "timestamp"}
_SERIAL_OF_1970, _SERIALS = 25569, (15_000, 75_000)  # spreadsheets count days from 1900; these span 1941 to 2105
_EMPTY = pa.array([""], pa.large_string())
_REGION_CODE = re.compile("[A-Z]{2}")

Conventions = dict[tuple[int, Kind], int]
"""The convention that each column has been read under so far, for a file that comes in pieces."""


class Typist:
    """Each method gives one column, so a column that is never asked for can cause no error."""

    def __init__(self, raw: RawTable, hints: Hints, earlier: Conventions | None = None) -> None:
        self._earlier = {} if earlier is None else earlier
        self.raw, self._hints = raw, hints
        self._missing = pa.array([text.strip() for text in hints.missing], pa.large_string())
        self._categorical = {find_column(raw.names, name) for name in hints.categorical}
        self._guesses: dict[str, list[str]] = defaultdict(list)
        self._notices = list(raw.notices)
        self._shown: dict[Kind, set[int]] = {}

    def table(self, columns: Mapping[str, pd.Series]) -> pd.DataFrame:
        table = pd.DataFrame(columns, index=pd.RangeIndex(len(self.raw.columns[0])))
        remember(table, self.raw.source, self.notices, self.raw.names)
        return table

    @property
    def notices(self) -> list[str]:
        guesses = [f"{self.raw.source}: {guess} in {listed(names)}." for guess, names in self._guesses.items()]
        return list(dict.fromkeys(self._notices + guesses))

    def inferred(self, position: int) -> pd.Series:
        """Numbers, dates, times or booleans if the column holds those, and otherwise text."""
        if position in self._categorical or not self._is_text(position):
            return self.text(position)
        parsed = parse(self._texts(position))
        if parsed.verdict == "mixed":
            first_word = int(parsed.words.argmax())
            self._notices.append(describe_mixture(self.raw.source, self.raw.names[position], parsed, first_word))
        if parsed.verdict in ("mixed", "text") or _is_better_as_text(parsed):
            return self.text(position)
        values = parsed.settle(self._settled(position, parsed), partial(self.raw.locate, position=position))
        self._note_guesses(position, parsed, values)
        if parsed.kind == "number" and (dates := self._numbered_dates(position, values)) is not None:
            return dates
        return _series(parsed, values)

    def text(self, position: int) -> pd.Series:
        """Categories, with the usual spellings of missing as missing."""
        if not self._is_text(position):
            series = self._stored(position).to_pandas()
        else:
            texts = self._texts(position)
            series = without(texts, pa.array(sorted(self._absent(position, texts)), pa.large_string())).to_pandas()
        return series.astype("category") if position in self._categorical else series

    def verbatim(self, position: int) -> pd.Series:
        """The cells as written, so that none depends on the others."""
        if not self._is_text(position):
            return self._stored(position).to_pandas(integer_object_nulls=True)
        return self._texts(position).to_pandas()

    def _is_text(self, position: int) -> bool:
        return pa.types.is_large_string(self.raw.columns[position].type)

    def _stored(self, position: int) -> pa.Array:
        """The column as the file has it, without the user's codes for missing."""
        column = self.raw.columns[position]
        if not self._hints.missing:
            return column
        return column.take(
            pa.array(np.arange(len(column)), mask=_is_code(column.cast(pa.large_string()), self._missing))
        )

    def _texts(self, position: int) -> pa.Array:
        return without(self._stored(position), _EMPTY)

    def _absent(self, position: int, texts: pa.Array) -> frozenset[str]:
        distinct = set(texts.drop_null().unique().to_pylist())
        others = distinct - MISSING
        if "NA" in distinct and len(others) > 1 and all(map(_REGION_CODE.fullmatch, others)):
            self._guess("took NA as a code like the others, not as missing,", position)
            return MISSING - {"NA"}
        if (
            distinct & GAPS
            and others - GAPS
            and (parsed := parse(texts)).verdict == "values"
            and parsed.kind != "truth"
        ):
            return MISSING | GAPS
        return MISSING | SPREADSHEET_ERRORS

    def _settled(self, position: int, parsed: Parsed) -> int | None:
        """The column's convention, which must be that of the file's earlier pieces."""
        key, shown = (position, parsed.kind), parsed.conventions
        convention = min(shown) if len(shown) == 1 else self._earlier.get(key)
        if convention is None and (convention := self._convention(parsed)) is None:
            return None
        if self._earlier.setdefault(key, convention) != convention:
            raise InputError(
                f"{self.raw.source}, column {self.raw.names[position]!r}: these rows write their {parsed.kind}s in "
                "another way than the rows before them. Write them all in one way, or pass --decimal or --dates."
            )
        return convention

    def _convention(self, parsed: Parsed) -> int | None:
        """For cells that read both ways in a column that does not say which."""
        if len(parsed.conventions) == 1 or not parsed.ambiguous.any():
            return None
        if (said := _CONVENTIONS[self._hints.dates if parsed.kind == "date" else self._hints.decimal]) is not None:
            return said
        if shown := self._conventions_in_file(parsed.kind):
            return min(shown) if len(shown) == 1 else None
        # Semicolons are the mark of a country where the point groups thousands.
        return 0 if self.raw.separator != ";" and parsed.reads_as_written_by_a_program() else None

    def _conventions_in_file(self, kind: Kind) -> set[int]:
        if kind not in self._shown:
            columns = (parse(self._texts(place)) for place in range(len(self.raw.names)) if self._is_text(place))
            shown = (each.conventions for each in columns if each.kind == kind and each.verdict == "values")
            self._shown[kind] = set().union(*shown)
        return self._shown[kind]

    def _note_guesses(self, position: int, parsed: Parsed, values: np.ndarray) -> None:
        first, second = ((parsed.readings[:, index] != values) & parsed.values for index in (0, 1))
        if parsed.kind == "date" and (first.any() or second.any()):
            if first.any() and second.any():
                raise InputError(
                    f"{self.raw.locate(int(first.argmax()), position)} has the month first, but row "
                    f"{second.argmax() + 1} has the day first. Write every date in one way, best as 2024-01-31."
                )
            self._guess(f"read dates with the {'month' if first.any() else 'day'} first", position)
        if parsed.kind == "number":
            commas = _any_match(parsed.texts, ",")
            if first.any() and commas:
                self._guess("read the comma as the decimal mark", position)
            elif first.any() or commas:
                self._guess(f"read the {'comma' if commas else 'point'} as a thousands mark", position)
            if _any_match(parsed.texts, "%"):
                self._guess("read percentages as fractions of 1", position)
            if _any_match(parsed.texts, CURRENCY):
                self._guess("dropped currency signs, converting nothing,", position)
        if parsed.texts.null_count and _any_match(self.raw.columns[position], r"^#[A-Z/0]+[!?]$"):
            self._guess("took spreadsheet errors such as #DIV/0! as missing", position)

    def _numbered_dates(self, position: int, values: np.ndarray) -> pd.Series | None:
        """Dates that lost their format, in a column whose name says that they are dates."""
        present = values[~np.isnan(values)]
        if not len(present) or not _DATE_WORDS.intersection(name_words(self.raw.names[position])):
            return None
        if _SERIALS[0] < present.min() and present.max() < _SERIALS[1]:
            self._guess("read numbers as a spreadsheet's dates", position)
            return _times(((values - _SERIAL_OF_1970) * MICROSECONDS_A_DAY).round(-3), "datetime64[us]")
        if present.min() > 1900_00_00 and present.max() < 2200_00_00:
            dates = pd.to_datetime(pd.Series(values).map("{:.0f}".format), format="%Y%m%d", errors="coerce")
            if dates.count() == len(present):
                self._guess("read numbers such as 20240131 as dates", position)
                return dates.astype("datetime64[us]")
        return None

    def _guess(self, guess: str, position: int) -> None:
        if self.raw.names[position] not in self._guesses[guess][-1:]:
            self._guesses[guess].append(self.raw.names[position])


def _is_code(texts: pa.Array, codes: pa.Array) -> np.ndarray:
    """A code such as -9 is the same when it is written -9.0."""
    whole = pc.replace_substring_regex(texts, r"^(-?\d+)[.,]0{1,2}$", r"\1")
    return pc.or_(pc.is_in(texts, codes), pc.is_in(whole, codes)).to_numpy(zero_copy_only=False)


def _is_better_as_text(parsed: Parsed) -> bool:
    """Whether a type would lose how the cells are spelled: yes and no, or codes such as 007."""
    if parsed.kind == "truth":
        return _any_match(parsed.texts, f"(?i)^({'|'.join(word for word in TRUTHS if word not in ('true', 'false'))})$")
    return parsed.kind == "number" and _any_match(parsed.texts, r"^(0\d+|\d{19,})$") and _all_digits(parsed.texts)


def _series(parsed: Parsed, values: np.ndarray) -> pd.Series:
    complete = not parsed.texts.null_count
    if parsed.kind == "truth":
        return pd.Series(values).astype(bool if complete else "boolean")
    if parsed.kind != "number":
        return _times(values, "datetime64[us]" if parsed.kind == "date" else "timedelta64[us]")
    if not np.isnan(values).all() and np.nanmax(np.abs(values)) >= 2**53 and _all_digits(parsed.texts):
        return pd.Series(pd.array(parsed.texts.cast(pa.int64()).to_pylist(), dtype="int64" if complete else "Int64"))
    whole = complete and (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    written_as_decimals = whole and _any_match(parsed.texts, r"[.,]0{1,2}$")
    return pd.Series(values.astype(np.int64) if whole and not written_as_decimals else values)


def _times(microseconds: np.ndarray, dtype: str) -> pd.Series:
    missing = np.isnan(microseconds)
    return pd.Series(np.where(missing, 0, microseconds).astype(np.int64).astype(dtype)).mask(missing)


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _all_digits(texts: pa.Array) -> bool:
    return bool(pc.all(pc.ascii_is_decimal(texts)).as_py())
