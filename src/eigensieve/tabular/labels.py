"""Labels to the network's targets and back, for numbers and for classes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.objective.objective import CrossEntropy, Objective, SquaredError
from eigensieve.posterior.tails import usual_range
from eigensieve.reading.cells import Floats, as_codes, as_numbers, count_spellings, is_categorical, spelling
from eigensieve.reading.spellings import describe_respelling, find_spellings, learn_spellings, listed
from eigensieve.tabular.encoding import moments
from eigensieve.tabular.inputs import Examples
from eigensieve.tabular.scales import LogScale, Scales, TargetScale

MOST_CLASSES = 200
_LARGEST_TARGET = 1e100
_WILD = 3.0  # usual ranges from the median
_LEAST_VARIATION = 0.2  # of the mean; below it, the logarithm is nearly a straight line
_LOG_OFFSET = 0.1  # of the mean: the least that a label comes to before its logarithm is taken
_OTHER_SCALE, _FEWEST_TO_COMPARE = 6.0, 8  # a factor between the ranges; trusted rows


@dataclass(frozen=True)
class NumberLabels:
    metric: ClassVar[Literal["mse"]] = "mse"
    objective: ClassVar[Objective] = SquaredError()

    centre: float
    unit: float
    scales: Scales = field(default_factory=Scales)

    @staticmethod
    def present(examples: Examples) -> NDArray[np.bool_]:
        return ~np.isnan(as_numbers(examples.labels, examples.where))

    @classmethod
    def learn(cls, sets: Sequence[Examples], notices: list[str], scale: TargetScale) -> Self:
        parts = [as_numbers(each.labels, each.where) for each in sets]
        values = np.concatenate(parts)
        if (largest := np.abs(values).max()) > _LARGEST_TARGET:
            raise InputError(f"A label of size {largest:.3g} is too large to square. Rescale the labels.")
        if scale == "log" and values.min() < 0:
            raise InputError(
                f"target_scale is 'log', but {(values < 0).sum():,} labels are negative, such as {values.min():g}. "
                "Use 'auto' or 'linear', or correct them."
            )
        varying = next((_tamed(part) for part in (parts[0], values) if np.ptp(part) > 0), None)
        if varying is None:
            notices.append("Every row has the same label, so it will always be predicted.")
            # A constant target has no unit; one near its rounding error makes it come back as it went in.
            return cls(float(values[0]), 1e-15 * float(largest) or 1e-100)
        notices += _other_scale_notices(*parts)
        centre, unit = moments(varying)
        if values.min() < 0:
            return cls(centre, unit)
        if scale == "linear" or (scale == "auto" and unit < _LEAST_VARIATION * centre):
            return cls(centre, unit, Scales(-centre / unit))
        offset = max(_LOG_OFFSET * centre - values.min(), 0)  # small counts would otherwise outweigh large ones
        logs = [np.log((part + offset) / unit) for part in (varying, *map(_tamed, parts))]
        log = LogScale(-(centre + offset) / unit, *moments(logs[0]), float(max(each.max() for each in logs)))
        return cls(centre, unit, Scales(-centre / unit, log, 1.0 if scale == "log" else 0.0))

    def encode(self, examples: Examples) -> Floats:
        standard = (as_numbers(examples.labels, examples.where) - self.centre) / self.unit
        return self.scales.encode(torch.from_numpy(standard)).numpy()

    def decode(self, standard: Tensor) -> Floats:
        values = standard.cpu().numpy() * self.unit + self.centre
        return values if self.scales.floor is None else values.clip(min=0)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(record["centre"], record["unit"], Scales.from_json(record.get("scales", {"log": None})))


def _tamed(values: Floats) -> Floats:
    """With any wild label pulled in, so that it cannot set the unit."""
    reach = _WILD * usual_range(torch.tensor(values))
    return values.clip(np.median(values) - reach, np.median(values) + reach) if reach else values


def _other_scale_notices(training: Floats, trusted: Floats | None = None) -> list[str]:
    if trusted is None or len(trusted) < _FEWEST_TO_COMPARE:
        return []
    middles, ranges = zip(
        *((np.median(each), usual_range(torch.tensor(each))) for each in (training, trusted)), strict=True
    )
    stretched = 0 < _OTHER_SCALE * min(ranges) < max(ranges)
    if not stretched and abs(middles[0] - middles[1]) <= _WILD * max(ranges):
        return []
    return [
        f"The trusted labels seem to be on another scale than the training labels: their median is {middles[1]:.4g} "
        f"against {middles[0]:.4g}, and their range {ranges[1]:.3g} against {ranges[0]:.3g}. Give both in one unit. "
        "TransformedTargetRegressor transforms only the training labels: use target_scale in its place."
    ]


@dataclass(frozen=True)
class ClassLabels:
    metric: ClassVar[Literal["brier"]] = "brier"
    objective: ClassVar[Objective] = CrossEntropy()
    unit: ClassVar[float] = 1.0

    classes: NDArray[Any]

    @staticmethod
    def present(examples: Examples) -> NDArray[np.bool_]:
        codes, spellings = as_codes(examples.labels)
        return np.array([text != "" for text in spellings])[codes]

    @classmethod
    def learn(cls, sets: Sequence[Examples], notices: list[str], scale: TargetScale) -> Self:
        tables, first = [count_spellings(each.labels) for each in sets], sets[0].labels
        counts, respelled = learn_spellings(tables, exact=is_categorical(first))
        labels = pd.concat([each.labels.astype(object) for each in sets])
        codes, spellings = as_codes(labels)
        # A class keeps the object that first stood for it, so that it comes back as it went in.
        distinct = labels.iloc[np.unique(codes, return_index=True)[1]][[text in counts for text in spellings]]
        distinct = distinct.infer_objects()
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
        if respelled:
            notices.append(describe_respelling(first.name, respelled))
        notices += _class_notices(tables, list(counts))
        classes = distinct.to_numpy()
        try:
            return cls(np.sort(classes))
        except TypeError:  # labels of mixed types have no order of their own
            return cls(classes[np.argsort([spelling(each) for each in distinct])])

    @property
    def names(self) -> list[str]:
        return [spelling(each) for each in pd.Series(self.classes)]

    def encode(self, examples: Examples) -> Floats:
        """One-hot rows, all zero for a label that is not among the classes."""
        codes, spellings = as_codes(examples.labels)
        return (np.array(find_spellings(spellings, self.names))[codes, None] == np.arange(len(self.classes))) * 1.0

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


def _class_notices(tables: Sequence[Mapping[str, int]], names: list[str]) -> list[str]:
    training, *trusted = ({names[place] for place in find_spellings(list(table), names)} for table in tables)
    remarks = {}
    if len(names) == 1:
        remarks["Every row has the same class, so it will always be predicted"] = set(names)
    if trusted:
        remarks["Classes that only the trusted rows have (check their spelling)"] = trusted[0] - training
        remarks["Classes that no trusted row has, so the expected loss says little about them"] = training - trusted[0]
    return [f"{remark}: {listed(sorted(classes))}." for remark, classes in remarks.items() if classes]
