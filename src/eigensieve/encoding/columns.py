"""What every kind of column provides. A new kind is one subclass, listed in `encoder.KINDS`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.profiles import Profile
from eigensieve.reading.cells import Floats
from eigensieve.reading.hints import ColumnFormat

Values = NDArray[Any]
"""A column's cells in the form that its kind computes with, such as numbers or the places of categories."""


@dataclass(frozen=True)
class Column(ABC):
    """One column of a table as some numbers of about unit scale. Its fields are saved, so they must hold no rows."""

    position: int

    @classmethod
    @abstractmethod
    def learn(cls, position: int, cells: pd.Series, where: str, notices: list[str]) -> Self | None:
        """From the training rows. None if the cells are of another kind."""

    @abstractmethod
    def extended(self, cells: pd.Series, where: str, notices: list[str]) -> Self:
        """With room for what the trusted rows add. It may gain outputs, and loses none."""

    @property
    @abstractmethod
    def outputs(self) -> Sequence[str]:
        """A name for each number that `transform` gives."""

    @property
    def continuous(self) -> Sequence[str]:
        """The outputs that are quantities, along which a model may bend."""
        return ()

    @property
    def raw(self) -> Sequence[str]:
        """The outputs that are codes and the like, which only a feature map of their own can read. 0 means none."""
        return ()

    @property
    def levels_shown(self) -> Sequence[str]:
        """The outputs that are all 0 for a category that the fit never met."""
        return ()

    @abstractmethod
    def read(self, cells: pd.Series, where: str) -> Values:
        """Refuses cells that cannot be of this kind."""

    def read_plain(self, cells: Sequence[object], form: ColumnFormat) -> Values | None:
        """What `read` would give for a few cells, without pandas. None if they need more than a glance."""
        return None

    @abstractmethod
    def transform(self, values: Values) -> NDArray[Any]:
        """Of shape (rows, outputs)."""

    def overshoot(self, values: Values) -> Floats:
        """How many standard deviations each cell lies outside the values of the fit. Intervals widen with it."""
        return np.zeros(len(values))

    def unfamiliar(self, values: Values) -> dict[str, NDArray[np.bool_]]:
        """The cells of each sort that the fit never met, under a phrase that says how they are treated."""
        return {}

    @abstractmethod
    def profile(self, name: str, values: Values, most: int) -> Profile:
        """The values counted in at most about so many bins, for other rows to be compared with."""

    @abstractmethod
    def counted(self, profile: Profile, cells: pd.Series, where: str) -> Values:
        """Other cells, as an earlier profile of this column counts them."""
