"""Labels to the network's targets and back, for numbers and for classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.estimators.inputs import Examples
from eigensieve.modes.likelihoods import Gaussian, Likelihood, Softmax
from eigensieve.modes.uncertainty import Estimate, expected_brier_score, expected_squared_error
from eigensieve.tables.cells import as_numbers, as_text
from eigensieve.tables.encoding import Floats, moments

MOST_CLASSES = 200
_LARGEST_TARGET = 1e100


@dataclass(frozen=True)
class NumberLabels:
    metric: ClassVar[Literal["mse"]] = "mse"
    likelihood: ClassVar[Likelihood] = Gaussian()

    centre: float
    unit: float

    @classmethod
    def learn(cls, sets: Sequence[Examples]) -> Self:
        parts = [as_numbers(each.labels, each.where)[each.labelled] for each in sets]
        values = np.concatenate(parts)
        if (largest := np.abs(values).max()) > _LARGEST_TARGET:
            raise InputError(f"A label of size {largest:.3g} is too large to square. Rescale the labels.")
        varying = next((part for part in (parts[0], values) if np.ptp(part) > 0), None)
        # A constant target has no unit; one near its rounding error makes it come back as it went in.
        return (
            cls(*moments(varying)) if varying is not None else cls(float(values[0]), 1e-15 * float(largest) or 1e-100)
        )

    def encode(self, examples: Examples) -> Floats:
        return (as_numbers(examples.labels, examples.where)[examples.labelled, None] - self.centre) / self.unit

    def expected_loss(self, losses: Floats) -> Estimate:
        return expected_squared_error(losses)

    def to_json(self) -> dict[str, Any]:
        return {"centre": self.centre, "unit": self.unit}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(**record)


@dataclass(frozen=True)
class ClassLabels:
    metric: ClassVar[Literal["brier"]] = "brier"
    likelihood: ClassVar[Likelihood] = Softmax()
    unit: ClassVar[float] = 1.0

    classes: NDArray[Any]

    @classmethod
    def learn(cls, sets: Sequence[Examples]) -> Self:
        labels = pd.concat([each.labels.dropna().astype(object) for each in sets])
        # One class per spelling, so that 1 in one table and "1" in another agree.
        distinct = labels[~as_text(labels).duplicated().to_numpy()].infer_objects()
        if distinct.dtype.kind == "f":
            if np.isinf(distinct).any():
                raise InputError("A label is infinite. Correct it, or leave it empty.")
            if (distinct % 1 != 0).any() and len(distinct) > len(labels) / 2:
                raise InputError(
                    f"Unknown label type: continuous. {len(labels)} rows have {len(distinct)} different decimal "
                    "labels. Use SieveRegressor (--task regression) to predict a number."
                )
        if len(distinct) > MOST_CLASSES:
            raise InputError(
                f"The labels have {len(distinct)} classes, and the limit is {MOST_CLASSES}. Merge rare classes, or "
                "use SieveRegressor (--task regression) if they are quantities."
            )
        classes = distinct.to_numpy()
        try:
            return cls(np.sort(classes))
        except TypeError:  # labels of mixed types have no order of their own
            return cls(classes[np.argsort(as_text(distinct).to_numpy())])

    def encode(self, examples: Examples) -> Floats:
        """One-hot rows, all zero for a label that is not among the classes."""
        known = as_text(pd.Series(self.classes)).to_numpy()
        return (as_text(examples.labels).to_numpy()[examples.labelled, None] == known).astype(float)

    def expected_loss(self, losses: Floats) -> Estimate:
        return expected_brier_score(losses)

    def to_json(self) -> dict[str, Any]:
        is_time = self.classes.dtype.kind in "mM"
        values = self.classes.astype(np.int64).tolist() if is_time else self.classes.tolist()
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        for value in values:
            if not isinstance(value, str | int | float):
                raise InputError(
                    f"The label {value!r} is a {type(value).__name__}, which a model file cannot hold without "
                    "pickle. Fit on labels that are text or numbers, or store the estimator with joblib."
                )
        return {"classes": values, "dtype": self.classes.dtype.str}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(np.array(record["classes"], dtype=record["dtype"]))
