"""A column that holds the predictions of the user's own model, the base."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from eigensieve.encoding.columns import Column, Values
from eigensieve.encoding.numbers import LINEAR_UP_TO
from eigensieve.encoding.profiles import Profile
from eigensieve.errors import InputError
from eigensieve.reading.cells import Floats, as_numbers

_LEAST_PROBABILITY = 1e-4
_MOST_DEVIATIONS = 1e6


@dataclass(frozen=True)
class BaseColumn(Column):
    """Unlike another number it has no bounds, so the prediction can be worked out again from its encoding."""

    link: Literal["identity", "log", "logit"]  # of a number; of one class's probability; of one of two classes
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def learn(cls, position: int, cells: pd.Series, where: str, notices: list[str]) -> None:
        """Only the user can say that a column is one."""

    def extended(self, cells: pd.Series, where: str, notices: list[str]) -> Self:
        return self

    @property
    def outputs(self) -> Sequence[str]:
        return ["value"]

    @property
    def continuous(self) -> Sequence[str]:
        return self.outputs

    def read(self, cells: pd.Series, where: str) -> Values:
        values = as_numbers(cells, where)
        problems = {"is missing": (np.isnan(values), "Every row needs one.")}
        if self.link != "identity":
            problems["is not a probability"] = ((values < 0) | (values > 1), "Give a share from 0 to 1.")
        for problem, (wrong, remedy) in problems.items():
            if wrong.any():
                raise InputError(
                    f"{where}, row {cells.index[wrong.argmax()] + 1}, column {cells.name!r}: the base's prediction "
                    f"{problem} ({wrong.sum()} such). {remedy}"
                )
        return values

    def linked(self, values: Floats) -> Floats:
        """The numbers themselves, or logits."""
        if self.link == "identity":
            return values
        own, other = (np.log(each.clip(_LEAST_PROBABILITY)) for each in (values, 1 - values))
        return own if self.link == "log" else own - other

    def transform(self, values: Values) -> Floats:
        standard = self.linked(values) / self.scale - self.centre / self.scale
        if (wrong := np.abs(standard) > _MOST_DEVIATIONS).any():
            raise InputError(
                f"The base predicts {values[wrong][0]:g}, which is out of all proportion to its usual "
                f"{self.centre:.3g} ({wrong.sum()} such). Correct such predictions, or leave their rows out."
            )
        return LINEAR_UP_TO * np.arcsinh(standard[:, None] / LINEAR_UP_TO)

    def profile(self, name: str, values: Values, most: int) -> Profile:
        return Profile.of_numbers(name, values, most=most)

    def counted(self, profile: Profile, cells: pd.Series, where: str) -> Values:
        return self.read(cells, where)
