"""The estimators for a numeric label and for classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from eigensieve.errors import InputError
from eigensieve.modes.gains import Filter
from eigensieve.reading.cells import Floats
from eigensieve.tabular.base import SieveEstimator, predictor_of
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.scales import TargetScale


class SieveRegressor(RegressorMixin, SieveEstimator[NumberLabels]):
    """Predicts a number, from many training rows and a few trusted rows from where the model will run.

    Args:
        width: Units per hidden layer of the network.
        max_steps: The most AdamW steps in the warm-up, which stops early when it can. By default 600, and more
            for over 10,000 rows.
        n_landmarks: How many training rows span the modes. The others count in the fit too.
        filter: One of `es.filters`, to give each mode its gain in place of the posterior. It is for comparison, and is
            usually less accurate.
        device: Where to fit and predict, such as "cuda".
        random_state: One value gives one result.
        target_scale: Whether errors add ("linear") or multiply ("log"). "auto" fits both where no label is negative,
            and lets the rows mix them. The prediction is always the mean, in the label's own units.

    Attributes:
        report_: The expected mean squared error, with its interval, and what explains it.
    """

    _label_type = NumberLabels

    def __init__(
        self,
        *,
        width: int = 128,
        max_steps: int | None = None,
        n_landmarks: int = 1000,
        filter: Filter | None = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
        target_scale: TargetScale = "auto",
    ) -> None:
        shared = {"width": width, "max_steps": max_steps, "n_landmarks": n_landmarks, "random_state": random_state}
        super().__init__(**shared, filter=filter, device=device)  # type: ignore[arg-type]
        self.target_scale = target_scale

    def predict(self, X: Any) -> Floats:
        """The expected label of each row."""
        labels = predictor_of(self).labels
        return labels.decode(labels.scales.mean(self._outputs(X, 1 if labels.scales.log is None else 2)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """A (rows, 2) array of bounds that should hold the share `coverage` of labels. Their width varies by row."""
        return with_bounds(self, X, coverage)[:, 1:]


def with_bounds(model: SieveRegressor, X: Any, coverage: float = 0.9) -> Floats:
    if not 0 < coverage < 1:
        raise InputError(f"coverage is {coverage!r}. Make it a share between 0 and 1, such as 0.9.")
    return predictor_of(model).with_bounds(X, model.device, coverage, type(model).__name__)


class SieveClassifier(ClassifierMixin, SieveEstimator[ClassLabels]):
    """Predicts a class, from many training rows and a few trusted rows from where the model will run.

    It takes the arguments of `SieveRegressor`, but for `target_scale`.

    Attributes:
        report_: The expected Brier score summed over classes, with its interval, and what explains it.
    """

    _label_type = ClassLabels

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted labels of the training and trusted rows together."""
        return self._predictor.labels.classes

    def predict_proba(self, X: Any) -> Floats:
        """A (rows, classes) array of probabilities, in the order of `classes_`."""
        return self._outputs(X).softmax(1).numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]


Estimator = SieveRegressor | SieveClassifier
