"""What the regressor and the classifier share."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, get_args

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from eigensieve.errors import InputError, check_counts, unless_none
from eigensieve.kernel.defaults import own_defaults
from eigensieve.modes.gains import Filter, check_filter
from eigensieve.parallel.group import together
from eigensieve.parallel.shares import agreed, all_shares
from eigensieve.posterior.posterior import Posterior
from eigensieve.progress import Progress, silent
from eigensieve.reading.cells import Floats
from eigensieve.reading.frames import source_of
from eigensieve.report.report import Report
from eigensieve.tabular.arguments import is_empty_share, seed_from, trusted_examples, usable_device
from eigensieve.tabular.background import Background
from eigensieve.tabular.fitting import Fitted, check_memory, correct
from eigensieve.tabular.inputs import (
    as_examples,
    as_new_table,
    as_table,
    check_alignment,
    column_names,
    used_columns,
    with_weights,
)
from eigensieve.tabular.kept import Kept
from eigensieve.tabular.later import Later, known
from eigensieve.tabular.network import TableNetwork
from eigensieve.tabular.novelty import Reference, Watch
from eigensieve.tabular.outliers import Outliers
from eigensieve.tabular.overlap import RowSketch
from eigensieve.tabular.predictor import Labels, Predictor
from eigensieve.tabular.preparation import Prepared, Site, encoded, prepare, prepare_update
from eigensieve.tabular.reporting import build_report, describe_training, left_out_rows
from eigensieve.tabular.scales import TargetScale
from eigensieve.tabular.suggestion import Lottery, suggest
from eigensieve.tabular.training import Recipe, learn_training_rows
from eigensieve.tabular.wrappers import check_wrappers


class SieveEstimator(BaseEstimator, Generic[Labels]):
    __metadata_request__fit: ClassVar[dict[str, str]] = {"progress": UNUSED}

    _label_type: type[Labels]
    _predictor: Predictor[Labels]
    _kept: Later[Kept] | None = None  # format version 1 has none
    # These two hold the trusted rows, so they are neither saved nor pickled.
    _posteriors: Sequence[Posterior] = ()
    _left_out: Floats | None = None
    _report: Later[Report]
    _is_in_a_pipeline = False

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

    @own_defaults()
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
        """Learn from the training rows, then let the trusted rows correct what was learned.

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
        check_filter(self.filter)
        scale: TargetScale = getattr(self, "target_scale", "linear")
        if scale not in get_args(TargetScale):
            raise InputError(f"target_scale is {scale!r}. Use one of {', '.join(map(repr, get_args(TargetScale)))}.")
        check_counts(width=self.width, n_landmarks=self.n_landmarks, **unless_none(max_steps=self.max_steps))
        device, name = usable_device(self.device), type(self).__name__
        with together():
            if y is None:
                raise InputError(f"{name} requires y to be passed, but the target y is None.")
            check_alignment(X, "X", y=y, sample_weight=sample_weight)
            is_in_a_pipeline = check_wrappers(X_trusted, y_trusted)
            train = None if is_empty_share(X) else with_weights(as_examples(as_table(X, "X"), y, "X"), sample_weight)
            trusted = trusted_examples(X_trusted, y_trusted, trusted_groups, baseline)
        names = None if (trusted := all_shares(trusted)) is None else column_names(trusted.table)
        data: Prepared[Any] = prepare(train, names, self._label_type, scale)
        site: Site[Any] = Site(data.schema, data.encoding, data.labels)
        if trusted is not None:  # now, so that a mistake in them does not wait for the training
            site = prepare_update(trusted, data.schema, data.encoding, data.labels, data.label, name)
            data = data.without(site.examples or trusted)

        steps, seed = None if self.max_steps is None else int(self.max_steps), agreed(seed_from(self.random_state))
        recipe = Recipe(data.architecture(int(self.width)), steps, int(self.n_landmarks), seed, device)
        with together():
            check_memory(len(site.trusted or ()), recipe.architecture, device)
        generator, progress = torch.Generator().manual_seed(seed), progress or silent
        trained = learn_training_rows(data.train.to(device), data.labels.objective, recipe, generator, progress)
        scales = getattr(data.labels, "scales", None)
        fitted = correct(trained, None, scales, None if trusted else self.filter, generator, Outliers())
        background, sketch = describe_training(data, trained, fitted), RowSketch.of(data.train, seed)
        kept = Later(partial(Kept.of, trained, data.encoding, data.labels, background, sketch))
        if trusted is None:
            self._finish(site, background, fitted, kept)
        else:
            self._correct(site, kept(), fitted.model.net, progress)
        self._is_in_a_pipeline = is_in_a_pipeline
        return self

    @own_defaults()
    def update(
        self, X_trusted: Any, y_trusted: Any, *, trusted_groups: Any = None, baseline: Any = None, replace: bool = False
    ) -> Self:
        """Correct the fit to the training rows with these trusted rows.

        It needs no training rows, so it works on a loaded model. Pass all the trusted rows so far, since the model
        holds none. It refuses to drop earlier ones, unless `replace` is true. The other arguments are those of `fit`.
        """
        predictor, kept = predictor_of(self), kept_of(self, "update")
        check_filter(self.filter)
        with together():
            trusted = trusted_examples(X_trusted, y_trusted, trusted_groups, baseline)
        if (trusted := all_shares(trusted)) is None:
            raise InputError("update got no trusted rows. Pass some, with their labels.")
        if self._is_in_a_pipeline and predictor.schema.names is None and column_names(trusted.table):
            raise InputError(
                "This model was fitted on the arrays that a Pipeline's earlier steps gave it, and X_trusted has not "
                "been through them. Pass pipeline[:-1].transform(X_trusted)."
            )
        site = prepare_update(
            trusted, predictor.schema, kept.encoding, kept.labels, kept.background.label, type(self).__name__
        )
        assert site.examples is not None
        if not replace:
            predictor.require_earlier_rows(site.examples)
        if kept.sketch is not None and kept.sketch.holds_many(encoded(site.examples, kept.encoding, kept.labels)):
            raise InputError(
                f"Many rows of {trusted.where} are training rows, label and all. The model has seen their answers, so "
                "its expected loss would flatter it. Leave them out, or fit again and pass them as X_trusted "
                "(--trusted), which takes them out of the training rows."
            )
        self._correct(site, kept, predictor.network.net, silent)
        return self

    def _correct(self, site: Site[Any], kept: Kept, net: TableNetwork, progress: Progress) -> None:
        assert site.trusted is not None
        check_memory(len(site.trusted), net.shape, device := usable_device(self.device))
        rows, generator = site.trusted.to(device), torch.Generator().manual_seed(agreed(seed_from(self.random_state)))
        trained, scales = kept.trained(net, site.labels, rows.x), getattr(site.labels, "scales", None)
        fitted = correct(trained, rows, scales, self.filter, generator, kept.background.outliers, progress)
        self._finish(site, kept.background, fitted, known(kept))

    def _finish(self, site: Site[Any], background: Background, fitted: Fitted, kept: Later[Kept]) -> None:
        """Nothing is set before all is known, so that a call that fails leaves the model as it was."""
        updated, reference = fitted.updated, Reference("training", background.columns)
        labels = site.labels if updated.scales is None else replace(site.labels, scales=updated.scales)
        left_out = None
        if site.examples is not None and site.trusted is not None and site.places is not None:
            reference = reference.with_trusted(site.examples, site.trusted.x.numpy(), site.encoding)
            left_out = np.where(site.places[:, None] < 0, np.nan, left_out_rows(labels, fitted).predicted[site.places])
        predictor = Predictor(site.schema, site.encoding, labels, fitted.model, updated.spread, reference)
        install(self, predictor, Later(partial(build_report, site, background, fitted)), kept)
        self._posteriors, self._left_out = updated.posteriors, left_out

    def suggest(self, X_pool: Any, n: int, random_state: int | np.random.RandomState | None = 0) -> NDArray[np.intp]:
        """The positions in `X_pool` of `n` rows to label, in order. Label them all, and pass them to `update`.

        They are the pool in miniature, so they teach more than random rows and the report stays honest. Rows that
        are already trusted are passed over. It warns if they will hold few rows of a rare class.

        Args:
            X_pool: Unlabelled rows from where the model will run.
            n: How many labels you can afford now.
            random_state: One value gives one result.
        """
        check_is_fitted(self)
        check_counts(n=n)
        table, seed = as_new_table(X_pool, "X_pool"), seed_from(random_state)
        candidates = Lottery(int(n), seed).draw(len(table))
        chosen, notices = suggestions(self, table.iloc[candidates], "X_pool", int(n), seed)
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
        watch = Watch(predictor.reference, predictor.encoding)
        watch.count(used_columns(table, predictor.schema, "X", type(self).__name__), source_of(table, "X"))
        return watch.notices()

    @property
    def report_(self) -> Report:
        """The expected loss, with its interval, and what explains it. It is worked out when it is first needed."""
        return self._report()

    @report_.setter
    def report_(self, report: Report) -> None:
        self._report = known(report)

    @property
    def left_out_predictions_(self) -> Floats:
        """For each trusted row, the number or the probabilities predicted without its label. NaN if it had none."""
        if self._left_out is None:
            raise AttributeError(
                "left_out_predictions_ is there after a fit or an update with trusted rows, and is not saved with the "
                "model. Call update with them."
            )
        return self._left_out if hasattr(self, "classes_") else self._left_out[:, 0]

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
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in ("_posteriors", "_left_out")}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _outputs(self, X: Any, count: int | None = None) -> Tensor:
        return predictor_of(self).outputs_on(X, self.device, count, type(self).__name__)


