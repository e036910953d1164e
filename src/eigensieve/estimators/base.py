"""What every model of a table does once it is fitted, whatever its source model."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from eigensieve.encoding.encoder import Matrix
from eigensieve.encoding.inputs import as_new_table
from eigensieve.encoding.labels import ClassLabels, Labels, NumberLabels
from eigensieve.errors import InputError, check_counts, requiring_torch
from eigensieve.estimators.arguments import Settings, check_threshold, seed_from
from eigensieve.reading.cells import Floats
from eigensieve.reading.frames import source_of
from eigensieve.report.drift import DriftMonitor
from eigensieve.report.report import Report
from eigensieve.serving.predictor import Predictor
from eigensieve.source.model import SourceModel
from eigensieve.stats.intervals import Estimate

if TYPE_CHECKING:
    from eigensieve.shift.correction import Correction


class TableEstimator(BaseEstimator):
    random_state: Any
    _label_type: type[Labels]
    _predictor: Predictor
    _source: SourceModel | None = None  # format version 1 has none
    _correction: "Correction | None" = None  # it holds rows, so it is neither saved nor pickled

    def update(
        self, X_trusted: Any, y_trusted: Any, *, trusted_groups: Any = None, baseline: Any = None, replace: bool = False
    ) -> Self:
        """Correct what was learned from the training rows with these trusted rows.

        It needs no training rows, so it works on a loaded model. The model holds no rows, so pass all the trusted rows
        so far.

        Parameters
        ----------
        X_trusted : DataFrame or array-like
            Rows from where the model will run.
        y_trusted : array-like
            Their labels.
        trusted_groups : array-like, default=None
            Each trusted row's group, such as its patient. The expected loss is then for new groups.
        baseline : array-like, default=None
            What the model in use today predicts for each trusted row, for the report to compare with.
        replace : bool, default=False
            Drop the earlier trusted rows that are not among these. Without it, their absence is an error.

        Returns
        -------
        self
            The fitted estimator.
        """
        with requiring_torch("update"):
            from eigensieve.estimators import fitting

        source = source_model_of(self, "update")
        trusted = fitting.trusted_dataset(X_trusted, y_trusted, trusted_groups, baseline, self._with_base)
        if trusted is None:
            raise InputError("update got no trusted rows. Pass some, with their labels.")
        self._install(fitting.update(self._settings, source, trusted, None if replace else self._predictor))
        return self

    @property
    def _settings(self) -> Settings:
        return Settings(type(self).__name__, self.random_state)

    def _with_base(self, X: Any, where: str) -> Any:
        """The rows with any columns that the model adds to them."""
        return X

    def _install(self, correction: "Correction") -> None:
        """Nothing is set before all is known, so that a call that fails leaves the model as it was."""
        check_threshold(getattr(self, "threshold", None), correction.predictor.labels)
        self._correction, self._predictor, self._source = correction, correction.predictor, correction.source
        self.__dict__.pop("report_", None)

    def suggest(self, X_pool: Any, n: int, random_state: int | np.random.RandomState | None = 0) -> NDArray[np.intp]:
        """Choose the rows to label. Label them all, and pass them to `update`.

        They are the pool in miniature, so they teach more than random rows and the report stays honest. Rows that are
        already trusted are passed over. It warns if they will hold few rows of a rare class.

        Parameters
        ----------
        X_pool : DataFrame or array-like
            Unlabelled rows from where the model will run.
        n : int
            How many labels you can afford now.
        random_state : int or RandomState, default=0
            One value gives one result.

        Returns
        -------
        ndarray of shape (n,)
            Positions in `X_pool`, for use with `iloc`.
        """
        with requiring_torch("suggest"):
            from eigensieve.estimators.suggestion import Lottery, suggest

        check_counts(n=n)
        table, seed = as_new_table(self._with_base(X_pool, "X_pool"), "X_pool"), seed_from(random_state)
        table = table.iloc[candidates := Lottery(int(n), seed).draw(len(table))]
        chosen, notices = suggest(*self._guides(table), table, "X_pool", int(n), seed, self._settings.device)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        return candidates[chosen]

    def _guides(self, pool: pd.DataFrame) -> tuple[Predictor, SourceModel]:
        """What `suggest` goes by."""
        return predictor_of(self), source_model_of(self, "suggest")

    def check(self, X: Any) -> list[str]:
        """Say how these rows differ from the trusted ones or, without those, from the training ones.

        It sees only the columns, so it cannot notice a change in the labels alone.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        list of str
            A notice for each column that differs. An empty list is good news.
        """
        predictor, table = predictor_of(self), as_new_table(self._with_base(X, "X"), "X")
        if predictor.reference is None:
            raise _too_old("check")
        monitor = DriftMonitor(predictor.encoder, predictor.reference)
        monitor.count(predictor.schema.read(table, "X", type(self).__name__), source_of(table, "X"))
        return monitor.shift_notices()

    def estimate_loss(self, X: Any) -> Estimate:
        """Estimate the loss on these unlabelled rows, given their dates and sites.

        It starts from `report_.expected_loss`. It adds what it costs to lie ahead of the last labels, to be at a site
        with few labels or none, or to have a new category. It cannot foresee any other shift; `check` looks for those.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        Estimate
            The mean squared error, or for classes the Brier score, with its 90% interval.
        """
        values = self._matrix(X).values
        return self._predictor.expected_loss(self.report_.expected_loss, self._predictor.outlook.exposure(values))

    @cached_property
    def report_(self) -> Report:
        """The expected loss, with its interval, and what explains it. It is worked out when it is first needed."""
        if self._correction is None:
            raise AttributeError("report_ is there after a fit.")
        from eigensieve.report.assembly import build_report

        return build_report(self._correction, getattr(self, "threshold", None))

    @property
    def left_out_predictions_(self) -> Floats:
        """For each trusted row, the number or the probabilities predicted without its label. NaN if it had none."""
        if self._correction is None or self._correction.trusted is None:
            raise AttributeError(
                "left_out_predictions_ is there after a fit or an update with trusted rows, and is not saved with the "
                "model. Call update with them."
            )
        places, predicted = self._correction.trusted.places, self._predictor.labels.decode(self._correction.expected)
        every = np.where(places[:, None] < 0, np.nan, predicted[places])
        return every if self._predictor.has_classes else every[:, 0]

    @property
    def n_features_in_(self) -> int:
        """How many columns the training rows had."""
        return self._predictor.schema.count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The training columns' names, if they had any."""
        if self._predictor.schema.names is None:
            raise AttributeError("The training columns had no names.")
        return np.array(self._predictor.schema.names, dtype=object)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "_correction"}
        return state if self._correction is None else state | {"report_": self.report_}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _matrix(self, X: Any) -> Matrix:
        return predictor_of(self).matrix(self._with_base(X, "X"), type(self).__name__)

    def _expected(self, X: Any) -> Floats:
        values = self._matrix(X).values
        return self._predictor.labels.decode(self._predictor.expected(values))

    def _mean_label(self, X: Any) -> list[Estimate]:
        values, predictor = self._matrix(X).values, self._predictor
        levels = predictor.labels.decode(predictor.expected(values)).mean(0)
        return predictor.mean_label(levels, predictor.outlook.exposure(values))


