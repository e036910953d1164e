"""The record kept in `report_`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from eigensieve.modes.uncertainty import Estimate


@dataclass(frozen=True)
class Report:
    """How well a fitted model is expected to do, and on what evidence.

    Attributes:
        expected_loss: The loss per new row, with its 90% interval.
        metric: "mse", or "brier" for the Brier score summed over classes.
        scored_on: "trusted" if the figure is for rows like the trusted ones, else "training".
        scored_rows: How many leave-one-out errors the figure rests on.
        loss_before_update: The loss on the trusted rows of the fit to the training rows alone.
        notices: What was done to the data, or is doubtful about it.
    """

    expected_loss: Estimate
    metric: Literal["mse", "brier"]
    scored_on: Literal["trusted", "training"]
    scored_rows: int
    training_rows: int
    trusted_rows: int
    loss_before_update: float | None
    notices: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        nested = {"expected_loss": Estimate(**record["expected_loss"]), "notices": tuple(record["notices"])}
        return cls(**{**record, **nested})
