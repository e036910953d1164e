"""How two tables differ, one column at a time.

Numbers, categories and missing cells share one scale: the largest gap between the two tables in the share of rows
that have some property. For numbers that is the Kolmogorov-Smirnov distance, taken at one table's marks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from eigensieve.posterior.intervals import Floats
from eigensieve.privacy import FEWEST_SHARING, is_hidden
from eigensieve.report.record import ColumnShift

MOST_MARKS = 100
_FALSE_DISCOVERIES = 0.05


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


class Tested(NamedTuple):
    shift: ColumnShift
    p_value: float


def compare(training: Profile, trusted: Profile, independent: float = 1.0) -> Tested:
    """Both have the same bins. `independent` is the share of the trusted rows that count as independent evidence."""
    if training.holds == "text":
        return _compare_shares(training.name, training.counts, trusted.counts, training.marks, independent)
    both, candidates = (training, trusted), []
    if training.present and trusted.present:
        below = [np.cumsum(each.counts[1:]) / each.present for each in both]
        size = float(np.abs(below[0] - below[1]).max())
        count = 1 / (1 / training.present + 1 / (trusted.present * independent))
        before, after = (each.mean if each.present >= FEWEST_SHARING else None for each in both)
        measure: Literal["mean", "mean date"] = "mean date" if training.holds == "dates" else "mean"
        shift = ColumnShift(training.name, size, False, measure, None, before, after)
        candidates.append(Tested(shift, float(scipy.special.kolmogorov(size * count**0.5))))
    if training.counts[0] or trusted.counts[0]:
        gaps = [(each.present, each.counts[0]) for each in both]
        candidates.append(_compare_shares(training.name, gaps[0], gaps[1], [""], independent))
    shift, p_value = min(candidates, key=lambda each: (each.p_value, -each.shift.size))
    return Tested(shift, min(p_value * len(candidates), 1.0))


def _compare_shares(
    name: str, training: Sequence[int], trusted: Sequence[int], levels: Sequence[str], independent: float
) -> Tested:
    before, after = (np.array(each) / sum(each) for each in (training, trusted))
    gaps = np.abs(after - before)
    place = len(levels) - int(gaps[::-1].round(12).argmax())  # of two mirrored levels, the last: 1 or yes
    draws = max(round(sum(trusted) * independent), 1)
    hits = round(after[place] * draws)
    tail = smaller_tail(hits, draws, training[place], sum(training))
    looks = np.count_nonzero(before + after)
    level = levels[place - 1] if place else None
    enough = min(sum(training), sum(trusted)) >= FEWEST_SHARING
    shift = ColumnShift(
        name,
        float(gaps[place]),
        False,
        "share missing" if level == "" else "share",
        level if enough and level and not is_hidden(level) else None,
        float(before[place]) if enough else None,
        float(after[place]) if enough else None,
    )
    return Tested(shift, min(float(2 * tail * (looks if looks > 2 else 1)), 1.0))


def smaller_tail(hits: int, rows: int, other_hits: int, other_rows: int) -> float:
    """Of Fisher's exact test. `scipy.stats` has it, but `predict` would wait a second for that import."""
    total = hits + other_hits
    own = np.arange(max(total - other_rows, 0), min(total, rows) + 1)
    cells = np.stack([own, rows - own, total - own, other_rows - total + own])
    chances = scipy.special.softmax(-scipy.special.gammaln(cells + 1).sum(0))
    return float(min(chances[own <= hits].sum(), chances[own >= hits].sum()))


def rank_shifts(comparisons: Sequence[Tested]) -> tuple[ColumnShift, ...]:
    """Marks the clear ones, by Benjamini and Hochberg's rule, and puts them first."""
    rates = scipy.stats.false_discovery_control([each.p_value for each in comparisons])
    shifts = [
        replace(each.shift, clear=bool(rate < _FALSE_DISCOVERIES))
        for each, rate in zip(comparisons, rates, strict=True)
    ]
    return tuple(sorted(shifts, key=lambda shift: (not shift.clear, -shift.size)))


def _mean(values: Floats) -> float:
    return float((values / max(len(values), 1)).sum())
