"""Giving columns their types: as a fit settled them, or else by their cells, noting what had to be guessed."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigensieve.errors import InputError
from eigensieve.reading.cells import (
    Floats,
    as_texts,
    has_a_type,
    holds,
    is_blank,
    is_periodic,
    typed_values,
    without_codes,
)
from eigensieve.reading.columns import name_words
from eigensieve.reading.dates import (
    ENDS_IN_A_ZONE,
    FIRST_YEAR,
    HAS_A_FULL_YEAR,
    as_times,
    first_year_around,
    numbered_dates,
)
from eigensieve.reading.grid import RawTable
from eigensieve.reading.hints import ColumnFormat, Hints, Zones
from eigensieve.reading.parsing import CONVENTIONS, Mask, Parsed, describe_mixture, only, parse, without
from eigensieve.reading.spellings import GAPS, MISSING, SPREADSHEET_ERRORS, listed, without_partitions

_DATE_WORDS = {"date", "datum", "fecha", "datetime", "timestamp"}
_LIKELY_DATES = ((15_000, 75_000), (1900_00_00, 2200_00_00))  # a spreadsheet's 1941 to 2105, and such as 20240131
_REGION_CODE = re.compile("[A-Z]{2}")
_ROWS_WORTH_THREADS = 10_000
# Two-digit years from both of these spans, such as 55 and 75, are nearer to each other within one century.
_EARLY, _LATE = FIRST_YEAR + 20, FIRST_YEAR + 80
_LAST_AGREED = 2029  # some spreadsheets take 30 for 1930


class TypeInference:
    """Each method gives one column, so a column that is never asked for can cause no error."""

    def __init__(self, raw: RawTable, hints: Hints, fitted: Mapping[int, ColumnFormat]) -> None:
        columns = [_to_parse(column, fitted.get(position)) for position, column in enumerate(raw.columns)]
        self.raw, self.hints, self._fitted = replace(raw, columns=columns), hints, fitted
        self.conventions: dict[int, str] = {}  # those relied on so far, which a file's next piece takes over
        self._formats: dict[int, ColumnFormat] = {}
        self._parses: dict[int, Parsed] = {}
        self._guesses: dict[str, dict[str, None]] = defaultdict(dict)
        self._notices = list(raw.notices)

    @property
    def notices(self) -> list[str]:
        guesses = [f"{self.raw.source}: {guess} in {listed(list(names))}." for guess, names in self._guesses.items()]
        source, shown = self.raw.source, without_partitions(self.raw.source)
        return list(dict.fromkeys(notice.replace(source, shown) for notice in self._notices + guesses))

    def format_of(self, position: int) -> ColumnFormat:
        """How a column has been read. Where it needed no convention, a later file is likely to have this file's."""
        if (found := self._formats[position]).holds == "text":
            return found
        options = {*CONVENTIONS["date" if found.holds == "dates" else "number"]}
        given = (self.conventions.get(position), self.hints.decimal, self.hints.dates, found.convention)
        return replace(found, convention=next(filter(options.__contains__, given), only(self._shown[0] & options)))

    def survey(self, position: int) -> ColumnFormat | None:
        """What the column shows of itself, unless it is blank."""
        if isinstance(column := self.raw.columns[position], pd.Series):
            return None if is_blank(column) else ColumnFormat(holds(column) if has_a_type(column) else "text")
        if (parsed := self._parsed(position)).verdict == "mixed":
            first_word = int(parsed.words.argmax())
            self._notices.append(describe_mixture(self.raw.source, self.raw.names[position], parsed, first_word))
        if parsed.verdict in ("mixed", "text") or parsed.is_better_as_text():
            return ColumnFormat("text", missing=self._absent(position))
        dated = parsed.kind == "date" or _are_numbered_dates(self.raw.names[position], parsed)
        return ColumnFormat("dates" if dated else "numbers", only(parsed.conventions)) if parsed.values.any() else None

    def column(self, position: int) -> pd.Series:
        """Numbers, dates, durations, booleans or text. The fit itself refuses another type than it had."""
        fitted = self._fitted.get(position) or self.survey(position) or ColumnFormat("numbers")
        if fitted.holds == "text":
            return self.text(position, fitted)
        cells, missing = self.raw.columns[position], self._missing(position)
        column = cells if isinstance(cells, pd.Series) else self._settled(position, fitted)
        column = without_codes(column, missing, comma=fitted.convention == ",")
        found = replace(self._with_unit(position, column, fitted), missing=missing)
        if fitted.holds == "dates" and column.dtype.kind in "iuf" and _names_dates(self.raw.names[position]):
            column = self._from_numbers(position, column)
        if column.dtype.kind == "M" and column.count():
            column, zones = self._with_zone(position, column, fitted)
            found = replace(found, zones=zones, first_year=first_year_around(typed_values(column)))
        self._formats[position] = found
        return column

    def _from_numbers(self, position: int, column: pd.Series) -> pd.Series:
        dates = numbered_dates(column.to_numpy(float, na_value=np.nan))
        self._refuse(position, np.isnan(dates) & column.notna().to_numpy(), "is not a date. Write it as 2024-01-31.")
        self._guess("read numbers such as 45322 or 20240131 as dates", position, column.count() > 0)
        return as_times(dates, "datetime64[us]")

    def text(self, position: int, fitted: ColumnFormat | None = None) -> pd.Series:
        """Categories, without the fit's spellings of missing, or else the usual ones."""
        fitted = fitted or self._fitted.get(position)
        usual = fitted.missing if fitted is not None and fitted.holds == "text" else self._absent(position)
        self._formats[position] = ColumnFormat("text", missing=tuple(sorted({*usual, *self._missing(position)})))
        return self.as_written(position, self._formats[position].missing)

    def as_written(self, position: int, missing: Collection[str] = ()) -> pd.Series:
        column = self.raw.columns[position]
        return without_codes(column, missing) if isinstance(column, pd.Series) else without(column, missing).to_pandas()

    def parse_together(self, positions: Collection[int]) -> None:
        """Long columns are parsed ahead on every core, as Arrow and NumPy let other threads run."""
        settled = {position for position, fitted in self._fitted.items() if fitted.holds == "text"}
        texts = [each for each in {*positions} - settled if isinstance(self.raw.columns[each], pa.Array)]
        if texts and len(self.raw.columns[texts[0]]) >= _ROWS_WORTH_THREADS:
            with ThreadPoolExecutor(pa.cpu_count()) as pool:
                list(pool.map(self._parsed, texts))

    def _missing(self, position: int) -> tuple[str, ...]:
        fitted = self._fitted[position].missing if position in self._fitted else ()
        return tuple(dict.fromkeys([*fitted, *map(str.strip, self.hints.missing)]))

    def _parsed(self, position: int) -> Parsed:
        if position not in self._parses:
            texts = without(self.raw.columns[position], self._missing(position))
            self._parses[position] = parse(texts, self._first_year(position) or FIRST_YEAR)
        return self._parses[position]

    def _first_year(self, position: int) -> int | None:
        return self._fitted[position].first_year if position in self._fitted else None

    def _absent(self, position: int) -> tuple[str, ...]:
        """Which of the usual spellings of missing mean that, in a column of categories."""
        if isinstance(column := self.raw.columns[position], pd.Series):
            return ()
        absent, parsed, missing = MISSING | SPREADSHEET_ERRORS, self._parsed(position), self._missing(position)
        has_na = "NA" not in missing and pc.equal(column, "NA").true_count
        others = without(column.unique(), {*missing, *MISSING}).drop_null().to_pylist() if has_na else []
        coded = len(others) > 1 and all(map(_REGION_CODE.fullmatch, others))
        self._guess("took NA as a code like the others, not as missing,", position, coded)
        among_values = parsed.values.any() and parsed.verdict == "values" and parsed.kind != "truth"
        return tuple(sorted(absent - {"NA"} if coded else absent | GAPS if among_values else absent))

    def _settled(self, position: int, fitted: ColumnFormat) -> pd.Series:
        parsed = self._parsed(position)
        if (parsed.words.any() and not parsed.values.any()) or (parsed.kind == "truth" and parsed.is_better_as_text()):
            return parsed.texts.to_pandas()
        convention = self._convention(position, parsed, fitted)
        if convention is not None and self.conventions.setdefault(position, convention) != convention:
            raise InputError(
                f"{self.raw.source}, column {self.raw.names[position]!r}: these rows write their {parsed.kind}s in "
                "another way than the rows before them. Write them all in one way, or pass --decimal or --dates."
            )
        values = parsed.settle(convention, partial(self.raw.locate, position=position))
        for guess in parsed.guesses(values):
            self._guess(guess, position)
        gaps = self.raw.columns[position].filter(parsed.texts.is_null()).unique().to_pylist()
        self._guess("took spreadsheet errors such as #DIV/0! as missing", position, bool(SPREADSHEET_ERRORS & {*gaps}))
        column = parsed.series(values)
        if parsed.kind == "date" and not parsed.plain:
            self._check_century(position, column.dt.year.where(~parsed.matches(HAS_A_FULL_YEAR)).to_numpy(float))
        return column

    def _check_century(self, position: int, short_years: Floats) -> None:
        if (first := self._first_year(position)) is None and (short_years < _EARLY).any():
            problem = (
                f"has a year of two digits, in a column that runs from before {FIRST_YEAR % 100} to after it, so its "
                "century is in doubt. Write the years with four digits."
            )
            self._refuse(position, short_years >= _LATE, problem)
        first = first or FIRST_YEAR
        disputed = ((short_years < FIRST_YEAR) | (short_years > _LAST_AGREED)).any()
        self._guess(f"read two-digit years as {first} to {first + 99}", position, bool(disputed))

    def _with_zone(self, position: int, column: pd.Series, fitted: ColumnFormat) -> tuple[pd.Series, Zones]:
        """The times, and which of them have a zone. Those with and those without may lie hours apart."""
        present = column.notna().to_numpy()
        zoned = present & (column.dt.tz is not None)
        if isinstance(self.raw.columns[position], pa.Array) and not (parsed := self._parsed(position)).plain:
            zoned = present & parsed.matches(ENDS_IN_A_ZONE)
            column = column.dt.tz_localize("UTC") if zoned.any() else column
        bare = present & ~zoned
        if fitted.zones == "some":
            raise InputError(
                f"Column {self.raw.names[position]!r} of the training rows has times with a time zone and times "
                "without, which may lie hours apart. Give a zone to all of them, or to none."
            )
        if fitted.zones == "all":
            problem = "has no time zone, unlike the training rows. Add it, as in 2024-01-31 09:30+01:00."
            self._refuse(position, bare, problem)
        if fitted.zones == "none":
            problem = "has a time zone, unlike the training rows. Give the time on their clock, without a zone."
            self._refuse(position, zoned, problem)
        zones: Zones = "none" if not zoned.any() else "some" if bare.any() else "all"
        self._guess("took times without a zone as UTC, though others have one,", position, zones == "some")
        return column, zones

    def _with_unit(self, position: int, column: pd.Series, fitted: ColumnFormat) -> ColumnFormat:
        """The column's unit, where the fit has none. Otherwise the two must agree."""
        if column.dtype.kind not in "miuf" or not column.count():
            return fitted
        parsed = self._parsed(position) if isinstance(self.raw.columns[position], pa.Array) else None
        unit = "duration" if column.dtype.kind == "m" else parsed.sign if parsed else ""
        large = np.abs(typed_values(column)) > 1
        if fitted.unit is None:
            mostly = unit == "" and bool(2 * large.sum() > column.count())
            return replace(fitted, unit=unit, shares=unit == "%" and not large.any(), large=mostly)
        if (unit == "duration") != (fitted.unit == "duration"):
            wanted = "a number" if unit == "duration" else "a duration such as 1:30:00"
            self._refuse(position, column.notna().to_numpy(), f"is not {wanted}, as in the training rows.")
        if parsed and fitted.shares:
            bare = large & ~parsed.matches("%")
            self._refuse(position, bare, "lacks the training rows' %. Write 20% or 0.2, not 20.")
        if parsed and unit and unit != fitted.unit and (fitted.unit or (unit == "%" and fitted.large)):
            had = fitted.unit or "bare numbers, mostly above 1"
            problem = f"is in {unit}, and the training rows had {had}. Write it as they do."
            self._refuse(position, parsed.matches(re.escape(unit)), problem)
        if parsed and unit != fitted.unit and (unit or fitted.unit == "%"):
            self._guess(f"found {unit or 'no unit'} where the training rows had {fitted.unit or 'none'},", position)
        return fitted

    def _convention(self, position: int, parsed: Parsed, fitted: ColumnFormat) -> str | None:
        """What the column itself shows; then a flag; then the fit, unless the file contradicts it; then the file."""
        if (own := only(parsed.conventions)) or not parsed.ambiguous.any():
            return own
        options, (shown, against) = set(CONVENTIONS[parsed.kind]), self._shown
        by_fit = None if against & options else fitted.convention
        for given in (self.conventions.get(position), self.hints.decimal, self.hints.dates, by_fit):
            if given in options:
                return given
        # Semicolons are the mark of a country where the point groups thousands.
        at_face_value = self.raw.separator != ";" and parsed.reads_as_written_by_a_program()
        return only(shown & options) if shown & options else "." if at_face_value else None

    @cached_property
    def _shown(self) -> tuple[set[str], set[str]]:
        """The conventions that any column shows, and those of them that are against the fit."""
        shown, against = set(), set()
        for position, column in enumerate(self.raw.columns):
            fitted = self._fitted.get(position, ColumnFormat("numbers"))
            if isinstance(column, pa.Array) and fitted.holds != "text" and self._parsed(position).verdict == "values":
                shown |= (own := self._parsed(position).conventions)
                against |= own - {fitted.convention} if fitted.convention else set()
        return shown, against

    def _refuse(self, position: int, wrong: Mask, problem: str) -> None:
        if wrong.any():
            cell = self.as_written(position).iloc[row := int(wrong.argmax())]
            raise InputError(f"{self.raw.locate(row, position)}: {str(cell)!r} {problem}")

    def _guess(self, guess: str, position: int, made: bool = True) -> None:
        if made:
            self._guesses[guess][self.raw.names[position]] = None


def _to_parse(column: pa.Array | pd.Series, fitted: ColumnFormat | None) -> pa.Array | pd.Series:
    if isinstance(column, pd.Series) and is_periodic(column) and (fitted is None or fitted.holds == "dates"):
        return column.dt.to_timestamp()
    stays = isinstance(column, pa.Array) or has_a_type(column) or fitted is None or fitted.holds == "text"
    return column if stays else as_texts(column)


def _names_dates(name: object) -> bool:
    return not _DATE_WORDS.isdisjoint(name_words(str(name)))


def _are_numbered_dates(name: str, parsed: Parsed) -> bool:
    """A name such as sales_to_date speaks of a sum."""
    if parsed.kind != "number" or not _names_dates(name) or name_words(name)[1:][-2:] == ["to", "date"]:
        return False
    numbers = np.fmax(*parsed.readings[parsed.values].T)
    likely = any(((low < numbers) & (numbers < high)).all() for low, high in _LIKELY_DATES)
    return likely and not np.isnan(numbered_dates(numbers)).any()
