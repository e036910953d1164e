"""What a user can say about a file, where its contents do not. Light enough for `--help` to import."""

from dataclasses import dataclass
from typing import Literal

from eigensieve.errors import InputError

Decimal = Literal[".", ","]
DateOrder = Literal["day-first", "month-first"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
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
