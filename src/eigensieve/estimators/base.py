"""What the regressor and the classifier share."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from eigensieve.encoding.inputs import as_new_table
from eigensieve.encoding.labels import Labels
from eigensieve.errors import InputError, check_counts, requiring_torch
from eigensieve.estimators.arguments import seed_from
from eigensieve.estimators.wrappers import check_wrappers
from eigensieve.parallel.group import together
from eigensieve.progress import Progress, silent
from eigensieve.reading.cells import Floats
from eigensieve.reading.frames import source_of
from eigensieve.report.drift import DriftMonitor
from eigensieve.report.report import Report
from eigensieve.serving.predictor import Predictor
from eigensieve.source.model import SourceModel

if TYPE_CHECKING:
    from eigensieve.modes.gains import Filter
    from eigensieve.shift.correction import Correction
    from eigensieve.source.learner import Learner


class SieveEstimator(BaseEstimator):
    __metadata_request__fit: ClassVar[dict[str, str]] = {"progress": UNUSED}

    _label_type: type[Labels]
    _predictor: Predictor
    _source: SourceModel | None = None  # format version 1 has none
    _correction: "Correction | None" = None  # it holds rows, so it is neither saved nor pickled
    _is_in_a_pipeline = False

    def __init__(
        self,
        *,
        width: int = 128,
        max_steps: int | None = None,
        n_landmarks: int = 1000,
        filter: "Filter | None" = None,
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.width = width
        self.max_steps = max_steps
        self.n_landmarks = n_landmarks
        self.filter = filter
        self.device = device
        self.random_state = random_state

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

        with together():
            is_in_a_pipeline = check_wrappers(X_trusted, y_trusted)
        trusted = fitting.trusted_dataset(X_trusted, y_trusted, trusted_groups, baseline)
        self._install(
            fitting.fit(self, fitting.training_dataset(self, X, y, sample_weight), trusted, progress or silent)
        )
        self._is_in_a_pipeline = is_in_a_pipeline
        return self

    def update(
        self, X_trusted: Any, y_trusted: Any, *, trusted_groups: Any = None, baseline: Any = None, replace: bool = False
    ) -> Self:
        """Correct what was learned from the training rows with these trusted rows.

        It needs no training rows, so it works on a loaded model. Pass all the trusted rows so far, since the model
        holds none. It refuses to drop earlier ones or their groups, unless `replace` is true. The other arguments are
        those of `fit`.
        """
        with requiring_torch("update"):
            from eigensieve.estimators import fitting

        source = source_model_of(self, "update")
        if (trusted := fitting.trusted_dataset(X_trusted, y_trusted, trusted_groups, baseline)) is None:
            raise InputError("update got no trusted rows. Pass some, with their labels.")
        self._install(fitting.update(self, source, trusted, None if replace else self._predictor))
        return self

    def _learner(self) -> "Learner":
        """What learns from the training rows."""
        from eigensieve.source.networks_and_trees import NetworksAndTrees

        return NetworksAndTrees(int(self.width), None if self.max_steps is None else int(self.max_steps))

    def _install(self, correction: "Correction") -> None:
        """Nothing is set before all is known, so that a call that fails leaves the model as it was."""
        self._correction, self._predictor, self._source = correction, correction.predictor, correction.source
        self.__dict__.pop("report_", None)

    def suggest(self, X_pool: Any, n: int, random_state: int | np.random.RandomState | None = 0) -> NDArray[np.intp]:
        """The positions in `X_pool` of `n` rows to label, in order. Label them all, and pass them to `update`.

        They are the pool in miniature, so they teach more than random rows and the report stays honest. Rows that
        are already trusted are passed over. It warns if they will hold few rows of a rare class.

        Args:
            X_pool: Unlabelled rows from where the model will run.
            n: How many labels you can afford now.
            random_state: One value gives one result.
        """
        with requiring_torch("suggest"):
            from eigensieve.estimators.suggestion import Lottery, suggest

        source = source_model_of(self, "suggest")
        check_counts(n=n)
        table, seed = as_new_table(X_pool, "X_pool"), seed_from(random_state)
        candidates = Lottery(int(n), seed).draw(len(table))
        chosen, notices = suggest(self._predictor, source, table.iloc[candidates], "X_pool", int(n), seed, self.device)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        return candidates[chosen]

    def check(self, X: Any) -> list[str]:
        """Notices on how these rows differ from the trusted ones, or without those, from the training ones.

        With none, nothing in the columns speaks against the report. A change in the labels alone cannot be seen here.
        """
        predictor, table = predictor_of(self), as_new_table(X, "X")
        if predictor.reference is None:
            raise _too_old("check")
        monitor = DriftMonitor(predictor.encoder, predictor.reference)
        monitor.count(predictor.schema.read(table, "X", type(self).__name__), source_of(table, "X"))
        return monitor.shift_notices()

    @cached_property
    def report_(self) -> Report:
        """The expected loss, with its interval, and what explains it. It is worked out when it is first needed."""
        if self._correction is None:
            raise AttributeError("report_ is there after a fit.")
        from eigensieve.report.assembly import build_report

        return build_report(self._correction)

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

    def _expected(self, X: Any) -> Floats:
        predictor = predictor_of(self)
        return predictor.labels.decode(predictor.expected(predictor.matrix(X, type(self).__name__).values))


# These are functions, not methods, so that the package can use them without their becoming public.
def predictor_of(model: SieveEstimator) -> Predictor:
    if not hasattr(model, "_predictor"):  # scikit-learn's check takes as long as predicting a row
        check_is_fitted(model)
    return model._predictor


def source_model_of(model: SieveEstimator, call: str) -> SourceModel:
    check_is_fitted(model)
    if model._source is None:
        raise _too_old(call)
    return model._source


def _too_old(call: str) -> InputError:
    return InputError(
        f"This model was saved by eigensieve 1.0, in format version 1, which lacks what {call} needs. Fit again "
        "from the training rows, and save that model."
    )
