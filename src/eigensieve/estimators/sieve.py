"""The estimators that train a model of their own, for a numeric label and for classes."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import UNUSED

from eigensieve.encoding.scales import TargetScale
from eigensieve.errors import requiring_torch
from eigensieve.estimators.arguments import Settings, check_threshold
from eigensieve.estimators.base import Classifier, Regressor, TableEstimator
from eigensieve.estimators.wrappers import check_wrappers
from eigensieve.parallel.group import together
from eigensieve.progress import Progress, silent
from eigensieve.reading.cells import Floats

if TYPE_CHECKING:
    from eigensieve.modes.gains import Filter
    from eigensieve.source.label_errors import TrainingLabels
    from eigensieve.source.learner import Learner


class SieveEstimator(TableEstimator):
    __metadata_request__fit: ClassVar[dict[str, str]] = {"progress": UNUSED}

    _is_in_a_pipeline = False
    _training_labels: "TrainingLabels | None" = None

    def __init__(
        self,
        *,
        width: int = 128,
        max_steps: int | None = None,
        n_landmarks: int = 1000,
        filter: "Filter | None" = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
        site: str | None = None,
        time: str | None = "auto",
    ) -> None:
        self.width = width
        self.max_steps = max_steps
        self.n_landmarks = n_landmarks
        self.filter = filter
        self.device = device
        self.random_state = random_state
        self.site = site
        self.time = time

    def fit(
        self,
        X: Any,
        y: Any,
        X_trusted: Any = None,
        y_trusted: Any = None,
        *,
        sample_weight: Any = None,
        trusted_groups: Any = None,
        baseline: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from the training rows, and then `update` with any trusted rows.

        Under an initialised `torch.distributed` process group, every process calls this with its share of the rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows: a DataFrame or an array. Text, dates and missing cells are fine.
        y : array-like of shape (n_rows,)
            Their labels. Rows without one are left out, and counted in `report_.notices`.
        X_trusted : DataFrame or array-like, default=None
            Rows from where the model will run, with the columns of `X`.
        y_trusted : array-like, default=None
            Their labels.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each training row counts, relative to the others. 0 leaves a row out.
        trusted_groups : array-like, default=None
            Each trusted row's group, such as its patient. The expected loss is then for new groups.
        baseline : array-like, default=None
            What the model in use today predicts for each trusted row, for the report to compare with: numbers, classes
            or probabilities.
        progress : callable, default=None
            Called as `progress(stage, done, total)` while the fit runs.

        Returns
        -------
        self
            The fitted estimator.
        """
        with requiring_torch("fit"):
            from eigensieve.estimators import fitting

        check_threshold(getattr(self, "threshold", None))
        with together():
            is_in_a_pipeline = check_wrappers(X_trusted, y_trusted)
        trusted = fitting.trusted_dataset(X_trusted, y_trusted, trusted_groups, baseline)
        training = fitting.training_dataset(self, X, y, sample_weight)
        correction, training_labels = fitting.fit(self, self._settings, training, trusted, progress or silent)
        self._install(correction)
        self._is_in_a_pipeline, self._training_labels = is_in_a_pipeline, training_labels
        return self

    @property
    def label_errors_(self) -> Floats:
        """For each training row, the probability that its label is wrong. NaN for a row without a label or weight.

        Each is judged by a model that lacks it, so the first use takes about three fits' time. It is not saved.
        """
        return label_errors_of(self)["probability"].to_numpy()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_training_labels"}

    def _learner(self) -> "Learner":
        """What learns from the training rows."""
        from eigensieve.source.networks_and_trees import NetworksAndTrees

        return NetworksAndTrees(int(self.width), None if self.max_steps is None else int(self.max_steps))

    @property
    def _settings(self) -> Settings:
        name = type(self).__name__
        return Settings(name, self.random_state, self.filter, self.device, self.width, self._is_in_a_pipeline)


