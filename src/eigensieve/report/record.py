"""What `report_` records. It holds row numbers and figures about many rows, never a row's cells."""

from dataclasses import dataclass, field
from typing import Literal

from eigensieve.stats.intervals import Estimate, TrainingGap


@dataclass(frozen=True)
class Alternative:
    """A simpler fit, scored on the same rows as the model.

    Attributes
    ----------
    loss : Estimate
        Its expected loss.
    excess : Estimate
        Its loss minus the model's, row by row. Above 0, the model is the better.
    """

    loss: Estimate
    excess: Estimate


@dataclass(frozen=True)
class ColumnShift:
    """How one column differs between the training and the trusted rows.

    Attributes
    ----------
    name : str
        The column.
    size : float
        The largest gap in the share of rows below some value, in some category, or missing: from 0 to 1.
    clear : bool
        Whether chance is an unlikely cause, at a false discovery rate of 5% over the columns.
    measure : str
        What `training` and `trusted` are: "mean", "mean date" in days from 1970, "share" or "share missing".
    level : str or None
        The category that the share is of.
    training : float or None
        That figure in the training rows. None for fewer than five, which would give away their cells.
    trusted : float or None
        The same in the trusted rows.
    """

    name: str
    size: float
    clear: bool
    measure: Literal["mean", "mean date", "share", "share missing"]
    level: str | None
    training: float | None
    trusted: float | None


@dataclass(frozen=True)
class ModeGains:
    """What the trusted rows did to each pattern that training learned.

    Attributes
    ----------
    eigenvalues : tuple of float
        Of the modes, strongest first.
    gains : tuple of float
        The factor by which the trusted rows rescaled each: 1 keeps it and 0 drops it.
    scale : float
        The slope of the model's outputs on those from before the trusted rows.
    """

    eigenvalues: tuple[float, ...]
    gains: tuple[float, ...]
    scale: float


@dataclass(frozen=True)
class Bin:
    """Scored rows with similar predictions: mean prediction and label, or confidence and accuracy.

    Attributes
    ----------
    rows : int
        How many.
    predicted : float
        Their mean prediction or confidence.
    observed : Estimate
        Their mean label or accuracy.
    """

    rows: int
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class Histogram:
    """Of labels minus predictions.

    Attributes
    ----------
    edges : tuple of float
        Of the bins.
    counts : tuple of int
        The rows in each.
    """

    edges: tuple[float, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Suspect:
    """A trusted row whose label disagrees with what the other rows imply.

    Attributes
    ----------
    row : int
        Counted from 1.
    surprise : float
        The label minus the prediction, in typical errors; or the probability of `likelier_class`.
    likelier_class : str or None
        What the other rows suggest.
    """

    row: int
    surprise: float
    likelier_class: str | None


@dataclass(frozen=True)
class Threshold:
    """What comes of naming the positive class wherever its probability is at least `value`.

    Attributes
    ----------
    value : float
        The threshold.
    share_positive : float
        The share of rows that are then called positive.
    precision : Estimate
        Of those, the share that are.
    recall : Estimate
        Of the positive rows, the share that are found.
    """

    value: float
    share_positive: float
    precision: Estimate
    recall: Estimate


@dataclass(frozen=True)
class SiteLoss:
    """The loss to expect at one site.

    Attributes
    ----------
    name : str
        The site.
    labels : int
        How many it has, training and trusted.
    loss : Estimate
        On its new rows.
    """

    name: str
    labels: int
    loss: Estimate


@dataclass(frozen=True)
class Forecast:
    """The loss to expect later, or at a new site.

    Attributes
    ----------
    at : float
        How long after the last labels, or how many labels the one new site is given.
    loss : Estimate
        At that point.
    """

    at: float
    loss: Estimate


@dataclass(frozen=True)
class Confusion:
    """One class that is often labelled as another.

    Attributes
    ----------
    true : str
        The right class.
    given : str
        The label that it gets.
    share : float
        Of the training rows of the right class.
    """

    true: str
    given: str
    share: float


@dataclass(frozen=True)
class WrongLabels:
    """Among the training rows.

    Attributes
    ----------
    verdict : str
        "found", "not found" or "cannot tell".
    share : float
        Of wrong labels if they were found, or else the most that the rows leave open.
    confusions : tuple of Confusion
        For classes, which is mistaken for which, commonest first.
    """

    verdict: Literal["found", "not found", "cannot tell"]
    share: float
    confusions: tuple[Confusion, ...] = ()


@dataclass(frozen=True)
class Facts:
    """The fields of `Report`, which describes them. Serving reads these alone."""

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