# These are functions, not methods, so that the package can use them without their becoming public.
def predictor_of(model: SieveEstimator[Any]) -> Predictor[Any]:
    if not hasattr(model, "_predictor"):  # scikit-learn's check takes as long as predicting a row
        check_is_fitted(model)
    return model._predictor


def install(
    model: SieveEstimator[Any], predictor: Predictor[Any], report: Later[Report], kept: Later[Kept] | None
) -> None:
    model._predictor, model._report, model._kept = predictor, report, kept


def kept_of(model: SieveEstimator[Any], call: str) -> Kept:
    if model._kept is None:
        raise _too_old(call)
    return model._kept()


def suggestions(
    model: SieveEstimator[Any], candidates: pd.DataFrame, where: str, count: int, seed: int
) -> tuple[NDArray[np.intp], list[str]]:
    """Places among the candidates, and notices about them."""
    predictor, kept = predictor_of(model), kept_of(model, "suggest")
    columns = used_columns(candidates, predictor.schema, where, type(model).__name__)
    return suggest(predictor, kept, columns, source_of(candidates, where), count, seed, usable_device(model.device))


def _too_old(call: str) -> InputError:
    return InputError(
        f"This model was saved by eigensieve 1.0, in format version 1, which lacks what {call} needs. Fit again "
        "from the training rows, and save that model."
    )
