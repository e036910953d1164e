"""Labels to a model's targets and back, for numbers and for classes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eigensieve.encoding.dataset import Dataset
from eigensieve.encoding.numbers import GRID, moments
from eigensieve.encoding.profiles import Profile
from eigensieve.encoding.scales import LogScale, Scales, TargetScale
from eigensieve.errors import InputError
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
from eigensieve.stats.tails import usual_range

MOST_CLASSES = 200
_RARE = 1 / 3  # of the rows
_LARGEST_TARGET = 1e100
_FAR = 3.0  # usual ranges from the median
_LEAST_VARIATION = 0.2  # of the mean; below it, the logarithm is nearly a straight line
_LOG_OFFSET = 0.1  # of the mean: the least that a label comes to before its logarithm is taken
_OTHER_SCALE, _FEWEST_TO_COMPARE = 6.0, 8  # a factor between the ranges; trusted rows


class Labels(ABC):
    metric: ClassVar[Literal["mse", "brier"]]

    @staticmethod
    @abstractmethod
    def present(dataset: Dataset) -> NDArray[np.bool_]:
        """Which rows have a label."""

    @classmethod
    @abstractmethod
    def learn(cls, training: Dataset, notices: list[str], scale: TargetScale) -> Self: ...

    @abstractmethod
    def extended(self, trusted: Dataset, training: Profile, notices: list[str]) -> Self:
        """With room for the trusted labels."""

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def encode(self, dataset: Dataset) -> Floats:
        """The (rows, outputs) targets."""

    @abstractmethod
    def expected(self, outputs: Floats) -> Floats:
        """From a model's outputs: probabilities, or a column of means in standard units."""

    @abstractmethod
    def decode(self, expected: Floats) -> Floats:
        """In the label's own units."""

    @abstractmethod
    def cells(self, dataset: Dataset) -> NDArray[Any]:
        """The labels as a profile counts them: numbers, or places among the classes."""

    @abstractmethod
    def profile(self, name: str, dataset: Dataset) -> Profile: ...


@dataclass(frozen=True)
class NumberLabels(Labels):
    metric: ClassVar[Literal["mse", "brier"]] = "mse"

    centre: float
    unit: float
    scales: Scales = field(default_factory=Scales)

    @classmethod
    def of(cls, values: Floats) -> Self:
        """On the linear scale alone."""
        _check_values(values, "linear")
        return cls(*moments(tamed(values))) if np.ptp(values) else cls(float(values[0]), _no_unit(float(values[0])))

    @staticmethod
    def present(dataset: Dataset) -> NDArray[np.bool_]:
        return ~np.isnan(as_numbers(dataset.labels, dataset.where))

    @classmethod
    def learn(cls, training: Dataset, notices: list[str], scale: TargetScale) -> Self:
        values = as_numbers(training.labels, training.where)
        _check_values(values, scale)
        if not np.ptp(values):
            notices.append("Every training row has the same label.")
            return cls.of(values)
        centre, unit = moments(usual := tamed(values))
        if values.min() < 0:
            return cls(centre, unit)
        if scale == "linear" or (scale == "auto" and unit < _LEAST_VARIATION * usual.mean()):
            return cls(centre, unit, Scales(-centre / unit))
        least = _LOG_OFFSET * (centre or unit)  # small counts would otherwise outweigh large ones
        offset = least * _rounded_up(max(1 - values.min() / least, 0))
        logs = np.log((usual + offset) / unit)
        log = LogScale(-(centre + offset) / unit, *moments(logs), _rounded_up(logs.max()))
        return cls(centre, unit, Scales(-centre / unit, log, 1.0 if scale == "log" else 0.0))

    def extended(self, trusted: Dataset, training: Profile, notices: list[str]) -> Self:
        values, known = self.cells(trusted), np.array(training.marks or [self.centre])
        _check_values(values, "log" if self.scales.log_share == 1 else "auto")
        if self.unit == _no_unit(self.centre) and (reach := np.abs(tamed(values) - self.centre).max()):
            return replace(self, unit=2 ** _rounded_up(math.log2(reach)))
        notices += _other_scale_notices(known, values)
        if values.min() < 0:
            return replace(self, scales=Scales())
        if (log := self.scales.log) is None:
            return self
        above = (tamed(values) - self.centre) / self.unit - log.zero
        least = math.exp(_rounded_up(math.log(_LOG_OFFSET * min(-log.zero, above.mean() or np.inf) / 2)))
        log = replace(log, top=max(log.top, _rounded_up(math.log(max(above.max(), least)))), least=least)
        return replace(self, scales=replace(self.scales, log=log))

    @property
    def outputs(self) -> int:
        return self.scales.count

    def encode(self, dataset: Dataset) -> Floats:
        return self.scales.encode((self.cells(dataset) - self.centre) / self.unit)

    def expected(self, outputs: Floats) -> Floats:
        return self.scales.mean(outputs)[:, None]

    def decode(self, expected: Floats) -> Floats:
        values = expected * self.unit + self.centre
        return values if self.scales.floor is None else values.clip(min=0)

    def cells(self, dataset: Dataset) -> Floats:
        return as_numbers(dataset.labels, dataset.where)

    def profile(self, name: str, dataset: Dataset) -> Profile:
        return Profile.of_numbers(name, self.cells(dataset))


