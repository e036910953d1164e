"""Everything that a fitted model predicts with."""

from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.encoder import Encoder, Matrix
from eigensieve.encoding.few_rows import encoded_if_plain
from eigensieve.encoding.inputs import as_new_table
from eigensieve.encoding.labels import ClassLabels, Labels, NumberLabels
from eigensieve.encoding.profiles import Profile
from eigensieve.encoding.schema import Schema
from eigensieve.reading.cells import Floats
from eigensieve.reading.frames import source_of
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.means import Bias
from eigensieve.serving.outlook import Exposure, Outlook
from eigensieve.serving.spread import Spread
from eigensieve.stats.intervals import Estimate

_FINGERPRINT_BITS = 24  # enough to know a labelled row again, and too few to work its cells out from


@dataclass(frozen=True)
class Reference:
    """What new rows are compared with: the trusted rows or, with too few of those, the training rows."""

    rows: Literal["trusted", "training"]
    columns: tuple[Profile, ...]
    independent: float = 1.0  # the share of the rows that count as independent evidence
    labelled: tuple[int, ...] = ()  # the trusted rows' fingerprints

    def is_labelled(self, encoded: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Of rows with equal cells, only as many as were labelled."""
        prints = pd.Series(fingerprints(encoded))
        return (prints.groupby(prints).cumcount() < prints.map(pd.Series(self.labelled).value_counts())).to_numpy()


def fingerprints(encoded: NDArray[np.float32]) -> NDArray[np.int64]:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(encoded + np.float32(0)), index=False).to_numpy()
    return (hashes >> np.uint64(64 - _FINGERPRINT_BITS)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema
    encoder: Encoder
    labels: Labels
    outputs: Expansion  # the classes' logits; or a number on each of its scales, and then the log variance ratio
    spread: Spread | None  # of a number
    reference: Reference | None  # format version 1 has none
    biases: tuple[Bias, ...]  # of a number, or of each class
    outlook: Outlook = field(default_factory=Outlook)

    @property
    def has_classes(self) -> bool:
        return isinstance(self.labels, ClassLabels)

    def matrix(self, X: Any, caller: str = "The model") -> Matrix:
        """Of rows as a user gives them."""
        if (plain := encoded_if_plain(X, self.schema, self.encoder)) is not None:
            return plain
        table = as_new_table(X, "X")
        values = self.encoder.read(self.schema.read(table, "X", caller), source_of(table, "X"))
        return self.encoder.transform(values, len(table))

    def expected(self, x: NDArray[np.float32]) -> Floats:
        """The (rows, classes) probabilities, or a column of means in the label's standard units."""
        return self.labels.expected(self._needed(x))

    def with_bounds(self, matrix: Matrix, coverage: float = 0.9) -> Floats:
        """Each row's prediction, lower bound and upper bound."""
        assert isinstance(self.labels, NumberLabels)
        assert self.spread is not None
        means = self.labels.scales.mean(outputs := self.outputs(matrix.values))
        offsets = self.spread.offsets(self.labels.scales.level(means), outputs[:, -1], matrix.overshoot, coverage)
        offsets = offsets * np.sqrt(self.outlook.factors(matrix.values))[:, None]
        return self.labels.decode(np.column_stack([means, means[:, None] + offsets]))

    def expected_loss(self, scored: Estimate, exposure: Exposure) -> Estimate:
        return self.outlook.expected_loss(scored, exposure, 2.0 if self.has_classes else np.inf)

    def mean_label(self, levels: Floats, exposure: Exposure) -> list[Estimate]:
        """Or each class's share, among rows with these mean predictions."""
        rows = 1 / (exposure.factor / exposure.rows**2 + self.outlook.shared_variance(exposure))  # that they are worth
        found = np.array([astuple(bias.applied(level, rows)) for bias, level in zip(self.biases, levels, strict=True)])
        if isinstance(self.labels, NumberLabels):
            return [Estimate(*found[0].clip(min=-np.inf if self.labels.scales.floor is None else 0).tolist())]
        values, lows, highs = found.clip(0, 1).T
        values /= values.sum()
        return list(
            map(Estimate, values.tolist(), np.minimum(lows, values).tolist(), np.maximum(highs, values).tolist())
        )

    @cached_property
    def _needed(self) -> Expansion:
        """Without the work that `expected` does not need. Only the differences between logits count."""
        every = np.eye(len(self.outputs.intercept))
        return self.outputs.mixed(every - every[0] if self.has_classes else every[: self.labels.outputs])
