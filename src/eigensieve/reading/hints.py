"""What a user or a fit says about a file, where its contents do not. Light enough for `--help` to import."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from eigensieve.errors import InputError

Decimal = Literal[".", ","]
DateOrder = Literal["day-first", "month-first"]
Holds = Literal["numbers", "dates", "text"]
Zones = Literal["all", "some", "none"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Hints:
    """How to read files. Each is needed only when a message asks for it, or a notice states a wrong guess.

    Args:
        separator: The character between cells, or tab or space.
        header: The line that names the columns, or 0 if none does.
        sheet: The sheet of a workbook.
        encoding: The encoding of text that is not Unicode, such as cp1251.
        decimal: The decimal mark, for numbers such as 1,234 that read both ways.
        dates: The order of dates such as 01/02/2024 that read both ways.
        missing: One more spelling of a missing cell, such as unknown. May be repeated.
        categorical: A column that holds categories, taken exactly as spelled. May be repeated.
    """

    separator: str | None = None
    header: int | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        character = self.separator_character
        for name, wrong, remedy in (
            ("separator", character is not None and (len(character) != 1 or character in '"\r\n'), "one character"),
            ("header", self.header is not None and self.header < 0, "a line number from 1, or 0 for no header"),
            ("decimal", self.decimal not in (None, ".", ","), "'.' or ','"),
            ("dates", self.dates not in (None, "day-first", "month-first"), "'day-first' or 'month-first'"),
        ):
            if wrong:
                raise InputError(f"{name} is {getattr(self, name)!r}. Make it {remedy}.")

    @property
    def separator_character(self) -> str | None:
        return None if self.separator is None else _SEPARATOR_NAMES.get(self.separator, self.separator)


@dataclass(frozen=True)
class ColumnFormat:
    """How one column was read. None is what its rows left open."""

    holds: Holds
    convention: str | None = None  # the decimal mark, or the order of dates
    missing: tuple[str, ...] = ()  # among numbers and dates, these come on top of the usual spellings
    unit: str | None = None  # "%", a currency's sign, "duration", or "" for bare numbers
    shares: bool = False  # whether it had percentages and none above 100%, so that a bare 20 must be a mistake
    large: bool = False  # whether it had bare numbers, most of them above 1, so that 20% may mean 20
    first_year: int | None = None  # of the hundred that a year of two digits stands for
    zones: Zones | None = None  # which of its times had a time zone; a fit refuses some


@dataclass(frozen=True)
class Known:
    """What the training rows have settled about a later file."""

    columns: Sequence[str] = ()  # all of the training file's, in its order
    target: str | None = None
    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    categories: Collection[str] = ()  # of all columns
    separator: str | None = None

    def names_for(self, length: int, reach: int) -> list[str] | None:
        """The training file's columns, with or without its target, for rows whose cells are empty past `reach`."""
        layouts = (list(self.columns), [name for name in self.columns if name != self.target])
        possible = [names for names in layouts if 0 < reach <= len(names) <= length]
        return min(possible, key=lambda names: (len(names) != length, len(names) != reach), default=None)