def _check_values(values: Floats, scale: TargetScale) -> None:
    if (largest := np.abs(values).max()) > _LARGEST_TARGET:
        raise InputError(f"A label of size {largest:.3g} is too large to square. Rescale the labels.")
    if scale == "log" and values.min() < 0:
        raise InputError(
            f"target_scale is 'log', but {(values < 0).sum():,} labels are negative, such as {values.min():g}. "
            "Use 'auto' or 'linear', or correct them."
        )


def _no_unit(constant: float) -> float:
    """A constant label has no unit. One near its rounding error makes it come back as it went in."""
    return 1e-15 * abs(constant) or 1e-100


def tamed(values: Floats) -> Floats:
    """With any outlier pulled in, so that it cannot set the unit."""
    reach = _FAR * usual_range(values)
    return values.clip(np.median(values) - reach, np.median(values) + reach) if reach else values


def _rounded_up(extreme: float) -> float:
    return GRID * math.ceil(extreme / GRID)


def _other_scale_notices(training: Floats, trusted: Floats) -> list[str]:
    if len(trusted) < _FEWEST_TO_COMPARE:
        return []
    middles, ranges = zip(*((np.median(each), usual_range(each)) for each in (training, trusted)), strict=True)
    stretched = 0 < _OTHER_SCALE * min(ranges) < max(ranges)
    if not stretched and abs(middles[0] - middles[1]) <= _FAR * max(ranges):
        return []
    return [
        "The trusted labels seem to be on another scale than the training labels. The model predicts on theirs. If "
        "that is not meant, give both in one unit."
    ]


@dataclass(frozen=True)
class ClassLabels(Labels):
    metric: ClassVar[Literal["mse", "brier"]] = "brier"

    values: tuple[Any, ...]  # dates and durations as whole numbers
    dtype: str
    positive: int | None = None  # of two classes, the place of the one that people look for

    @classmethod
    def of(cls, classes: NDArray[Any]) -> Self:
        values = (classes.astype(np.int64) if classes.dtype.kind in "mM" else classes).tolist()
        return cls(tuple(each.item() if isinstance(each, np.generic) else each for each in values), classes.dtype.str)

    @cached_property
    def classes(self) -> NDArray[Any]:
        return np.fromiter(self.values, self.dtype, len(self.values))

    @property
    def outputs(self) -> int:
        return len(self.values)

    @staticmethod
    def present(dataset: Dataset) -> NDArray[np.bool_]:
        codes, spellings = as_codes(dataset.labels)
        return np.array([text != "" for text in spellings])[codes]

    @classmethod
    def learn(cls, training: Dataset, notices: list[str], scale: TargetScale) -> Self:
        return cls._from([training.labels], [count_spellings(training.labels)], notices)

    def extended(self, trusted: Dataset, training: Profile, notices: list[str]) -> Self:
        """With any class that only the trusted rows have."""
        known = pd.Series(self.classes, name=trusted.labels.name)
        if len({*map(same_within_a_table, self.names)}) < len(self.names):  # the fit kept such spellings apart
            known = known.astype("category")
        tables = [dict(zip(self.names, training.counts[1:], strict=True)), count_spellings(trusted.labels)]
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
            learned = cls.of(np.sort(classes))
        except TypeError:  # labels of mixed types have no order of their own
            learned = cls.of(classes[np.argsort([spelling(each) for each in distinct])])
        return learned.with_positive([counts[name] for name in learned.names])

    def with_positive(self, counts: Sequence[int]) -> Self:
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

    def cells(self, dataset: Dataset) -> NDArray[np.intp]:
        """Each label's place among the classes, or -1."""
        codes, spellings = as_codes(dataset.labels)
        return np.array(find_spellings(spellings, self.names), dtype=np.intp)[codes]

    def encode(self, dataset: Dataset) -> Floats:
        """One-hot rows, all zero for a label that is not among the classes."""
        return (self.cells(dataset)[:, None] == np.arange(len(self.classes))) * 1.0

    def answers(self, probabilities: Floats, threshold: float | None = None) -> NDArray[np.intp]:
        """The most probable class of each row, or the positive one wherever its probability reaches the threshold."""
        if threshold is None:
            return probabilities.argmax(axis=1)
        assert self.positive is not None
        return np.where(probabilities[:, self.positive] >= threshold, self.positive, 1 - self.positive)

    def expected(self, outputs: Floats) -> Floats:
        odds = np.exp(outputs - outputs.max(1, keepdims=True))  # SciPy's softmax takes longer to load than a small file
        return odds / odds.sum(1, keepdims=True)

    def decode(self, expected: Floats) -> Floats:
        return expected

    def profile(self, name: str, dataset: Dataset) -> Profile:
        return Profile.of_categories(name, self.cells(dataset), self.names)

    def check_storable(self) -> None:
        for value in self.values:
            if not isinstance(value, str | int | float):
                raise InputError(
                    f"The label {value!r} is a {type(value).__name__}, which a model file cannot hold without "
                    "pickle. Fit on labels that are text or numbers, or store the estimator with joblib."
                )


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
