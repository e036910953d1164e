"""What the regressor and the classifier share."""

import numbers
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from eigensieve.errors import InputError
from eigensieve.estimators.fitting import Fitted, Settings, fit_network
from eigensieve.estimators.inputs import Examples, as_examples, as_table, column_names
from eigensieve.estimators.labels import ClassLabels, NumberLabels
from eigensieve.estimators.network import Architecture
from eigensieve.modes.likelihoods import squared_errors
from eigensieve.progress import Progress, silent
from eigensieve.report.record import Report
from eigensieve.tables.columns import select_columns
from eigensieve.tables.encoding import Encoding, Floats, learn_encoding
from eigensieve.tables.reading import source_of
from eigensieve.training.sieve import Labelled

MOST_TRUSTED_ROWS = 10_000
_FEW_SCORED_ROWS = 10

Labels = TypeVar("Labels", NumberLabels, ClassLabels)


class SieveEstimator(BaseEstimator, Generic[Labels]):
    __metadata_request__fit: ClassVar[dict[str, str]] = {"progress": UNUSED}

    _label_type: type[Labels]
    _labels: Labels

    def __init__(
        self,
        *,
        width: int = 128,
        max_steps: int = 600,
        n_landmarks: int = 1000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.width = width
        self.max_steps = max_steps
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, X_trusted: Any = None, y_trusted: Any = None, *, progress: Progress | None = None
    ) -> Self:
        """Learn from the training rows, then let the trusted rows correct what was learned.

        Args:
            X: The training rows: a DataFrame or an array. Text and missing cells are fine.
            y: Their labels. Rows without one are left out, and counted in `report_.notices`.
            X_trusted: Rows from where the model will run, with the columns of `X`.
            y_trusted: Their labels.
            progress: Called as `progress(stage, done, total)` while the fit runs.
        """
        self._check_parameters()
        sets = self._examples(X, y, X_trusted, y_trusted)
        encoding, notices = learn_encoding([(each.where, each.table) for each in sets])
        labels = self._label_type.learn(sets)
        train, *trusted = (_encoded(each, encoding, labels) for each in sets)
        _check_sizes(train, trusted)

        architecture = Architecture(encoding.width, encoding.continuous, train.targets.shape[1], int(self.width))
        settings = Settings(architecture, int(self.max_steps), int(self.n_landmarks), _seed(self.random_state))
        fitted = fit_network(train, trusted[0] if trusted else None, labels.likelihood, settings, progress or silent)

        # Set last, so that a fit that fails leaves an earlier one whole.
        self._encoding, self._labels = encoding, labels
        self._architecture, self._model = architecture, fitted.model
        self._target = None if sets[0].labels.name is None else str(sets[0].labels.name)
        self._residuals = _residual_sizes(fitted, labels)
        self.n_features_in_, self._names = sets[0].table.shape[1], column_names(sets[0].table)
        self.report_ = self._report(fitted, sets, notices)
        return self

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The training columns' names, if they had any."""
        if self._names is None:
            raise AttributeError("The training columns had no names.")
        return np.array(self._names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _expected_targets(self, X: Any) -> Floats:
        check_is_fitted(self)
        table = self._aligned(as_table(X, "X"), self._names, self.n_features_in_, "X")
        outputs = self._model.outputs(torch.from_numpy(self._encoding.encode(table, source_of(table, "X"))))
        return self._labels.likelihood.predict(outputs).numpy()

    def _check_parameters(self) -> None:
        for name in ("width", "max_steps", "n_landmarks"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or value < 1:
                raise InputError(f"{name} is {value!r}. Make it a whole number of at least 1.")

    def _examples(self, X: Any, y: Any, X_trusted: Any, y_trusted: Any) -> list[Examples]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if (X_trusted is None) != (y_trusted is None):
            raise InputError("Only one of X_trusted and y_trusted was given. Pass both, or neither.")
        table = as_table(X, "X")
        names, count = column_names(table), table.shape[1]
        sets = [as_examples(self._aligned(table, names, count, "X"), y, "X")]
        if X_trusted is not None:
            trusted = self._aligned(as_table(X_trusted, "X_trusted"), names, count, "X_trusted")
            sets.append(as_examples(trusted, y_trusted, "X_trusted"))
        return sets

    def _aligned(self, table: pd.DataFrame, names: list[str] | None, count: int, where: str) -> pd.DataFrame:
        """The training columns: by name where both tables have names, else by position."""
        if names is not None and any(isinstance(name, str) for name in table.columns):
            return select_columns(table, names, source_of(table, where))
        if table.shape[1] != count:
            raise InputError(
                f"{where} has {table.shape[1]} features, but {type(self).__name__} is expecting {count} features "
                "as input. Give it the columns of the training rows, transformed in the same way."
            )
        return table

    def _report(self, fitted: Fitted, sets: list[Examples], notices: list[str]) -> Report:
        def losses(outputs: torch.Tensor) -> Floats:
            return squared_errors(self._labels.likelihood, outputs, fitted.targets).numpy() * self._labels.unit**2

        for each, kind in zip(sets, ("training", "trusted"), strict=False):
            if unlabelled := int((~each.labelled).sum()):
                notices.append(f"{unlabelled} of the {kind} rows had no label and were left out.")
        if len(fitted.targets) < _FEW_SCORED_ROWS:
            notices.append(f"The expected loss rests on only {len(fitted.targets)} rows: go by its interval.")
        return Report(
            expected_loss=self._labels.expected_loss(losses(fitted.left_out)),
            metric=self._labels.metric,
            scored_on="training" if fitted.before_update is None else "trusted",
            scored_rows=len(fitted.targets),
            training_rows=int(sets[0].labelled.sum()),
            trusted_rows=sum(int(each.labelled.sum()) for each in sets[1:]),
            loss_before_update=None if fitted.before_update is None else float(losses(fitted.before_update).mean()),
            notices=tuple(notices),
        )


def _encoded(examples: Examples, encoding: Encoding, labels: NumberLabels | ClassLabels) -> Labelled:
    x = encoding.encode(examples.table, examples.where)[examples.labelled]
    return Labelled(torch.from_numpy(x), torch.from_numpy(labels.encode(examples)))


def _residual_sizes(fitted: Fitted, labels: NumberLabels | ClassLabels) -> Floats:
    """Sorted and unsigned, so that they say nothing about any one row."""
    squares = squared_errors(labels.likelihood, fitted.left_out, fitted.targets).numpy()
    if len(squares) < _FEW_SCORED_ROWS:  # so few may all be lucky, so the training error counts as three more
        squares = squares + max(fitted.training_error - squares.mean(), 0) * 3 / (len(squares) + 3)
    return np.sort(np.sqrt(squares)) * labels.unit


def _check_sizes(train: Labelled, trusted: list[Labelled]) -> None:
    if len(train) < 2:
        raise InputError("There is only 1 sample with a label to train on. Give at least 2 labelled training rows.")
    if trusted and len(trusted[0]) > MOST_TRUSTED_ROWS:
        raise InputError(
            f"There are {len(trusted[0]):,} trusted rows, and the limit is {MOST_TRUSTED_ROWS:,}. Add the rest to "
            "the training rows, or train on the trusted rows alone."
        )


def _seed(random_state: object) -> int:
    """Unlike scikit-learn's own helper, this never draws from the global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None:
        return int(np.random.default_rng().integers(2**63))
    if isinstance(random_state, numbers.Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    raise InputError(f"random_state is {random_state!r}. Make it None, a RandomState or a whole number from 0.")
