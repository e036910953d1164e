"""Which cycles a column of dates counts along."""

import pandas as pd
import pytest

from eigensieve.encoding.numbers import NumberColumn


@pytest.mark.parametrize(
    ("step", "cycles"), [("6h", (1.0, 7.0, 365.2425)), ("D", (7.0, 365.2425)), ("MS", (365.2425,))]
)
def test_dates_have_only_the_cycles_that_their_steps_can_follow(step, cycles):
    dates = pd.Series(pd.date_range("2020-01-01", "2022-12-31", freq=step), name="when")
    assert NumberColumn.learn(0, dates, "X", []).cycles == cycles
