"""How the trusted rows differ from the training rows, one column at a time.

Numbers, categories and missing cells share one scale: the largest gap between the two tables in the share of rows
that have some property. For numbers that is the Kolmogorov-Smirnov distance.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from eigensieve.posterior.intervals import Floats
from eigensieve.report.checks import FEWEST_SUMMARISED
from eigensieve.report.record import ColumnShift

_FALSE_DISCOVERIES = 0.05


class Tested(NamedTuple):
    shift: ColumnShift
    p_value: float


def compare_numbers(name: str, training: Floats, trusted: Floats, independent: float, *, dates: bool) -> Tested:
    """`independent` is the share of the trusted rows that count as independent evidence."""
    gaps = [np.isnan(each) for each in (training, trusted)]
    before, after = np.sort(training[~gaps[0]]), np.sort(trusted[~gaps[1]])
    candidates = []
    if len(before) and len(after):
        points = np.concatenate([before, after])
        below = [np.searchsorted(each, points, side="right") / len(each) for each in (before, after)]
        size = float(np.abs(below[0] - below[1]).max())
        count = 1 / (1 / len(before) + 1 / (len(after) * independent))
        shift = ColumnShift(name, size, False, "mean date" if dates else "mean", None, _mean(before), _mean(after))
        candidates.append(Tested(shift, float(special.kolmogorov(size * count**0.5))))
    if gaps[0].any() or gaps[1].any():
        candidates.append(compare_categories(name, gaps[0] - 1, gaps[1] - 1, [""], independent))
    shift, p_value = min(candidates, key=lambda each: (each.p_value, -each.shift.size))
    return Tested(shift, min(p_value * len(candidates), 1.0))


def compare_categories(
    name: str, training: NDArray[np.intp], trusted: NDArray[np.intp], levels: Sequence[str], independent: float
) -> Tested:
    """Cells are places in `levels`, or -1 for any other value. The empty level stands for missing."""
    counts = [np.bincount(each + 1, minlength=len(levels) + 1) for each in (training, trusted)]
    before, after = counts[0] / len(training), counts[1] / len(trusted)
    gaps = np.abs(after - before)
    place = len(levels) - int(gaps[::-1].round(12).argmax())  # of two mirrored levels, the last: 1 or yes
    draws = max(round(len(trusted) * independent), 1)
    hits = round(after[place] * draws)
    table = (len(training) + draws, counts[0][place] + hits, draws)
    tail = min(stats.hypergeom.cdf(hits, *table), stats.hypergeom.sf(hits - 1, *table))
    looks = np.count_nonzero(counts[0] + counts[1])
    level = levels[place - 1] if place else None
    enough = len(trusted) >= FEWEST_SUMMARISED and len(training) >= FEWEST_SUMMARISED
    shift = ColumnShift(
        name,
        float(gaps[place]),
        False,
        "share missing" if level == "" else "share",
        level if enough and level else None,
        float(before[place]) if enough else None,
        float(after[place]) if enough else None,
    )
    return Tested(shift, min(float(2 * tail * (looks if looks > 2 else 1)), 1.0))


def rank_shifts(comparisons: Sequence[Tested]) -> tuple[ColumnShift, ...]:
    """Marks the clear ones, by Benjamini and Hochberg's rule, and puts them first."""
    rates = stats.false_discovery_control([each.p_value for each in comparisons])
    shifts = [
        replace(each.shift, clear=bool(rate < _FALSE_DISCOVERIES))
        for each, rate in zip(comparisons, rates, strict=True)
    ]
    return tuple(sorted(shifts, key=lambda shift: (not shift.clear, -shift.size)))


def _mean(values: Floats) -> float | None:
    return float((values / len(values)).sum()) if len(values) >= FEWEST_SUMMARISED else None
