"""Labels to the network's targets and back, for numbers and for classes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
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
from eigensieve.reading.spellings import (
    TRUTHS,
    describe_respelling,
    find_spellings,
    learn_spellings,
    listed,
    same_across_tables,
    same_within_a_table,
)
from eigensieve.tabular.inputs import Examples
from eigensieve.tabular.numbers import GRID, moments
from eigensieve.tabular.scales import LogScale, Scales, TargetScale

MOST_CLASSES = 200
_RARE = 1 / 3  # of the rows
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
    def learn(cls, training: Examples, notices: list[str], scale: TargetScale) -> Self:
        values = as_numbers(training.labels, training.where)
        _check_values(values, scale)
        if not np.ptp(values):
            notices.append("Every training row has the same label.")
            # A constant target has no unit; one near its rounding error makes it come back as it went in.
            return cls(float(values[0]), 1e-15 * float(np.abs(values).max()) or 1e-100)
        centre, unit = moments(tamed := _tamed(values))
        if values.min() < 0:
            return cls(centre, unit)
        if scale == "linear" or (scale == "auto" and unit < _LEAST_VARIATION * tamed.mean()):
            return cls(centre, unit, Scales(-centre / unit))
        least = _LOG_OFFSET * (centre or unit)  # small counts would otherwise outweigh large ones
        offset = least * _rounded_up(max(1 - values.min() / least, 0))
        logs = np.log((tamed + offset) / unit)
        log = LogScale(-(centre + offset) / unit, *moments(logs), _rounded_up(logs.max()))
        return cls(centre, unit, Scales(-centre / unit, log, 1.0 if scale == "log" else 0.0))

    def extended(self, trusted: Examples, training: Floats, notices: list[str]) -> Self:
        """For the trusted labels. `training` are labels like those of the training rows."""
        values = as_numbers(trusted.labels, trusted.where)
        _check_values(values, "log" if self.scales.log_share == 1 else "auto")
        if not np.ptp(training) and self.scales.floor is None and (reach := np.abs(_tamed(values) - self.centre).max()):
            return replace(self, unit=2 ** _rounded_up(math.log2(reach)))  # the training labels gave no unit
        notices += _other_scale_notices(training, values)
        if values.min() < 0:
            return replace(self, scales=Scales())
        if (log := self.scales.log) is None:
            return self
        above = (_tamed(values) - self.centre) / self.unit - log.zero
        least = math.exp(_rounded_up(math.log(_LOG_OFFSET * min(-log.zero, above.mean() or np.inf) / 2)))
        log = replace(log, top=max(log.top, _rounded_up(math.log(max(above.max(), least)))), least=least)
        return replace(self, scales=replace(self.scales, log=log))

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


def _check_values(values: Floats, scale: TargetScale) -> None:
    if (largest := np.abs(values).max()) > _LARGEST_TARGET:
        raise InputError(f"A label of size {largest:.3g} is too large to square. Rescale the labels.")
    if scale == "log" and values.min() < 0:
        raise InputError(
            f"target_scale is 'log', but {(values < 0).sum():,} labels are negative, such as {values.min():g}. "
            "Use 'auto' or 'linear', or correct them."
        )


def _tamed(values: Floats) -> Floats:
    """With any wild label pulled in, so that it cannot set the unit."""
    reach = _WILD * usual_range(torch.tensor(values))
    return values.clip(np.median(values) - reach, np.median(values) + reach) if reach else values


def _rounded_up(extreme: float) -> float:
    return GRID * math.ceil(extreme / GRID)


def _other_scale_notices(training: Floats, trusted: Floats) -> list[str]:
    if len(trusted) < _FEWEST_TO_COMPARE:
        return []
    middles, ranges = zip(
        *((np.median(each), usual_range(torch.tensor(each))) for each in (training, trusted)), strict=True
    )
    stretched = 0 < _OTHER_SCALE * min(ranges) < max(ranges)
    if not stretched and abs(middles[0] - middles[1]) <= _WILD * max(ranges):
        return []
    return [
        "The trusted labels seem to be on another scale than the training labels. The model predicts on theirs. If "
        "that is not meant, give both in one unit."
    ]


@dataclass(frozen=True)
class ClassLabels:
    metric: ClassVar[Literal["brier"]] = "brier"
    objective: ClassVar[Objective] = CrossEntropy()
    unit: ClassVar[float] = 1.0

    classes: NDArray[Any]
    positive: int | None = None  # of two classes, the place of the one that people look for

    @staticmethod
    def present(examples: Examples) -> NDArray[np.bool_]:
        codes, spellings = as_codes(examples.labels)
        return np.array([text != "" for text in spellings])[codes]

    @classmethod
    def learn(cls, training: Examples, notices: list[str], scale: TargetScale) -> Self:
        return cls._from([training.labels], [count_spellings(training.labels)], notices)

    def extended(self, trusted: Examples, training: Sequence[int], notices: list[str]) -> Self:
        """With any class that only the trusted rows of an update have. `training` are the counts of the others."""
        known = pd.Series(self.classes, name=trusted.labels.name)
        if len({*map(same_within_a_table, self.names)}) < len(self.names):  # the fit kept such spellings apart
            known = known.astype("category")
        tables = [dict(zip(self.names, training, strict=True)), count_spellings(trusted.labels)]
        learned = self._from([known, trusted.labels], tables, notices)
        return self if len(learned.classes) == len(self.classes) else learned

    @classmethod
    def _from(cls, parts: Sequence[pd.Series], tables: Sequence[Mapping[str, int]], notices: list[str]) -> Self:
        """`tables` count each part's spellings."""
        first = parts[0]
        counts, respelled = learn_spellings(tables, exact=is_categorical(first))
        labels = pd.concat([each.astype(object) for each in parts])
        codes, spellings = as_codes(labels)
        # A class keeps the object that first stood for it, so that it comes back as it went in.
        distinct = labels.iloc[np.unique(codes, return_index=True)[1]][[text in counts for text in spellings]]
        distinct = distinct.infer_objects()
        if distinct.dtype.kind == "f":
            if np.isinf(distinct).any():
                raise InputError("A label is infinite. Correct it, or leave it empty.")
            if (distinct % 1 != 0).any() and len(distinct) > (rows := sum(counts.values())) / 2:
                raise InputError(
                    f"Unknown label type: continuous. {rows} rows have {len(distinct)} different decimal "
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
            learned = cls(np.sort(classes))
        except TypeError:  # labels of mixed types have no order of their own
            learned = cls(classes[np.argsort([spelling(each) for each in distinct])])
        return learned._with_positive([counts[name] for name in learned.names])

    def _with_positive(self, counts: Sequence[int]) -> Self:
        """Yes rather than no, else a first class that is rare, else the second."""
        if len(counts) != 2:
            return self
        if self.are_truths:
            return replace(self, positive=TRUTHS[same_across_tables(self.names[1])])
        return replace(self, positive=int(counts[0] >= _RARE * sum(counts)))

    @property
    def positive_name(self) -> str | None:
        return None if self.positive is None else self.names[self.positive]

    @property
    def are_truths(self) -> bool:
        return {TRUTHS.get(same_across_tables(name)) for name in self.names} == {0, 1}

    @property
    def names(self) -> list[str]:
        return [spelling(each) for each in pd.Series(self.classes)]

    def codes(self, examples: Examples) -> NDArray[np.intp]:
        """Each label's place among the classes, or -1."""
        codes, spellings = as_codes(examples.labels)
        return np.array(find_spellings(spellings, self.names), dtype=np.intp)[codes]

    def encode(self, examples: Examples) -> Floats:
        """One-hot rows, all zero for a label that is not among the classes."""
        return (self.codes(examples)[:, None] == np.arange(len(self.classes))) * 1.0

    def answers(self, probabilities: Floats, threshold: float | None = None) -> NDArray[np.intp]:
        """The most probable class of each row, or the positive one wherever its probability reaches the threshold."""
        if threshold is None:
            return probabilities.argmax(axis=1)
        assert self.positive is not None
        return np.where(probabilities[:, self.positive] >= threshold, self.positive, 1 - self.positive)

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
        return {"classes": values, "dtype": self.classes.dtype.str, "positive": self.positive}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        labels = cls(np.array(record["classes"], dtype=record["dtype"]), record.get("positive"))
        return labels if "positive" in record else labels._with_positive([1] * len(labels.classes))


def _class_notices(tables: Sequence[Mapping[str, int]], names: list[str]) -> list[str]:
    seen = ([text for text, count in table.items() if count] for table in tables)
    training, *trusted = ({names[place] for place in find_spellings(texts, names)} for texts in seen)
    remarks = {}
    if len(names) == 1:
        remarks[f"Every {'trusted' if trusted else 'training'} row has the same class"] = set(names)
    if trusted:
        remarks["Classes that only the trusted rows have (check their spelling)"] = trusted[0] - training
        remarks["Classes that no trusted row has, so the expected loss says little about them"] = training - trusted[0]
    return [f"{remark}: {listed(sorted(classes))}." for remark, classes in remarks.items() if classes]
