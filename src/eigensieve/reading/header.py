"""Where a table starts: past any titles, at a header if it has one, and below any row of units."""

import math
import re
from collections import Counter
from itertools import pairwise

from eigensieve.errors import InputError
from eigensieve.reading.columns import find_names, loosely
from eigensieve.reading.dates import looks_like_a_date
from eigensieve.reading.grid import Grid
from eigensieve.reading.hints import Hints, Known
from eigensieve.reading.numerals import BOUND, read_number
from eigensieve.reading.parsing import is_value
from eigensieve.reading.spellings import GAPS, MISSING

_SAMPLE_ROWS, _MOST_TITLES = 80, 40
_EDGE_COLUMNS = 50  # of a wide table, this many at each end are evidence enough
_BEYOND_CHANCE = 7  # so many numbers rise in order in one row of 5,000
_NO_WORD = re.compile(r"true|false|yes|no|-?\d+ days?|-?P[\dT][\dTDHMS.]+", re.IGNORECASE)
_BOUND = re.compile(BOUND)
_NO_CATEGORY = re.compile(r"|-|\(.*\)|\[.*\]")
_SYMBOL = (
    r"(?:[pnµμumcdhkMG]?(?:[mgslLtVAWJNK]|Pa|Hz|Wh|mol|bar|cal|eV|Ω)|°[CFK]?|deg ?[CF]?|[CF%‰]|pp[mb]|dB|rpm|psi|mph"
    r"|mmHg|ha|ft|in|mi|lbs?|oz|sec|min|hr?|d|yr?|(?:second|minute|hour|day|week|month|year|degree|unit)s?|count"
    r"|[$€£¥]|EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
)
_POWER = r"(?:\^?-?[123]|⁻?[¹²³])?"
_UNIT = re.compile(rf"\(\D.*\)|\[\D.*\]|(?:1/)?{_SYMBOL}{_POWER}(?:[/·* ]{_SYMBOL}{_POWER})*")


def find_top(grid: Grid, source: str, hints: Hints, known: Known) -> tuple[int, list[str] | None, int]:
    """Among rows that are not blank: the place where the titles end, the header, and the place of the first case."""
    sample = _Sample(grid, hints, known)
    if hints.header == 0:
        return 0, None, 0
    if hints.header is not None:
        if hints.header not in grid.lines:
            raise InputError(f"{source}, line {hints.header}: --header names this line, but it is empty. Name another.")
        start = grid.lines.tolist().index(hints.header)
    elif (start := sample.known_header) is None:
        start = sample.first_below_titles()
        if not sample.is_header(start, f"{source}, line {grid.lines[start]}"):
            return start, None, start
    return start, grid.row(start), start + 1 + sample.holds_units(start + 1)


