"""What `report_` records. It holds row numbers and figures about many rows, never a row's cells."""

from dataclasses import dataclass, field
from typing import Literal

from eigensieve.stats.intervals import Estimate, TrainingGap


@dataclass(frozen=True)
class Alternative:
    """A simpler fit, scored on the same rows as the model."""

    loss: Estimate
    excess: Estimate  # its loss minus the model's, row by row, which is sharper than comparing two intervals


@dataclass(frozen=True)
class ColumnShift:
    """How one column differs between the training and the trusted rows."""

    name: str
    size: float  # the largest gap in the share of rows below a value, in a category, or missing: from 0 to 1
    clear: bool  # more than chance explains, allowing for how many columns were looked at
    measure: Literal["mean", "mean date", "share", "share missing"]  # dates count in days from 1970
    level: str | None  # the category that the share is of
    training: float | None  # None where so few rows would give away their cells
    trusted: float | None


@dataclass(frozen=True)
class ModeGains:
    eigenvalues: tuple[float, ...]  # descending
    gains: tuple[float, ...]  # the factor by which the trusted rows rescaled what training learned along each mode
    scale: float  # the slope of the model's outputs on the source model's, over the trusted rows


@dataclass(frozen=True)
class Bin:
    """Scored rows with similar predictions: mean prediction and label, or confidence and accuracy."""

    rows: int
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class Histogram:
    edges: tuple[float, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Suspect:
    """A trusted row whose label disagrees with what the other rows imply."""

    row: int  # counted from 1
    surprise: float  # label minus prediction, in typical errors; or the probability of `likelier_class`
    likelier_class: str | None


@dataclass(frozen=True)
class Threshold:
    """What comes of naming the positive class wherever its probability is at least `value`."""

    value: float
    share_positive: float  # of the scored rows, those that are called so
    precision: Estimate
    recall: Estimate


@dataclass(frozen=True)
class SiteLoss:
    name: str
    labels: int  # training and trusted ones
    loss: Estimate


@dataclass(frozen=True)
class Forecast:
    at: float  # how long after the last labels, or with how many labels
    loss: Estimate


@dataclass(frozen=True)
class Confusion:
    true: str
    given: str
    share: float  # of the training rows of the true class


@dataclass(frozen=True)
class WrongLabels:
    """Among the training rows."""

    verdict: Literal["found", "not found", "cannot tell"]
    share: float  # if they were found, or else the most that the rows leave open
    confusions: tuple[Confusion, ...] = ()  # the commonest first


@dataclass(frozen=True)
class Facts:
    """How well a fitted model is expected to do, and why.

    Attributes:
        expected_loss: The loss per new row that is like the scored ones, with its 90% interval.
        metric: "mse", or "brier" for the Brier score summed over classes.
        scored_on: "trusted" if the figures are for rows like the trusted ones, else "training".
        scored_rows: How many left-out errors the figures rest on.
        trusted_groups: How many groups the trusted rows came in, if they did.
        accuracy: A classifier's expected share of right answers.
        commonest_class_share: Among the scored rows: the accuracy of always giving one answer.
        constant_loss: The loss of ignoring every column, and predicting the other scored rows' mean label.
        alternatives: Fits to the "training" rows only, the "trusted" rows only and both "pooled"; any "baseline",
            and that baseline "corrected" with the same trusted rows. A corrected model's baseline is its base.
        column_shifts: The clear ones first, then by size.
        training_gap: The generalization gap of the fit to the training rows, estimated in three ways.
        residuals: A regressor's left-out labels minus predictions.
        notices: What was done to the data, or is doubtful about it.
        metrics: "mae", "rmse" and "r2", or "accuracy", "log_loss", "roc_auc", "precision" and "recall".
        baseline_metrics: The same of the baseline, if one was given.
        positive_class: Of two classes, the one that precision and recall are about.
        importances: How much the expected loss grows when a column's cells are shuffled, largest first.
        rows_to_halve: About how many trusted rows in all would make the expected loss's interval half as wide.
        threshold: Of two classes, the model's own, if it has one. The metrics follow it.
        thresholds: Of two classes, the precision and recall at several.
        sites: The loss to expect at each of the larger sites, highest first.
        new_site: The loss to expect at a new site, by how many labels it is given.
        ahead: The loss to expect so long after the last labels, counted in `time_unit`.
        wrong_labels: Whether many training labels are wrong, their share, and which classes are mistaken for which.
    """

    expected_loss: Estimate
    metric: Literal["mse", "brier"]
    target: str | None
    scored_on: Literal["trusted", "training"]
    scored_rows: int
    training_rows: int
    trusted_rows: int
    trusted_groups: int | None
    accuracy: Estimate | None
    commonest_class_share: float | None
    constant_loss: float | None
    alternatives: dict[str, Alternative] = field(repr=False)
    label_shift: ColumnShift | None = field(repr=False)
    column_shifts: tuple[ColumnShift, ...] = field(repr=False)
    spectrum: ModeGains | None = field(repr=False)
    training_gap: TrainingGap | None = field(repr=False)
    calibration: tuple[Bin, ...] = field(repr=False)
    residuals: Histogram | None = field(repr=False)
    suspects: tuple[Suspect, ...]
    notices: tuple[str, ...]
    metrics: dict[str, Estimate] = field(default_factory=dict, repr=False)
    baseline_metrics: dict[str, Estimate] = field(default_factory=dict, repr=False)
    positive_class: str | None = None
    importances: dict[str, Estimate] = field(default_factory=dict, repr=False)
    rows_to_halve: int | None = None
    threshold: float | None = None
    thresholds: tuple[Threshold, ...] = field(default=(), repr=False)
    sites: tuple[SiteLoss, ...] = field(default=(), repr=False)
    new_site: tuple[Forecast, ...] = field(default=(), repr=False)
    ahead: tuple[Forecast, ...] = field(default=(), repr=False)
    time_unit: str | None = field(default=None, repr=False)
    wrong_labels: WrongLabels | None = field(default=None, repr=False)