def label_errors_of(model: SieveEstimator) -> pd.DataFrame:
    if model._training_labels is None or (correction := model._correction) is None:
        raise AttributeError("label_errors_ is there after a fit, and is not saved with the model. Fit again.")
    flips = None if correction.flips is None else correction.flips.expected
    return model._training_labels.errors(correction.source.summary.wrong_share, flips)


class SieveRegressor(SieveEstimator, Regressor):
    """Predict a number, from many training rows and a few trusted rows from where the model will run.

    Parameters
    ----------
    width : int, default=128
        Units in each hidden layer of the networks.
    max_steps : int, default=None
        The most training steps. By default 600, and more for over 10,000 rows. Raise it for tables with little noise.
        Below 200, it limits the boosted trees too.
    n_landmarks : int, default=1000
        How many training rows are used to describe the patterns that the model learned. More is slower and slightly
        more exact. Every row counts in the fit regardless.
    filter : Filter, default=None
        One of `es.filters`, to correct the model by the natural gradient paper's rule. It is for comparison, and is
        usually less accurate.
    device : str, default="cpu"
        Where to fit, such as "cuda". Predictions are made on the CPU.
    random_state : int or RandomState, default=None
        One value gives one result, on one machine with one number of threads.
    target_scale : {"auto", "linear", "log"}, default="auto"
        Whether errors add ("linear") or multiply ("log"). "auto" fits both where no label is negative, and mixes them.
        The prediction is always the mean, in the label's own units.
    site : str, default=None
        The column that names each row's site, such as its hospital or shop. The model learns how sites differ.
    time : str or None, default="auto"
        The column that says when each row is from. "auto" takes a column of dates, and None takes none.

    Attributes
    ----------
    report_ : Report
        How well the model will do, and why.
    label_errors_ : ndarray of shape (n_rows,)
        The probability that each training label is wrong.
    left_out_predictions_ : ndarray
        What is predicted for each trusted row without its own label.
    n_features_in_ : int
        The number of columns in `fit`.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if they had any.
    """

    def __init__(
        self,
        *,
        width: int = 128,
        max_steps: int | None = None,
        n_landmarks: int = 1000,
        filter: "Filter | None" = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
        target_scale: TargetScale = "auto",
        site: str | None = None,
        time: str | None = "auto",
    ) -> None:
        shared = {"width": width, "max_steps": max_steps, "n_landmarks": n_landmarks, "random_state": random_state}
        super().__init__(**shared, filter=filter, device=device, site=site, time=time)  # type: ignore[arg-type]
        self.target_scale = target_scale


class SieveClassifier(SieveEstimator, Classifier):
    """Predict a class, from many training rows and a few trusted rows from where the model will run.

    Parameters
    ----------
    width : int, default=128
        Units in each hidden layer of the networks.
    max_steps : int, default=None
        The most training steps. By default 600, and more for over 10,000 rows. Raise it for tables with little noise.
        Below 200, it limits the boosted trees too.
    n_landmarks : int, default=1000
        How many training rows are used to describe the patterns that the model learned. More is slower and slightly
        more exact. Every row counts in the fit regardless.
    filter : Filter, default=None
        One of `es.filters`, to correct the model by the natural gradient paper's rule. It is for comparison, and is
        usually less accurate.
    device : str, default="cpu"
        Where to fit, such as "cuda". Predictions are made on the CPU.
    random_state : int or RandomState, default=None
        One value gives one result, on one machine with one number of threads.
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
        How well the model will do, and why.
    label_errors_ : ndarray of shape (n_rows,)
        The probability that each training label is wrong.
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
        *,
        width: int = 128,
        max_steps: int | None = None,
        n_landmarks: int = 1000,
        filter: "Filter | None" = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
        threshold: float | None = None,
        site: str | None = None,
        time: str | None = "auto",
    ) -> None:
        shared = {"width": width, "max_steps": max_steps, "n_landmarks": n_landmarks, "random_state": random_state}
        super().__init__(**shared, filter=filter, device=device, site=site, time=time)  # type: ignore[arg-type]
        self.threshold = threshold
