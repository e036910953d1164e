"""The columns that say where and when a row is from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from eigensieve.encoding.categories import CategoryColumn, as_levels
from eigensieve.encoding.columns import Column, Values
from eigensieve.encoding.numbers import NumberColumn
from eigensieve.encoding.profiles import column_name
from eigensieve.errors import InputError
from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import Floats, as_codes, as_numbers, count_spellings, holds
from eigensieve.reading.columns import match_columns
from eigensieve.reading.spellings import learn_spellings

MOST_SITES = 10_000
_MOST_SPANS, _YEAR = 100.0, 365.0


@dataclass(frozen=True)
class SiteColumn(CategoryColumn):
    """The source model does not see it, and so learns what all sites share."""

    @classmethod
    def learn(cls, position: int, cells: pd.Series, where: str, notices: list[str]) -> Self:
        return cls(position, ()).extended(cells, where, notices)

    def extended(self, cells: pd.Series, where: str, notices: list[str]) -> Self:
        counts = learn_spellings([count_spellings(cells[self.read(cells, where)[:, 0] < 0])], exact=False)[0]
        levels = tuple(
            dict.fromkeys([*self.levels, *as_levels(sorted(filter(None, counts)), counts, cells.astype(object))])
        )
        if len(levels) > MOST_SITES:
            raise InputError(
                f"{where} has {len(levels):,} sites in column {cells.name!r}, and the limit is {MOST_SITES:,}. Name a "
                "coarser column as the site. This one still counts, as a column of many categories."
            )
        return replace(self, levels=levels)

    @property
    def outputs(self) -> Sequence[str]:
        return self.raw

    @property
    def raw(self) -> Sequence[str]:
        """Its place among the known sites, from 1; and a hash, which tells the unknown ones apart."""
        return ["site", "hash"]

    @property
    def levels_shown(self) -> Sequence[str]:
        return ()

    def read(self, cells: pd.Series, where: str) -> Values:
        codes, spellings = as_codes(cells)
        hashes = pd.util.hash_array(np.array(spellings, dtype=object)) % 2**24
        return np.column_stack([self._places(spellings), hashes.astype(np.intp)])[codes]

    def read_plain(self, cells: Sequence[object], form: Any) -> None:
        return None

    def transform(self, values: Values) -> Values:
        return values + np.array([1, 0])

    def unfamiliar(self, values: Values) -> dict[str, Values]:
        return super().unfamiliar(values[:, 0])

    def profile(self, name: str, values: Values, most: int) -> Any:
        return super().profile(name, values[:, 0], most)

    def counted(self, profile: Any, cells: pd.Series, where: str) -> Values:
        return super().counted(profile, cells, where)[:, 0]


@dataclass(frozen=True)
class TimeColumn(NumberColumn):
    """The source model sees no time after the end of training, where it could only guess. Seasons go on."""

    end: float = 0.0  # of training
    span: float = 1.0  # from its start to its end

    @classmethod
    def learn(cls, position: int, cells: pd.Series, where: str, notices: list[str]) -> Self:
        if holds(cells) == "text" or np.isnan(values := as_numbers(cells, where, dates=holds(cells) == "dates")).all():
            raise InputError(f"The time column {cells.name!r} holds no dates or numbers. Name one that does.")
        column = super().learn(position, cells, where, notices)
        low, high = column.seen or (-np.inf, np.inf)
        usual = np.sort(values[(low <= values) & (values <= high)])
        start, end = float(usual[:FEWEST_SHARING].mean()), float(usual[-FEWEST_SHARING:].mean())
        return replace(column, end=end, span=end - start or (_YEAR if column.dates else 1.0))

    def extended(self, cells: pd.Series, where: str, notices: list[str]) -> Self:
        return super().extended(cells, where, notices) if self.scale else self

    def _scaled_down(self, values: Floats) -> Self:
        return self

    @property
    def outputs(self) -> Sequence[str]:
        return [*super().outputs, *self.raw]

    @property
    def raw(self) -> Sequence[str]:
        return ["spans after training"]

    def transform(self, values: Values) -> Floats:
        outputs = super().transform(self._until_the_end(values))
        if self.cycles:
            outputs[:, -2 * len(self.cycles) :] = np.column_stack(self.waves(values))
        after = np.where(np.isin(values, self.far_values), 0, np.nan_to_num((values - self.end) / self.span))
        return np.column_stack([outputs, after.clip(-_MOST_SPANS, _MOST_SPANS)])

    def overshoot(self, values: Floats) -> Floats:
        return super().overshoot(self._until_the_end(values))

    def unfamiliar(self, values: Values) -> dict[str, Values]:
        return super().unfamiliar(self._until_the_end(values))

    def _until_the_end(self, values: Floats) -> Floats:
        return np.where(np.isin(values, self.far_values), values, np.minimum(values, self.end))


class SiteAndTime(NamedTuple):
    """As the user named them."""

    site: Any = None
    time: Any = "auto"

    def positions(self, table: pd.DataFrame, where: str) -> dict[str, int]:
        """Of the columns that were named."""
        named = {
            role: str(name)
            for role, name in self._asdict().items()
            if name is not None and (role, name) != ("time", "auto")
        }
        found = {role: match_columns(list(map(str, table.columns)), [name], where)[0] for role, name in named.items()}
        if len(set(found.values())) < len(found):
            raise InputError(f"Column {self.site!r} is named as both the site and the time. Name it as one of them.")
        return found

    def columns(self, table: pd.DataFrame, where: str, notices: list[str]) -> dict[int, Column]:
        """By position. Of several columns of dates, the latest is the time."""
        found = self.positions(table, where)
        dates = [position for position in range(table.shape[1]) if table.dtypes.iloc[position].kind == "M"]
        if self.time == "auto" and (dates := [position for position in dates if position != found.get("site")]):
            found["time"] = max(dates, key=lambda at: np.nanmedian(as_numbers(table.iloc[:, at], where, dates=True)))
            if dates[1:]:
                name = column_name(table.columns[found["time"]])
                notices.append(f"Of the columns of dates, {name!r} was taken as the time. Name another with --time.")
        kinds: dict[str, type[SiteColumn | TimeColumn]] = {"site": SiteColumn, "time": TimeColumn}
        return {at: kinds[role].learn(at, table.iloc[:, at], where, notices) for role, at in found.items()}
