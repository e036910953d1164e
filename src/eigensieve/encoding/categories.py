"""A column of categories, as one indicator for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.columns import Column, Values
from eigensieve.encoding.profiles import Profile
from eigensieve.privacy import FEWEST_SHARING, hidden, is_hidden
from eigensieve.reading.cells import as_codes, count_spellings, holds, is_blank, is_categorical, mixture_notices
from eigensieve.reading.hints import ColumnFormat
from eigensieve.reading.spellings import find_spellings, learn_spellings, listed, same_within_a_table, tidy

UNKNOWN = "categories that were rare or absent in the fit were treated alike"
MOST_LEVELS = 256


@dataclass(frozen=True)
class CategoryColumn(Column):
    levels: tuple[str, ...]  # a rare one is hidden; any other value encodes as all zeros

    @classmethod
    def learn(cls, position: int, cells: pd.Series, where: str, notices: list[str]) -> Self | None:
        if holds(cells) != "text":
            return None
        notices += mixture_notices(cells, where)
        return cls(position, _levels(cells, notices))

    def extended(self, cells: pd.Series, where: str, notices: list[str]) -> Self:
        is_known = self.read(cells, where) >= 0
        if any(self.levels) and not is_blank(cells) and is_blank(cells[is_known]):
            notices.append(
                f"Column {cells.name!r} has no value in common between the training and the trusted rows. If they "
                "name the same things differently, make them agree."
            )
        return replace(self, levels=self.levels + _levels(cells[~is_known], []))

    @property
    def outputs(self) -> Sequence[str]:
        return [str(place) for place in range(len(self.levels))]

    @property
    def levels_shown(self) -> Sequence[str]:
        return self.outputs

    def read(self, cells: pd.Series, where: str) -> Values:
        """Each cell's place among the levels, or -1."""
        codes, spellings = as_codes(cells)
        return self._places(spellings)[codes]

    def read_plain(self, cells: Sequence[object], form: ColumnFormat) -> Values | None:
        if form.holds != "text" or not all(type(cell) is str or cell is None or cell is np.nan for cell in cells):
            return None
        texts = [tidy(cell) if type(cell) is str else "" for cell in cells]
        return self._places(["" if text in form.missing else text for text in texts])

    def transform(self, values: Values) -> NDArray[np.bool_]:
        return values[:, None] == np.arange(len(self.levels))

    def unfamiliar(self, values: Values) -> dict[str, NDArray[np.bool_]]:
        return {UNKNOWN: values < 0}

    def profile(self, name: str, values: Values, most: int) -> Profile:
        return Profile.of_categories(name, values, self.levels)

    def counted(self, profile: Profile, cells: pd.Series, where: str) -> Values:
        return replace(self, levels=profile.marks).read(cells, where)

    def _places(self, texts: list[str]) -> NDArray[np.intp]:
        if all(text in self._by_text for text in texts):
            return np.array([self._by_text[text] for text in texts], dtype=np.intp)
        found = find_spellings(texts, self.levels)
        if any(map(is_hidden, self.levels)):
            for key in (same_within_a_table, str):  # the exact spelling has the last word
                found = [self._by_text.get(hidden(key(text)), at) for text, at in zip(texts, found, strict=True)]
            found = [self._by_text.get(text, at) for text, at in zip(texts, found, strict=True)]
        return np.array(found, dtype=np.intp)

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}


def as_levels(texts: Sequence[str], counts: Mapping[str, int], cells: pd.Series) -> list[str]:
    """With the rare ones hidden."""
    key = str if is_categorical(cells) else same_within_a_table
    return [text if counts[text] >= FEWEST_SHARING or not text else hidden(key(text)) for text in texts]


def _levels(cells: pd.Series, notices: list[str]) -> tuple[str, ...]:
    counts, respelled = learn_spellings([count_spellings(cells)], exact=is_categorical(cells))
    # A value seen once teaches nothing.
    repeated = sorted((text for text in counts if counts[text] > 1), key=lambda text: (-counts[text], text))
    kept = repeated[:MOST_LEVELS]
    levels = as_levels(kept, counts, cells)
    if merged := sorted({value for text, value in respelled.items() if text and value and value in levels}):
        notices.append(f"Column {cells.name!r} spells {listed(merged)} in several ways, which were taken as one.")
    return tuple(dict.fromkeys(levels))
