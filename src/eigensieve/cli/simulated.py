"""The simulated tables of the demo."""

import numpy as np
import pandas as pd

TARGET, BASELINE = "rent", "current_model"
DESCRIPTION = """\
These tables are simulated: monthly rents of flats in an invented town.
The training rows are last year's. Since then rents have risen, most of all far from the centre.
All other rows are this year's. The pool has no rents; the demo fills in those of the rows that are suggested.
The current model is a rule of thumb, a price per square metre.
"""

_PREMIUMS = {"old town": 1.25, "harbour": 1.1, "campus": 1.0, "outskirts": 0.85}


def simulated_rents(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The training, trusted and test rows."""
    rng = np.random.default_rng(seed)
    return _flats(2000, rng, this_year=False), _flats(48, rng, this_year=True), _flats(1000, rng, this_year=True)


def simulated_pool(seed: int = 0) -> pd.DataFrame:
    """More of this year's rows, with what the current model says of each."""
    pool = _flats(5000, np.random.default_rng([seed, 1]), this_year=True)
    pool.insert(pool.shape[1] - 1, BASELINE, 14 * pool["area_m2"])
    return pool


def _flats(rows: int, rng: np.random.Generator, *, this_year: bool) -> pd.DataFrame:
    district = pd.Series(rng.choice(list(_PREMIUMS), rows))
    area, distance = rng.lognormal(4.1, 0.3, rows).round(), rng.gamma(3, 1.5, rows).round(1)
    built, balcony = rng.integers(1900, 2020, rows), rng.random(rows) < 0.4
    charm = 1 + 0.15 * ((built - 1965) / 55) ** 2
    rent = 30 * area**0.8 * district.map(_PREMIUMS) * np.exp(-distance / 20) * charm + 40 * balcony
    if this_year:
        rent *= 1.08 + 0.02 * distance
    return pd.DataFrame(
        {
            "district": district,
            "area_m2": area,
            "km_to_centre": distance,
            "built": pd.Series(built, dtype="Int64").mask(rng.random(rows) < 0.05),
            "balcony": np.where(balcony, "yes", "no"),
            TARGET: (rent + rng.normal(0, 40, rows)).round(),
        }
    )
