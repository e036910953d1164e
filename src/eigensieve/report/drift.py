"""How new rows differ from those that a model's figures rest on."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from eigensieve.encoding.categories import UNKNOWN
from eigensieve.encoding.encoder import Encoder
from eigensieve.encoding.numbers import NumberColumn
from eigensieve.encoding.profiles import Profile
from eigensieve.privacy import FEWEST_SHARING
from eigensieve.reading.cells import count_spellings
from eigensieve.reading.spellings import listed
from eigensieve.report import words
from eigensieve.report.record import ColumnShift
from eigensieve.report.shifts import compare
from eigensieve.serving.predictor import Reference

_FALSE_ALARMS = 0.02  # over all columns
_LEAST_SHIFT = 0.15  # large tables show differences that are real and too small to matter
_MANY_CELLS = 0.25  # a share of a column
_OTHER_UNIT = 1.5  # a factor between two means
_DAYS_OF_GRACE, _GAPS_OF_GRACE = (32.0, 90.0), 8  # around a quarter of the dates' span; and gaps between two of them
_NAMED_COLUMNS = 5
_COUNTED_VALUES = 1000  # of a column, which may have another in every row


class DriftMonitor:
    """Counts new rows, in any number of pieces. Format version 1 has no `reference` to compare them with."""

    def __init__(self, encoder: Encoder, reference: Reference | None) -> None:
        self._encoder, self._reference = encoder, reference or Reference("training", ())
        self._counted: list[Profile] = []
        self._sides = np.zeros((len(encoder.columns), 3), dtype=int)  # of each: too low, within reach, too high
        self._sums = np.zeros(len(encoder.columns))
        self._unfamiliar: dict[str, Counter[object]] = defaultdict(Counter)  # by sort of cell, and by column
        self._unknown: dict[object, Counter[str]] = defaultdict(Counter)

    def count(self, table: pd.DataFrame, where: str) -> None:
        known = self._reference.columns
        cells = self._encoder.counted(known, table, where)
        counted = [profile.counting(each) for profile, each in zip(known, cells, strict=True)]
        self._counted = [a + b for a, b in zip(self._counted, counted, strict=True)] if self._counted else counted
        for index, (column, values) in enumerate(
            zip(self._encoder.columns, self._encoder.read(table, where), strict=True)
        ):
            name = table.columns[column.position]
            for sort, found in column.unfamiliar(values).items():
                self._unfamiliar[sort][name] += int(found.sum())
                if sort == UNKNOWN and found.any():
                    counts = self._unknown[name] + Counter(count_spellings(table.iloc[found, column.position]))
                    self._unknown[name] = Counter(dict(counts.most_common(_COUNTED_VALUES)))
            if isinstance(column, NumberColumn) and index < len(known):
                values, (low, high) = (
                    values[~np.isnan(values) & ~np.isin(values, column.as_missing)],
                    _reach(column, known[index]),
                )
                sides = np.where(np.isin(values, column.far_values), 1, (values >= low).astype(int) + (values > high))
                self._sides[index] += np.bincount(sides, minlength=3)
                self._sums[index] += values.sum()

    def cell_notices(self, where: str) -> list[str]:
        """Of the cells of a sort that the fit never met, but for unknown categories."""
        sorts = {sort: +counts for sort, counts in self._unfamiliar.items() if sort != UNKNOWN}
        return [f"{where}: {sort}: {_listed(counts)}." for sort, counts in sorts.items() if counts]

    def unknown_values(self, where: str) -> list[str]:
        """It quotes cells, so it is for the terminal alone. The commonest come first, as a garbled value is common."""
        names, cells = (
            sorted(self._unknown, key=lambda name: -max(self._unknown[name].values())),
            self._unfamiliar[UNKNOWN],
        )
        lines = [
            f"  {cells[name]:,} in {name!r}: {listed([text for text, _ in self._unknown[name].most_common()])}"
            for name in names[:_NAMED_COLUMNS]
        ]
        lines += [f"  and more in {listed(names[_NAMED_COLUMNS:])}"] if names[_NAMED_COLUMNS:] else []
        heading = (
            f"{where}: some cells hold categories that were rare or absent in the fit. That is fine for a value that "
            "is rare or new. If one is a usual value that was mistyped, or changed by a spreadsheet, correct it."
        )
        return ["\n".join([heading, *lines])] if lines else []

    def shift_notices(self) -> list[str]:
        findings = [text for _, text in sorted(self._findings(), key=lambda finding: -finding[0])]
        if (others := len(findings) - _NAMED_COLUMNS) > 0:
            findings[_NAMED_COLUMNS:] = [f"The rows also differ in {words.count(others, 'other column')}."]
        if findings:
            findings[-1] += (
                " The expected loss and the intervals may not hold for such rows. Unless that is a mistake in "
                "the data, label a few dozen of them and update the model."
            )
        return findings

    def _findings(self) -> Iterator[tuple[float, str]]:
        """Each with its size."""
        reference, rows = self._reference, f"the {self._reference.rows} rows"
        for index, (known, new) in enumerate(zip(reference.columns, self._counted, strict=False)):
            if total := self._sides[index].sum():
                low, _, high = self._sides[index] / total
                new = replace(new, mean=self._sums[index] / total)
                if low + high >= _MANY_CELLS:
                    yield 1 + low + high, _out_of_reach(known, new, low, high, rows)
                    continue
            shift, p_value = compare(new, known, reference.independent, _LEAST_SHIFT)
            is_clear = shift.size >= _LEAST_SHIFT and p_value < _FALSE_ALARMS / len(reference.columns)
            if is_clear and shift.measure != "mean date":  # dates always move on
                yield shift.size, f"Column {known.name!r} has clearly shifted: {_both_levels(shift, rows)}"


def _listed(counts: Counter[object]) -> str:
    named = ", ".join(f"{count:,} in {name!r}" for name, count in list(counts.items())[:_NAMED_COLUMNS])
    others = len(counts) - _NAMED_COLUMNS
    return named + (f", and more in {others:,} other columns" if others > 0 else "")


def _reach(number: NumberColumn, known: Profile) -> tuple[float, float]:
    low, high = number.bounds or (-np.inf, np.inf)
    if not number.dates or not (marks := [mark for mark in known.marks if low <= mark <= high]):
        return low, high
    span = marks[-1] - marks[0]
    gap = span / max(len(marks) - 1, 1) / FEWEST_SHARING
    grace = max(float(np.clip(span / 4, *_DAYS_OF_GRACE)), _GAPS_OF_GRACE * gap)
    return marks[0] - grace, marks[-1] + grace


def _out_of_reach(known: Profile, new: Profile, low: float, high: float, rows: str) -> str:
    measure: Literal["mean", "mean date"] = "mean date" if known.holds == "dates" else "mean"
    shift = ColumnShift(known.name, low + high, True, measure, None, new.mean, known.mean if known.marks else None)
    if known.holds == "dates":
        found = f"{max(low, high):.0%} of its dates long {'after' if high > low else 'before'} those of {rows}"
    else:
        found = f"{low + high:.0%} of its values far outside those that the model knows"
    return f"Column {known.name!r} has {found}: {_both_levels(shift, rows)}"


def _both_levels(shift: ColumnShift, rows: str) -> str:
    """The new rows are in the place of the shift's training rows."""
    new, known = shift.training, shift.trusted
    text = f"its {words.measure(shift)} is {words.level(shift, new)} here and {words.level(shift, known)} in {rows}."
    if shift.measure == "mean" and new and known and not 1 / _OTHER_UNIT < new / known < _OTHER_UNIT:
        return f"{text} Check that it is in the same unit."
    return text
