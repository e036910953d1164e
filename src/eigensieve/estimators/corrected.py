"""The estimators that correct a model which the user already has."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError

from eigensieve.encoding.encoder import Matrix
from eigensieve.encoding.inputs import as_array, as_new_table, as_table, column_names
from eigensieve.encoding.schema import check_width
from eigensieve.encoding.site_and_time import SiteAndTime
from eigensieve.errors import InputError, requiring_torch
from eigensieve.estimators.arguments import check_threshold, seed_from
from eigensieve.estimators.base import Classifier, Regressor, TableEstimator, predictor_of
from eigensieve.parallel.group import alone
from eigensieve.serving.predictor import Predictor
from eigensieve.source.model import SourceModel

if TYPE_CHECKING:
    from eigensieve.source.base import Base

_ADDED = "base prediction"


class CorrectedEstimator(TableEstimator):
    base: Any
    site: str | None
    time: str | None

    def fit(self, X: Any, y: Any, X_pool: Any = None, *, trusted_groups: Any = None) -> Self:
        """Correct the base with these trusted rows. It must not have been trained on them.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows from where the model will run. They hold the base's columns, or are what the base takes.
        y : array-like of shape (n_rows,)
            Their labels.
        X_pool : DataFrame or array-like, default=None
            Unlabelled rows from there. They show the columns' scales and which of them the base leans on.
        trusted_groups : array-like, default=None
            Each row's group, such as its patient. The expected loss is then for new groups.

        Returns
        -------
        self
            The fitted estimator.
        """
        with requiring_torch("fit"):
            from eigensieve.estimators import fitting
            from eigensieve.source.base import base_source

        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_threshold(getattr(self, "threshold", None))
        with alone():
            trusted = fitting.trusted_dataset(X, y, trusted_groups, None, self._with_base)
            assert trusted is not None
            pool = None if X_pool is None else as_table(self._with_base(X_pool, "X_pool"), "X_pool")
            base, seed = self._located(trusted.table), seed_from(self.random_state)
            source = base_source(base, self._label_type, pool, trusted, seed, SiteAndTime(self.site, self.time))
            self._install(fitting.update(self._settings, source, trusted, None))
        return self

    def _guides(self, pool: pd.DataFrame) -> tuple[Predictor, SourceModel]:
        if self.__sklearn_is_fitted__():
            return super()._guides(pool)
        from eigensieve.shift.correction import as_given
        from eigensieve.source.base import base_source

        source = base_source(self._located(pool), self._label_type, pool, None, 0, SiteAndTime(self.site, self.time))
        return as_given(source), source

    def _located(self, table: pd.DataFrame) -> "Base":
        from eigensieve.source.base import Base

        if not is_column(self.base):
            return Base(list(table.columns[-len(self._added_columns) :]), self._base_classes)
        if not isinstance(self.base, Mapping):
            return Base([self.base])
        if not isinstance(self, Classifier) or not self.base:
            raise InputError(f"The base is {self.base!r}. Give a fitted estimator, or the name of one column.")
        return Base(list(self.base.values()), list(self.base))

    def _with_base(self, X: Any, where: str) -> Any:
        if is_column(self.base):
            return X
        table, method = as_new_table(X, where), "predict_proba" if isinstance(self, Classifier) else "predict"
        if not hasattr(self.base, method):
            raise InputError(
                f"The base is a {type(self.base).__name__}, which has no {method}. Give a fitted estimator that has, "
                "or the name of a column with its predictions."
            )
        try:
            predicted = as_array(getattr(self.base, method)(X))
        except NotFittedError as error:
            raise InputError(f"The base, a {type(self.base).__name__}, is not fitted. Fit it first.") from error
        if predicted.size != len(table) * len(names := self._added_columns):
            raise InputError(
                f"The base's {method} gave the shape {predicted.shape} for the {len(table):,} rows of {where}. "
                f"It must give {len(names)} for each row."
            )
        predicted = predicted.reshape(len(table), -1).T
        if column_names(table) is None:  # so that the columns are still matched by position
            names = range(table.shape[1], table.shape[1] + len(names))
        for name, column in zip(names, predicted, strict=True):
            table.insert(table.shape[1], name, column, allow_duplicates=True)
        return table

    def _matrix(self, X: Any) -> Matrix:
        """A wrong number of columns is named without the base's own."""
        if not is_column(self.base) and predictor_of(self).schema.names is None:
            check_width(as_new_table(X, "X"), self.n_features_in_, "X", type(self).__name__)
        return super()._matrix(X)

    @property
    def n_features_in_(self) -> int:
        """How many columns the trusted rows had."""
        return super().n_features_in_ - (0 if is_column(self.base) else len(self._added_columns))

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        return super().feature_names_in_[: self.n_features_in_]

    @property
    def _base_classes(self) -> list[Any]:
        if not isinstance(self, Classifier):
            return []
        if (classes := getattr(self.base, "classes_", None)) is None:
            raise InputError(f"The base, a {type(self.base).__name__}, has no classes_. Give a fitted classifier.")
        return list(classes)

    @property
    def _added_columns(self) -> Any:
        return [f"{_ADDED} of {each}" for each in self._base_classes] or [_ADDED]

    def __sklearn_clone__(self) -> Self:
        """The base stays fitted."""
        given = self.get_params(deep=False)
        twin = type(self)(**{name: each if name == "base" else copy.deepcopy(each) for name, each in given.items()})
        if hasattr(self, "_metadata_request"):
            twin._metadata_request = copy.deepcopy(self._metadata_request)
        return twin