class _Sample:
    """The first rows, and which columns hold values (numbers, dates or times): in the fit, or else further down."""

    def __init__(self, grid: Grid, hints: Hints, known: Known) -> None:
        whole = [grid.row(index) for index in range(min(len(grid), _SAMPLE_ROWS))]
        self.lines, self.lengths, self.categories = grid.lines, [len(row) for row in whole], known.categories
        self.length = Counter(reversed(self.lengths[len(whole) // 2 :])).most_common(1)[0][0]
        needed = [name for name in known.formats if name != known.target]
        headers = (
            index for index, row in enumerate(whole[:_MOST_TITLES]) if len(find_names(row, needed)) == len(needed)
        )
        self.known_header = next(headers, None) if needed else None

        reach = int(grid.reaches[len(whole) // 2 :].max())
        names = (known.names_for(self.length, reach) if self.known_header is None else whole[self.known_header]) or []
        names = [""] * (reach - len(names)) + names + [""] * self.length  # R leaves its row names without a name
        settled = {loosely(name): each.holds != "text" for name, each in known.formats.items()}
        # What the fit can read, though it is no value, says as little as a missing cell does.
        missing = {*hints.missing, *(text for each in known.formats.values() for text in each.missing)}
        missing |= {cell for row in whole for cell in row if settled and _NO_WORD.fullmatch(cell)}
        whole = [["?" if cell in missing and _present(cell) else cell for cell in row] for row in whole]

        positions = [each for each in range(self.length) if min(each, self.length - 1 - each) < _EDGE_COLUMNS]
        positions = [each for each in positions if any(each < len(row) and row[each] for row in whole)] or [0]
        self.rows = [[row[each] if each < len(row) else "" for each in positions] for row in whole]
        lower = (list(filter(_present, column)) for column in zip(*self.rows[len(whole) // 2 :], strict=True))
        guesses = (bool(column) and 2 * sum(map(is_value, column)) >= len(column) for column in lower)
        self.measured = [settled.get(loosely(names[at]), guess) for at, guess in zip(positions, guesses, strict=True)]
        self.expects_values = any(settled.get(loosely(name)) for name in names)

    def first_below_titles(self) -> int:
        """The last row of names with only titles above it; failing that, the first row that is no remark."""
        start, last = 0, min(len(self.rows) - 1, _MOST_TITLES)
        for index in range(1, last):
            if self._names_the_values(index) and all(self._is_title(above, index) for above in range(index)):
                start = index
        while start < last and self._is_remark(start):
            start += 1
        return start

    def is_header(self, index: int, where: str) -> bool:
        """A header is unlike the rows below it: words above numbers, and names that are none of the categories."""
        values, words = self._count(index)
        if values and (self._numbers_are_names(index) or self._dates_are_names(index)):
            return True
        cells, (recurring, novel) = self._measured_cells(index), self._compare_with_categories(index)
        if values:
            if not words and not any(map(_BOUND.match, cells)):
                return False
            may_be_names = all(cell.isdigit() for cell in cells if _is_measure(cell))  # as 2024 may, unlike 3.5
            beyond_doubt = words > values and may_be_names and not recurring
            doubt = "both words and numbers above columns of numbers"
        else:
            if words == 1 and recurring > novel:
                return False
            if not words and (self.expects_values or recurring >= max(novel, 1)):
                return False
            beyond_doubt = words > 1 or not recurring
            doubt = "a word that comes again in its column"
        if not beyond_doubt:
            raise InputError(
                f"{where} has {doubt}, so it may be the header or a row. Pass --header {self.lines[index]} if it names "
                "the columns, or --header 0 if no line does."
            )
        return True

    def holds_units(self, index: int) -> bool:
        """Units above the values, and nothing that a row of data would have in its text columns.

        Other words, such as "not detected", leave the row in the table.
        """
        if index >= len(self.rows) - 1:
            return False
        (values, words), cells = self._count(index), list(zip(self.rows[index], self.measured, strict=True))
        units = sum(bool(_UNIT.fullmatch(cell)) for cell in self._measured_cells(index))
        if values or not words or 2 * units < words:
            return False
        if all(_NO_CATEGORY.fullmatch(cell) for cell, measured in cells if not measured):
            return words > 1 or len(cells) > 2 or all(_NO_CATEGORY.fullmatch(cell) for cell, _ in cells)
        varied = len(set(self._measured_cells(index))) > 1  # one word throughout may mean missing
        return varied and words == sum(self.measured) and not self._compare_with_categories(index)[0]

    def _dates_are_names(self, index: int) -> bool:
        """Whether the row's values are dates, such as Jan-24 and Feb-24, above columns that have only numbers."""
        columns = [column for column in zip(*self.rows[index:], strict=True) if is_value(column[0])]
        return bool(columns) and all(
            looks_like_a_date(name) and any(map(is_value, below)) and not any(map(looks_like_a_date, below))
            for name, *below in columns
        )

    def _numbers_are_names(self, index: int) -> bool:
        """Whether a row's numbers rise as names do (0, 1, 2; years; wavelengths), unlike those of the rows below."""
        rows = [_numbers(row) for row in self.rows[index:]]
        names, below = rows[0], [number for row in rows[1:] for number in row]
        if len(names) < 2 or not _rising(names) or not below:
            return False
        has_words = any(_present(cell) and not is_value(cell) for cell in self.rows[index])
        if names[:_EDGE_COLUMNS] == list(range(min(len(names), _EDGE_COLUMNS))):
            odd_one_out = len(names) > 2 and any(number % 1 for number in rows[-1][:2])
            return len(names) >= _BEYOND_CHANCE or odd_one_out or self._count(index)[1] > 0
        if all(map(_is_year, names)):
            return has_words and not any(map(_is_year, below[: len(names)]))
        return has_words and len(names) >= _BEYOND_CHANCE and not any(map(_rising, rows[1:]))

    def _count(self, index: int) -> tuple[int, int]:
        """How many values, and how many words, the row has in the columns of values."""
        values = sum(map(_is_measure, cells := self._measured_cells(index)))
        return values, sum(map(_present, cells)) - values

    def _measured_cells(self, index: int) -> list[str]:
        return [cell for cell, measured in zip(self.rows[index], self.measured, strict=True) if measured]

    def _compare_with_categories(self, index: int) -> tuple[int, int]:
        """In how many text columns the row's cell comes again below, and in how many it does not though others do."""
        recurring = novel = 0
        repeated_headers = self.rows[index + 1 :].count(self.rows[index]) if any(self.measured) else 0
        for measured, (cell, *below) in zip(self.measured, zip(*self.rows[index:], strict=True), strict=True):
            if _present(cell) and not measured:
                again = below.count(cell) > repeated_headers or cell in self.categories
                recurring, novel = recurring + again, novel + (not again and len(set(below)) < len(below))
        return recurring, novel

    def _filled(self, index: int) -> int:
        return sum(map(bool, self.rows[index]))

    def _names_the_values(self, index: int) -> bool:
        values, words = self._count(index)
        return not values and words >= max(1, sum(self.measured) / 2) and self.lengths[index] >= self.length - 1

    def _is_title(self, index: int, header: int) -> bool:
        """Sparser than the header or set apart from it, and too poor in values to be data."""
        if self._is_remark(index) or self._filled(index) < self._filled(header):
            return self._count(index)[0] < max(2, sum(self.measured))
        set_apart = self.lines[header] > self.lines[header - 1] + 1 or self.rows[index][0].endswith(":")
        return self.lengths[index] > self.length or (set_apart and self._count(index)[0] < 2)

    def _is_remark(self, index: int) -> bool:
        """A comment, or one text alone in its row."""
        first, *others = self.rows[index]
        if first.startswith(("#", "%", "//")) and self.lengths[index] != self.length:
            return True
        if self.expects_values and self.lengths[index] == self.length and not self._count(index)[1]:
            return False
        alone = bool(others) and not any(others) and _present(first) and not is_value(first)
        return alone and all(row[0] != first for row in self.rows[index + 1 :])


def _present(cell: str) -> bool:
    return cell not in MISSING and cell not in GAPS


def _is_measure(cell: str) -> bool:
    return is_value(cell) or _BOUND.match(cell) is not None


def _numbers(row: list[str]) -> list[float]:
    return [number for number, _ in map(read_number, row) if not math.isnan(number)]


def _rising(numbers: list[float]) -> bool:
    return all(before < after for before, after in pairwise(numbers))


def _is_year(number: float) -> bool:
    return number.is_integer() and 1900 <= number <= 2100
