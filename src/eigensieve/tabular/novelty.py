"""How new rows differ from those that a model's figures rest on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.privacy import FEWEST_SHARING
from eigensieve.report import words
from eigensieve.report.record import ColumnShift
from eigensieve.report.shifts import Profile, compare
from eigensieve.tabular.encoding import Encoding
from eigensieve.tabular.inputs import Examples
from eigensieve.tabular.numbers import NumberColumn
from eigensieve.tabular.profiles import cells_for, profile_columns, profile_from

_FALSE_ALARMS = 0.02  # over all columns
_LEAST_SHIFT = 0.15  # large tables show differences that are real and too small to matter
_MANY_CELLS = 0.25  # a share of a column
_OTHER_UNIT = 1.5  # a factor between two means
_DAYS_OF_GRACE, _GAPS_OF_GRACE = (30.0, 90.0), 8  # around a quarter of the dates' span; and gaps between two of them
_NAMED_COLUMNS = 5
_FINGERPRINT_BITS = 24  # enough to know a labelled row again, and too few to work its cells out from


@dataclass(frozen=True)
class Reference:
    """The trusted rows or, with too few of those, the training rows."""

    rows: Literal["trusted", "training"]
    columns: tuple[Profile, ...]
    independent: float = 1.0  # the share of the rows that count as independent evidence
    labelled: tuple[int, ...] = ()  # the trusted rows' fingerprints

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        columns = tuple(map(profile_from, record["columns"]))
        return cls(record["rows"], columns, record["independent"], tuple(record["labelled"]))

    def with_trusted(self, trusted: Examples, encoded: NDArray[np.float32], encoding: Encoding) -> "Reference":
        labelled = tuple(sorted(fingerprints(encoded).tolist()))
        if len(trusted) < FEWEST_SHARING:
            return replace(self, labelled=labelled)
        return Reference(
            "trusted", profile_columns(trusted.table, trusted.where, encoding), trusted.independent, labelled
        )

    def is_labelled(self, encoded: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Of rows with equal cells, only as many as were labelled."""
        prints = pd.Series(fingerprints(encoded))
        return (prints.groupby(prints).cumcount() < prints.map(pd.Series(self.labelled).value_counts())).to_numpy()


def fingerprints(encoded: NDArray[np.float32]) -> NDArray[np.int64]:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(encoded + np.float32(0)), index=False).to_numpy()
    return (hashes >> np.uint64(64 - _FINGERPRINT_BITS)).astype(np.int64)


class Watch:
    """Counts new rows, in any number of pieces."""

    def __init__(self, reference: Reference, encoding: Encoding) -> None:
        self._reference, self._encoding = reference, encoding
        self._counted: list[Profile] = []
        self._sides = np.zeros((len(encoding.numbers), 3), dtype=int)  # of each: too low, within reach, too high
        self._sums = np.zeros(len(encoding.numbers))

    def count(self, table: pd.DataFrame, where: str) -> None:
        known = self._reference.columns
        cells = cells_for(known, table, where, self._encoding)
        counted = [profile.counting(each) for profile, each in zip(known, cells, strict=True)]
        self._counted = [a + b for a, b in zip(self._counted, counted, strict=True)] if self._counted else counted
        for index, number in enumerate(self._encoding.numbers):
            values = number.as_written(table.iloc[:, number.position], where)
            values = values[~np.isnan(values) & ~np.isin(values, number.as_missing)]
            low, high = _reach(number, known[index])
            sides = np.where(np.isin(values, number.far_values), 1, (values >= low).astype(int) + (values > high))
            self._sides[index] += np.bincount(sides, minlength=3)
            self._sums[index] += values.sum()

    def notices(self) -> list[str]:
        findings = [text for _, text in sorted(self._findings(), key=lambda finding: -finding[0])]
        if (others := len(findings) - _NAMED_COLUMNS) > 0:
            findings[_NAMED_COLUMNS:] = [f"The rows also differ in {words.count(others, 'other column')}."]
        if findings:
            findings[-1] += (
                " The expected loss and the intervals may not hold for such rows. Correct them, or label a few dozen "
                "and update the model."
            )
        return findings

    def _findings(self) -> Iterator[tuple[float, str]]:
        """Each with its size."""
        reference, rows = self._reference, f"the {self._reference.rows} rows"
        for index, (known, new) in enumerate(zip(reference.columns, self._counted, strict=False)):
            if known.holds != "text" and (total := self._sides[index].sum()):
                low, _, high = self._sides[index] / total
                new = replace(new, mean=self._sums[index] / total)
                if low + high >= _MANY_CELLS:
                    yield 1 + low + high, _out_of_reach(known, new, low, high, rows)
                    continue
            shift, p_value = compare(new, known, reference.independent)
            is_clear = shift.size >= _LEAST_SHIFT and p_value < _FALSE_ALARMS / len(reference.columns)
            if is_clear and shift.measure != "mean date":  # dates always move on
                yield shift.size, f"Column {known.name!r} has clearly shifted: {_both_levels(shift, rows)}"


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