def is_column(base: object) -> bool:
    return isinstance(base, str | int | np.integer | Mapping)


class CorrectedRegressor(CorrectedEstimator, Regressor):
    """Correct a model that you already have, from a few trusted rows. It needs none of that model's training rows.

    Parameters
    ----------
    base : estimator or str
        A fitted estimator, or the name of the column that holds its predictions. It is never changed.
    random_state : int or RandomState, default=0
        One value gives one result.
    site : str, default=None
        The column that names each row's site, such as its hospital or shop. The model learns how sites differ.
    time : str or None, default="auto"
        The column that says when each row is from. "auto" takes a column of dates, and None takes none.

    Attributes
    ----------
    report_ : Report
        How well the corrected model will do, beside the base.
    left_out_predictions_ : ndarray
        What is predicted for each trusted row without its own label.
    n_features_in_ : int
        The number of columns in `fit`.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if they had any.
    """

    def __init__(
        self,
        base: Any,
        *,
        random_state: int | np.random.RandomState | None = 0,
        site: str | None = None,
        time: str | None = "auto",
    ) -> None:
        self.base = base
        self.random_state = random_state
        self.site = site
        self.time = time


class CorrectedClassifier(CorrectedEstimator, Classifier):
    """Correct a classifier that you already have, from a few trusted rows. It needs none of its training rows.

    Parameters
    ----------
    base : estimator, str or dict
        A fitted estimator with `predict_proba`, or a dict from each class to the column that holds its probability. For
        two classes, one such column is enough. It is never changed.
    random_state : int or RandomState, default=0
        One value gives one result.
    threshold : float, default=None
        With two classes, `predict` names the positive one wherever its probability is at least this.
        `report_.positive_class` says which class that is, and `report_.thresholds` helps to choose.
    site : str, default=None
        The column that names each row's site, such as its hospital or shop. The model learns how sites differ.
    time : str or None, default="auto"
        The column that says when each row is from. "auto" takes a column of dates, and None takes none.

    Attributes
    ----------
    report_ : Report
        How well the corrected model will do, beside the base.
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    left_out_predictions_ : ndarray
        What is predicted for each trusted row without its own label.
    n_features_in_ : int
        The number of columns in `fit`.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if they had any.
    """

    def __init__(
        self,
        base: Any,
        *,
        random_state: int | np.random.RandomState | None = 0,
        threshold: float | None = None,
        site: str | None = None,
        time: str | None = "auto",
    ) -> None:
        self.base = base
        self.random_state = random_state
        self.site = site
        self.time = time
        self.threshold = threshold
