"""What the regressor and the classifier share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, get_args

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from eigensieve.errors import InputError, check_counts, is_seed, unless_none
from eigensieve.modes.gains import Filter, check_filter
from eigensieve.parallel.group import processes, together
from eigensieve.parallel.shares import agreed
from eigensieve.posterior.posterior import Posterior
from eigensieve.progress import Progress, silent
from eigensieve.reading.frames import source_of
from eigensieve.report.report import Report
from eigensieve.tabular.fitting import fit_network
from eigensieve.tabular.inputs import (
    Examples,
    as_examples,
    as_new_table,
    as_table,
    used_columns,
    with_groups,
    with_weights,
)
from eigensieve.tabular.labels import NumberLabels
from eigensieve.tabular.predictor import Labels, Predictor
from eigensieve.tabular.preparation import prepare
from eigensieve.tabular.reporting import build_report
from eigensieve.tabular.scales import TargetScale
from eigensieve.tabular.training import Recipe


class SieveEstimator(BaseEstimator, Generic[Labels]):
    __metadata_request__fit: ClassVar[dict[str, str]] = {"progress": UNUSED}

    _label_type: type[Labels]
    _predictor: Predictor[Labels]
    _posteriors: Sequence[Posterior] = ()  # by scale; they hold the trusted rows, so are neither saved nor pickled
    report_: Report

    def __init__(
        self,
        *,
        width: int = 128,
        max_steps: int | None = None,
        n_landmarks: int = 1000,
        filter: Filter | None = None,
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
        progress: Progress | None = None,
    ) -> Self:
        """Learn from the training rows, then let the trusted rows correct what was learned.

        Under an initialised `torch.distributed` process group, every process calls this with its share of the rows.

        Args:
            X: The training rows: a DataFrame or an array. Text, dates and missing cells are fine.
            y: Their labels. Rows without one are left out, and counted in `report_.notices`.
            X_trusted: Rows from where the model will run, with the columns of `X`.
            y_trusted: Their labels.
            sample_weight: How much each training row counts, relative to the others. 0 leaves a row out.
            trusted_groups: Each trusted row's group, such as its patient. The expected loss is then for new groups.
            progress: Called as `progress(stage, done, total)` while the fit runs.
        """
        check_filter(self.filter)
        scale: TargetScale = getattr(self, "target_scale", "linear")
        if scale not in get_args(TargetScale):
            raise InputError(f"target_scale is {scale!r}. Use one of {', '.join(map(repr, get_args(TargetScale)))}.")
        check_counts(width=self.width, n_landmarks=self.n_landmarks, **unless_none(max_steps=self.max_steps))
        device, name = usable_device(self.device), type(self).__name__
        with together():
            if y is None:
                raise InputError(f"{name} requires y to be passed, but the target y is None.")
            train = None if _is_empty_share(X) else with_weights(as_examples(as_table(X, "X"), y, "X"), sample_weight)
            trusted = _trusted(X_trusted, y_trusted, trusted_groups)
        data = prepare(train, trusted, self._label_type, name, scale)

        steps, seed = None if self.max_steps is None else int(self.max_steps), agreed(_seed(self.random_state))
        recipe = Recipe(data.architecture(int(self.width)), steps, int(self.n_landmarks), seed, self.filter, device)
        labels: Any = data.labels
        scales = labels.scales if isinstance(labels, NumberLabels) else None
        fitted = fit_network(data.train, data.trusted, labels.objective, scales, recipe, progress or silent)

        labels = labels if scales is None else replace(labels, scales=fitted.updated.scales)
        predictor = Predictor(data.schema, data.encoding, labels, fitted.model, fitted.updated.spread)
        install(self, predictor, build_report(data, fitted))  # last, so that a fit that fails leaves an earlier one
        self._posteriors = fitted.updated.posteriors
        return self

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
        return {name: value for name, value in super().__getstate__().items() if name != "_posteriors"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _outputs(self, X: Any, count: int | None = None) -> Tensor:
        predictor, table = predictor_of(self), as_new_table(X, "X")
        columns = used_columns(table, predictor.schema, "X", type(self).__name__)
        return predictor.outputs(columns, source_of(table, "X"), usable_device(self.device), count)


# These two are functions, not methods, so that the package can use them without their becoming public.
def predictor_of(model: SieveEstimator[Any]) -> Predictor[Any]:
    check_is_fitted(model)
    return model._predictor


def install(model: SieveEstimator[Any], predictor: Predictor[Any], report: Report) -> None:
    model._predictor, model.report_ = predictor, report


def _is_empty_share(X: Any) -> bool:
    return processes() > 1 and X is not None and len(X) == 0


def _trusted(X_trusted: Any, y_trusted: Any, trusted_groups: Any) -> Examples | None:
    if (X_trusted is None) != (y_trusted is None):
        raise InputError("Only one of X_trusted and y_trusted was given. Pass both, or neither.")
    if _is_empty_share(X_trusted):
        return None
    if X_trusted is not None:
        return with_groups(as_examples(as_new_table(X_trusted, "X_trusted"), y_trusted, "X_trusted"), trusted_groups)
    if trusted_groups is not None:
        raise InputError("trusted_groups was given without trusted rows. Pass X_trusted and y_trusted too.")
    return None


def _seed(random_state: int | np.random.RandomState | None) -> int:
    """Unlike scikit-learn's own helper, this never draws from the global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None:
        return int(np.random.default_rng().integers(2**63))
    if is_seed(random_state):
        return int(random_state)
    raise InputError(f"random_state is {random_state!r}. Make it None, a RandomState or a whole number from 0.")


def usable_device(name: str | torch.device) -> torch.device:
    try:
        torch.zeros(1, dtype=torch.float64, device=name).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {name!r} cannot be used ({str(error).splitlines()[0]}). Name 'cpu', or a GPU that torch "
            "can see and that has float64, such as 'cuda' or 'cuda:1'."
        ) from error
    return torch.device(name or "cpu")
