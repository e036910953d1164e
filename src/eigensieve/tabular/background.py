"""What a report says of the training rows. A model keeps it for the reports of its updates."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from eigensieve.reading.cells import Floats
from eigensieve.report.record import TrainingGap
from eigensieve.report.shifts import Profile
from eigensieve.tabular.encoding import with_tuples
from eigensieve.tabular.later import Later, known
from eigensieve.tabular.outliers import Outliers
from eigensieve.tabular.profiles import profile_from

_KEPT_LOSSES = 500


@dataclass(frozen=True)
class Background:
    rows: int
    gap: Later[TrainingGap]
    columns: tuple[Profile, ...]
    label: Profile
    losses: Floats | None  # of a number: squared errors on a sample of the rows
    notices: tuple[str, ...]
    outliers: Outliers

    def without_rows(self) -> Self:
        """The losses in order, as the means of equal slices."""
        if self.losses is None:
            return self
        totals = np.r_[0.0, np.sort(self.losses).cumsum()] * _KEPT_LOSSES / len(self.losses)
        edges = np.interp(np.linspace(0, 1, _KEPT_LOSSES + 1), np.linspace(0, 1, len(totals)), totals)
        return replace(self, losses=np.diff(edges).clip(min=0))

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "gap": asdict(self.gap()),
            "losses": None if self.losses is None else self.losses.tolist(),
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            record["rows"],
            known(TrainingGap(**record["gap"])),
            tuple(map(profile_from, record["columns"])),
            profile_from(record["label"]),
            None if record["losses"] is None else np.array(record["losses"]),
            tuple(record["notices"]),
            Outliers(**with_tuples(record.get("outliers", {}))),
        )
