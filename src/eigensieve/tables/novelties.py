"""Cells of a sort that a fit never met."""

from collections import Counter

import numpy as np
import pandas as pd

from eigensieve.tables.encoding import Encoding

_NAMED_COLUMNS = 6


class Novelties:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._gaps: Counter[object] = Counter()
        self._unknown: Counter[object] = Counter()

    def count(self, table: pd.DataFrame, where: str) -> None:
        for number in self._encoding.numbers:
            if number.scale and not number.flags_missing:
                column = table.iloc[:, number.position]
                self._gaps[column.name] += int(np.isnan(number.read(column, where)).sum())
        for category in self._encoding.categories:
            column = table.iloc[:, category.position]
            self._unknown[column.name] += int((category.read(column) < 0).sum())

    def notices(self, where: str) -> list[str]:
        kinds = {
            "missing cells were taken as typical values, in columns that had none in the fit": +self._gaps,
            "categories that were rare or absent in the fit were treated alike": +self._unknown,
        }
        return [f"{where}: {what}: {_listed(counts)}." for what, counts in kinds.items() if counts]


def _listed(counts: Counter[object]) -> str:
    named = ", ".join(f"{count:,} in {name!r}" for name, count in list(counts.items())[:_NAMED_COLUMNS])
    others = len(counts) - _NAMED_COLUMNS
    return named + (f", and more in {others:,} other columns" if others > 0 else "")
