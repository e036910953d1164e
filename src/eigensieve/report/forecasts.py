"""The loss to expect by site, by how far ahead, and by how many labels a new site gets."""

from dataclasses import replace

import numpy as np

from eigensieve.encoding.site_and_time import SiteColumn, TimeColumn
from eigensieve.privacy import is_hidden
from eigensieve.report.record import Forecast, SiteLoss
from eigensieve.serving.features import Array
from eigensieve.serving.predictor import Predictor
from eigensieve.shift.correction import Correction
from eigensieve.shift.variation import site_excess
from eigensieve.stats.intervals import Estimate

_MOST_SITES, _ROWS = 30, 200
_LABELS = (0, 2, 5, 10, 20)
_AHEAD = (0.0, 0.02, 0.05, 0.1, 0.2, 0.4)  # spans of training


class Forecasts:
    """Each is for the scored rows, moved to another site or time."""

    def __init__(self, correction: Correction, scored: Estimate) -> None:
        self._correction, self._predictor, self._scored = correction, correction.predictor, scored
        self._x = correction.scored.x.numpy()

    def by_site(self) -> tuple[SiteLoss, ...]:
        """Of the sites with the most scored rows. A site with few rows is not named, and is left out."""
        sites, column = self._predictor.outlook.sites, self._predictor.encoder.column_of(SiteColumn)
        if sites is None or column is None:
            return ()
        codes, rows = np.unique(self._x[:, sites.place].astype(int), return_counts=True)
        named = [
            code for code in codes[np.argsort(-rows, kind="stable")] if code and not is_hidden(column.levels[code - 1])
        ]
        found = (
            SiteLoss(column.levels[code - 1], int(sites.labels[code]), self._loss(self._at_site(code), self._predictor))
            for code in named[:_MOST_SITES]
        )
        return tuple(sorted(found, key=lambda each: -each.loss.value))

    def by_labels(self) -> tuple[Forecast, ...]:
        outlook, found = self._predictor.outlook, []
        for count in _LABELS if outlook.sites is not None else ():
            assert outlook.sites is not None
            labels = np.array([float(count)])
            excess = site_excess(self._correction.source.replays["sites"], outlook.loss, labels)
            sites = replace(outlook.sites, labels=labels, excess=excess, noise=np.ones(1))
            predictor = replace(self._predictor, outlook=replace(outlook, sites=sites))
            found.append(Forecast(count, self._loss(self._at_site(0), predictor)))
        return tuple(found)

    def ahead(self) -> tuple[Forecast, ...]:
        time, column, found = self._predictor.outlook.time, self._predictor.encoder.column_of(TimeColumn), []
        if time is None or column is None:
            return ()
        for after in sorted({float(f"{each * column.span:.1g}") for each in _AHEAD}):
            x = self._x.copy()
            x[:, time.place] = time.now + after / column.span
            found.append(Forecast(after, self._loss(x, self._predictor)))
        return tuple(found)

    def time_unit(self) -> str | None:
        if (column := self._predictor.encoder.column_of(TimeColumn)) is None:
            return None
        return "days" if column.dates else f"units of '{self._correction.source.summary.columns[column.position].name}'"

    def _at_site(self, code: int) -> Array:
        assert self._predictor.outlook.sites is not None
        x, place = self._x[:_ROWS].copy(), self._predictor.outlook.sites.place
        x[:, [place, place + 1]] = code
        return x

    def _loss(self, x: Array, predictor: Predictor) -> Estimate:
        return predictor.expected_loss(self._scored, predictor.outlook.exposure(x))
