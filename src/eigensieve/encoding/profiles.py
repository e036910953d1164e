"""A column as counts in bins, which can be saved and compared with other rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import Floats

MOST_MARKS = 100


@dataclass(frozen=True)
class Profile:
    """A column's cells, counted in bins. It stands in for them in a model file.

    The marks of numbers are means of neighbouring values, and the bins lie below, at and above each.
    """

    name: str
    holds: Literal["numbers", "dates", "text"]
    marks: tuple[Any, ...]  # or the categories
    counts: tuple[int, ...] = ()  # the first is of missing numbers, or of other categories
    mean: float = 0.0

    @classmethod
    def of_numbers(cls, name: str, values: Floats, *, dates: bool = False, most: int = MOST_MARKS) -> Self:
        present = np.sort(values[~np.isnan(values)])
        blocks = np.array_split(present, count) if (count := min(len(present) // FEWEST_SHARING, most)) else []
        marks = sorted({float(np.clip(_mean(block), block[0], block[-1])) for block in blocks})
        profile = cls(name, "dates" if dates else "numbers", tuple(marks)).counting(values)
        return profile if marks else replace(profile, mean=0.0)

    @classmethod
    def of_categories(cls, name: str, codes: NDArray[np.intp], levels: Sequence[str]) -> Self:
        """Cells are places in `levels`, or -1 for any other value. The empty level stands for missing."""
        return cls(name, "text", tuple(levels)).counting(codes)

    def counting(self, cells: NDArray[Any]) -> Self:
        """Other cells, in the same bins."""
        if self.holds == "text":
            return replace(self, counts=tuple(np.bincount(cells + 1, minlength=len(self.marks) + 1).tolist()))
        present = cells[~np.isnan(cells)]
        ordered = np.sort(present)
        ends = np.column_stack([ordered.searchsorted(self.marks, "left"), ordered.searchsorted(self.marks, "right")])
        counts = np.diff(ends.flatten(), prepend=0, append=len(present)).tolist()
        return replace(self, counts=(len(cells) - len(present), *counts), mean=_mean(present))

    def __add__(self, other: Self) -> Self:
        share = other.present / max(self.present + other.present, 1)
        counts = tuple(map(sum, zip(self.counts, other.counts, strict=True)))
        return replace(self, counts=counts, mean=(1 - share) * self.mean + share * other.mean)

    @property
    def present(self) -> int:
        return sum(self.counts[1:])


def column_name(given: object) -> str:
    return given if isinstance(given, str) else f"column {given}"


def _mean(values: Floats) -> float:
    return float((values / max(len(values), 1)).sum())
