"""The estimators for a numeric label and for classes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from eigensieve.encoding.labels import ClassLabels, NumberLabels
from eigensieve.encoding.scales import TargetScale
from eigensieve.errors import InputError
from eigensieve.estimators.base import SieveEstimator, predictor_of
from eigensieve.reading.cells import Floats

if TYPE_CHECKING:
    from eigensieve.modes.gains import Filter


class SieveRegressor(RegressorMixin, SieveEstimator):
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
        filter: "Filter | None" = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
        target_scale: TargetScale = "auto",
    ) -> None:
        shared = {"width": width, "max_steps": max_steps, "n_landmarks": n_landmarks, "random_state": random_state}
        super().__init__(**shared, filter=filter, device=device)  # type: ignore[arg-type]
        self.target_scale = target_scale

    def predict(self, X: Any) -> Floats:
        """The expected label of each row."""
        return self._expected(X)[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """A (rows, 2) array of bounds that should hold the share `coverage` of labels. Their width varies by row."""
        if not 0 < coverage < 1:
            raise InputError(f"coverage is {coverage!r}. Make it a share between 0 and 1, such as 0.9.")
        predictor = predictor_of(self)
        return predictor.with_bounds(predictor.matrix(X, type(self).__name__), coverage)[:, 1:]


class SieveClassifier(ClassifierMixin, SieveEstimator):
    """Predicts a class, from many training rows and a few trusted rows from where the model will run.

    It takes the arguments of `SieveRegressor`, but for `target_scale`.

    Attributes:
        report_: The expected Brier score summed over classes, with its interval, and what explains it.
    """

    _label_type = ClassLabels

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted labels of the training and trusted rows together."""
        labels = self._predictor.labels
        assert isinstance(labels, ClassLabels)
        return labels.classes

    def predict_proba(self, X: Any) -> Floats:
        """A (rows, classes) array of probabilities, in the order of `classes_`."""
        return self._expected(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]


Estimator = SieveRegressor | SieveClassifier
