"""How two tables differ, one column at a time.

Numbers, categories and missing cells share one scale: the largest gap between the two tables in the share of rows
that have some property. For numbers that is the Kolmogorov-Smirnov distance, taken at one table's marks.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import scipy

from eigensieve.encoding.profiles import Profile
from eigensieve.privacy import FEWEST_SHARING, is_hidden
from eigensieve.report.record import ColumnShift

_FALSE_DISCOVERIES = 0.05


class Tested(NamedTuple):
    shift: ColumnShift
    p_value: float


def compare(training: Profile, trusted: Profile, independent: float = 1.0, least: float = 0.0) -> Tested:
    """Both have the same bins. `independent` is the share of the trusted rows that count as independent evidence.

    With a `least`, a gap in shares is tested only if it is above that and plainly unusual, as the test is slow to load.
    """
    if training.holds == "text":
        return _compare_shares(training.name, training.counts, trusted.counts, training.marks, independent, least)
    both, candidates = (training, trusted), []
    if training.present and trusted.present:
        below = [np.cumsum(each.counts[1:]) / each.present for each in both]
        size = float(np.abs(below[0] - below[1]).max())
        count = 1 / (1 / training.present + 1 / (trusted.present * independent))
        before, after = (each.mean if each.present >= FEWEST_SHARING else None for each in both)
        measure: Literal["mean", "mean date"] = "mean date" if training.holds == "dates" else "mean"
        shift = ColumnShift(training.name, size, False, measure, None, before, after)
        # Kolmogorov's test by the first term of its series, which is all that matters for a small p-value.
        candidates.append(Tested(shift, min(2 * float(np.exp(-2 * count * size**2)), 1.0)))
    if training.counts[0] or trusted.counts[0]:
        gaps = [(each.present, each.counts[0]) for each in both]
        candidates.append(_compare_shares(training.name, gaps[0], gaps[1], [""], independent, least))
    shift, p_value = min(candidates, key=lambda each: (each.p_value, -each.shift.size))
    return Tested(shift, min(p_value * len(candidates), 1.0))


def _compare_shares(
    name: str, training: Sequence[int], trusted: Sequence[int], levels: Sequence[str], independent: float, least: float
) -> Tested:
    before, after = (np.array(each) / sum(each) for each in (training, trusted))
    gaps = np.abs(after - before)
    place = len(levels) - int(gaps[::-1].round(12).argmax())  # of two mirrored levels, the last: 1 or yes
    draws = max(round(sum(trusted) * independent), 1)
    hits = round(after[place] * draws)
    table = [[hits, draws - hits], [training[place], sum(training) - training[place]]]
    share = (hits + training[place]) / (draws + sum(training))
    by_chance = 2 * (share * (1 - share) * (1 / draws + 1 / sum(training))) ** 0.5
    is_tested = not least or gaps[place] >= max(least, by_chance)
    tail = min(scipy.stats.fisher_exact(table, side).pvalue for side in ("less", "greater")) if is_tested else 1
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


def rank_shifts(comparisons: Sequence[Tested]) -> tuple[ColumnShift, ...]:
    """Marks the clear ones, by Benjamini and Hochberg's rule, and puts them first."""
    rates = scipy.stats.false_discovery_control([each.p_value for each in comparisons])
    shifts = [
        replace(each.shift, clear=bool(rate < _FALSE_DISCOVERIES))
        for each, rate in zip(comparisons, rates, strict=True)
    ]
    return tuple(sorted(shifts, key=lambda shift: (not shift.clear, -shift.size)))
