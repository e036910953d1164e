"""A source model: what was learned before any trusted label. It holds arrays and no rows, so it is saved as it is.

Where a correction needs rows, means of neighbouring rows stand in for them.
"""

from dataclasses import dataclass, field

from eigensieve.encoding.encoder import Encoder
from eigensieve.encoding.labels import Labels
from eigensieve.encoding.profiles import Profile
from eigensieve.encoding.schema import Schema
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array
from eigensieve.source.outliers import Outliers
from eigensieve.source.sketch import RowSketch
from eigensieve.stats.intervals import TrainingGap
from eigensieve.stats.tails import Tail


@dataclass(frozen=True, eq=False)
class StoredModes:
    """Of the training rows' Fisher matrix, as combinations of the typical rows' features."""

    weights: dict[str, float]  # of the blocks of features in the kernel
    eigenvalues: Array
    basis: Array  # (typical rows, modes)


@dataclass(frozen=True)
class Fit:
    """Classes have one fit, and a number has one for each of its scales."""

    error: float  # the mean squared error per output, on held-out inliers
    tails: tuple[Tail, ...]  # of a number's residuals
    ridge: float  # of the step along the modes


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Training rows, or means of some, with outputs that did not see their labels."""

    weights: Array
    outputs: Array
    labels: Array


@dataclass(frozen=True)
class TrainingSummary:
    """What a report says of the training rows."""

    rows: int  # 0 for the user's own model; the rest is then of the rows that stand in for them
    gap: TrainingGap | None
    columns: tuple[Profile, ...]
    label: Profile
    losses: tuple[float, ...] | None  # of a number: squared errors in order, as the means of equal slices
    notices: tuple[str, ...]
    outliers: Outliers = field(default_factory=Outliers)
    wrong_share: float = 0.0  # of numbers that are unrelated to their rows, if there clearly are many


@dataclass(frozen=True)
class Replay:
    """What the training rows showed of new sites, or of later periods. Losses are in the label's standard units."""

    cases: int = 0  # sites or periods
    variances: tuple[dict[str, float], ...] = ()  # for each fit, by block of features, with that of the "noise"
    steps: tuple[float, ...] = ()  # how many labels a site has; or how far after the last label, in spans of training
    excess: tuple[float, ...] = ()  # the loss that is added there
    spread: float = 0.0  # how much the loss varies between cases, relative to its size


@dataclass(frozen=True, eq=False)
class SourceModel:
    schema: Schema
    encoder: Encoder  # of the training rows alone, like the labels
    labels: Labels
    mean: Expansion  # its outputs; the maps are all that a correction may use
    alternatives: dict[str, Expansion]  # other predictions, which may carry over better
    slopes: Array  # (outputs, columns): of the straight line that is nearest to the mean
    typical: Array  # encoded rows like the training ones
    modes: StoredModes
    fits: tuple[Fit, ...]
    held_out: HeldOut  # of a number
    summary: TrainingSummary
    sketch: RowSketch | None = None  # format version 2 has none
    replays: dict[str, Replay] = field(default_factory=dict)  # by the name of the feature map: "sites" and "drift"
    site_rows: tuple[int, ...] = ()  # how many training rows each site has
    unknown_losses: dict[int, float] = field(default_factory=dict)  # what a new category adds, by column
    flips: Array | None = None  # between classes: the most that the training rows allow

    @property
    def is_given(self) -> bool:
        """Whether it is the user's own model, which comes without its training rows."""
        return not self.summary.rows

    def outputs_of(self, fit: int) -> slice:
        return slice(fit, fit + 1) if len(self.fits) > 1 else slice(None)
