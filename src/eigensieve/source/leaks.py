"""Columns that give the label away."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from eigensieve.encoding.dataset import Dataset
from eigensieve.encoding.encoder import Encoder
from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.encoding.profiles import Profile
from eigensieve.reading.cells import Floats
from eigensieve.reading.spellings import listed

_SAMPLE_ROWS = 5000
_UNEXPLAINED, _FEWEST_CHANGES = 0.02, 20  # of the label's variation; and of its value from row to row, to judge by


def copied_label_notices(
    training: Dataset, profiles: tuple[Profile, ...], encoder: Encoder, labels: Labels
) -> Iterator[str]:
    """In the order of a column that gives the label away, neighbouring rows have nearly the same label."""
    chosen = np.random.default_rng(0).permutation(len(training))[:_SAMPLE_ROWS]
    values, classes = labels.cells(training)[chosen], isinstance(labels, ClassLabels)
    values = values if classes else stats.rankdata(values)
    if (values[1:] != values[:-1]).sum() < _FEWEST_CHANGES:
        return

    def variation(ordered: Floats) -> float:
        steps = np.diff(ordered)
        return float((steps != 0).sum() - len(np.unique(ordered)) + 1 if classes else steps @ steps)

    def ordered_by(cells: NDArray[np.float64], profile: Profile) -> Floats:
        if profile.holds == "text" and not classes:  # categories have no order of their own
            cells = pd.Series(values).groupby(cells).transform("mean").to_numpy()
        return values[cells.argsort(kind="stable")]

    columns = zip(profiles, encoder.counted(profiles, training.table.iloc[chosen], training.where), strict=True)
    most = _UNEXPLAINED * variation(values)
    if copies := [profile.name for profile, cells in columns if variation(ordered_by(cells, profile)) <= most]:
        subject = "Column {} alone gives" if len(copies) == 1 else "Each of the columns {} alone gives"
        yield (
            f"{subject.format(listed(copies))} the label almost exactly. A column that is only known once the label "
            "is makes every figure flatter the model: pass it to --ignore, or drop it."
        )
