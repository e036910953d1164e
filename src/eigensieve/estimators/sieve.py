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

        Args:
            X: The training rows: a DataFrame or an array. Text, dates and missing cells are fine.
            y: Their labels. Rows without one are left out, and counted in `report_.notices`.
            X_trusted: Rows from where the model will run, with the columns of `X`.
            y_trusted: Their labels.
            sample_weight: How much each training row counts, relative to the others. 0 leaves a row out.
            trusted_groups: Each trusted row's group, such as its patient. The expected loss is then for new groups.
            baseline: What the model in use today predicts for each trusted row, for the report to compare with:
                numbers, classes or probabilities.
            progress: Called as `progress(stage, done, total)` while the fit runs.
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
    """Predicts a number, from many training rows and a few trusted rows from where the model will run.

    Args:
        width: Units per hidden layer of the network.
        max_steps: The most AdamW steps in training, which stops early when it can. By default 600, and more
            for over 10,000 rows. Below 200, it limits the boosted trees too.
        n_landmarks: How many training rows span the modes. The others count in the fit too.
        filter: One of `es.filters`, to give each mode its gain in place of the posterior. It is for comparison, and is
            usually less accurate.
        device: Where to fit, such as "cuda". Predictions are made on the CPU.
        random_state: One value gives one result.
        target_scale: Whether errors add ("linear") or multiply ("log"). "auto" fits both where no label is negative,
            and lets the rows mix them. The prediction is always the mean, in the label's own units.
        site: The column that names each row's site, such as its hospital or shop. The model learns how sites differ.
        time: The column that says when each row is from. "auto" takes a column of dates, and None takes none.

    Attributes:
        report_: The expected mean squared error, with its interval, and what explains it.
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
    """Predicts a class, from many training rows and a few trusted rows from where the model will run.

    It takes the arguments of `SieveRegressor`, with `threshold` in place of `target_scale`.

    Args:
        threshold: Of two classes, `predict` names the positive one wherever its probability is at least this.
            `report_.positive_class` says which that is, and `report_.thresholds` helps to choose.

    Attributes:
        report_: The expected Brier score summed over classes, with its interval, and what explains it.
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