class Regressor(RegressorMixin, TableEstimator):
    _label_type = NumberLabels

    def predict(self, X: Any) -> Floats:
        """Predict the mean label of each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions.
        """
        return self._expected(X)[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Give each row a range that should hold its label. The width varies by row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.
        coverage : float, default=0.9
            The share of labels that the ranges should hold.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper bounds.
        """
        if not 0 < coverage < 1:
            raise InputError(f"coverage is {coverage!r}. Make it a share between 0 and 1, such as 0.9.")
        return predictor_of(self).with_bounds(self._matrix(X), coverage)[:, 1:]

    def estimate_mean(self, X: Any) -> Estimate:
        """Estimate the mean label of these unlabelled rows. They should be from where the trusted rows were.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        Estimate
            The mean, with its 90% interval.
        """
        return self._mean_label(X)[0]


class Classifier(ClassifierMixin, TableEstimator):
    threshold: float | None
    _label_type = ClassLabels

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted labels."""
        return self._labels.classes

    def predict_proba(self, X: Any) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._expected(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Name the most probable class or, with a `threshold`, the positive class wherever it reaches that.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes.
        """
        probabilities = self.predict_proba(X)
        check_threshold(self.threshold, self._labels)
        return self.classes_[self._labels.answers(probabilities, self.threshold)]

    def estimate_mean(self, X: Any) -> dict[Any, Estimate]:
        """Estimate each class's share of these unlabelled rows. They should be from where the trusted rows were.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        dict
            For each class, an `Estimate` of its share.
        """
        shares = self._mean_label(X)
        return dict(zip(self.classes_.tolist(), shares, strict=True))

    @property
    def _labels(self) -> ClassLabels:
        assert isinstance(self._predictor.labels, ClassLabels)
        return self._predictor.labels


# These are functions, not methods, so that the package can use them without their becoming public.
def predictor_of(model: TableEstimator) -> Predictor:
    if not hasattr(model, "_predictor"):  # scikit-learn's check takes as long as predicting a row
        check_is_fitted(model)
    return model._predictor


def source_model_of(model: TableEstimator, call: str) -> SourceModel:
    check_is_fitted(model)
    if model._source is None:
        raise _too_old(call)
    return model._source


def _too_old(call: str) -> InputError:
    return InputError(
        f"This model was saved by eigensieve 1.0, in format version 1, which lacks what {call} needs. Fit again "
        "from the training rows, and save that model."
    )
