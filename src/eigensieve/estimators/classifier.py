"""The estimator for class labels."""

from typing import Any

from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from eigensieve.estimators.base import SieveEstimator
from eigensieve.estimators.labels import ClassLabels
from eigensieve.tables.cells import Floats


class SieveClassifier(ClassifierMixin, SieveEstimator[ClassLabels]):
    """Predicts a class, from many training rows and a few trusted rows from where the model will run.

    It takes the arguments of `SieveRegressor`.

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
        return self._expected_targets(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]
