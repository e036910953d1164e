"""An estimator's `fit` and `update`. A fit trains a source model, and then corrects it just as an update does."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, get_args

import torch

from eigensieve.encoding.dataset import Dataset, as_dataset, check_alignment, with_baseline, with_groups, with_weights
from eigensieve.encoding.encoder import NO_COLUMN
from eigensieve.encoding.inputs import as_new_table, as_table, column_names
from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.encoding.scales import TargetScale
from eigensieve.encoding.site_and_time import SiteAndTime
from eigensieve.errors import InputError, check_counts, unless_none
from eigensieve.estimators.arguments import Settings, seed_from, usable_device
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.memory import capacity, require_memory
from eigensieve.modes.gains import check_filter
from eigensieve.parallel.group import processes, together
from eigensieve.parallel.shares import agreed, all_shares
from eigensieve.progress import Progress, silent
from eigensieve.serving.predictor import Predictor
from eigensieve.shift.correction import Correction, correct, uncorrected
from eigensieve.source.label_errors import TrainingLabels
from eigensieve.source.learner import Learner
from eigensieve.source.model import SourceModel
from eigensieve.source.networks_and_trees import MEMBERS
from eigensieve.source.preparation import TrustedData, encoded, prepare_training, prepare_trusted
from eigensieve.source.sketch import row_hashes
from eigensieve.source.text_scores import with_text_scores
from eigensieve.source.training import train_source

# Measured peaks: bytes for the modes, matrices among the trusted rows, and copies of the weights for each output.
_MODES_BYTES, _TRUSTED_MATRICES, _WEIGHT_COPIES = 0.5e9, 14, 6


class Arguments(Protocol):
    """What is read of an estimator."""

    width: int
    max_steps: int | None
    n_landmarks: int
    filter: Any
    site: Any
    time: Any
    device: str
    random_state: Any
    _label_type: type[Labels]

    def _learner(self) -> Learner: ...


@own_defaults()
def fit(
    model: Arguments, settings: Settings, training: Dataset | None, trusted: Dataset | None, progress: Progress
) -> tuple[Correction, TrainingLabels]:
    check_filter(model.filter)
    check_counts(width=model.width, n_landmarks=model.n_landmarks, **unless_none(max_steps=model.max_steps))
    scale: Any = getattr(model, "target_scale", "linear")
    if scale not in get_args(TargetScale):
        raise InputError(f"target_scale is {scale!r}. Use one of {', '.join(map(repr, get_args(TargetScale)))}.")
    device, names = usable_device(model.device), None if trusted is None else column_names(trusted.table)
    data = prepare_training(training, names, model._label_type, scale, SiteAndTime(model.site, model.time))
    prepared = None
    if trusted is not None:  # now, so that a mistake in them does not wait for the training
        prepared = prepare_trusted(trusted, data.schema, data.encoder, data.labels, data.label, settings.name)
        data = data.without(prepared.dataset)
    _check_memory(settings, data.encoder.width, data.labels, prepared, device)
    sizes, seed = (int(model.width), int(model.n_landmarks)), agreed(seed_from(model.random_state))
    if all(owner == NO_COLUMN for owner, _ in (prepared or data).encoder.layout):
        raise InputError(
            f"No column of {data.sample.where} varies, so every row would get one prediction. Add one that does."
        )
    data = with_text_scores(data, seed)
    if trusted is not None and data.served is not None:
        prepared = prepare_trusted(trusted, data.schema, data.encoder, data.labels, data.label, settings.name)
    source, validation, rows = train_source(data, learner := model._learner(), *sizes, seed, device, progress)
    places = data.table.index.get_indexer(data.originals)
    kept = TrainingLabels(
        rows,
        data.rows.y.numpy(),
        places,
        (places < 0) & (data.originals >= 0),
        data.labels,
        learner,
        data.encoder.continuous,
        sizes[0],
        seed,
    )
    if prepared is None:
        return uncorrected(source, validation, model.filter, device), kept
    return _corrected(settings, source, prepared, progress), kept


@own_defaults()
def update(settings: Settings, source: SourceModel, trusted: Dataset, earlier: Predictor | None) -> Correction:
    """The trusted rows must include those of any `earlier` correction."""
    check_filter(settings.filter)
    if settings.is_in_a_pipeline and source.schema.names is None and column_names(trusted.table):
        raise InputError(
            "This model was fitted on the arrays that a Pipeline's earlier steps gave it, and X_trusted has not "
            "been through them. Pass pipeline[:-1].transform(X_trusted)."
        )
    known = source.schema, source.encoder, source.labels, source.summary.label
    prepared = prepare_trusted(trusted, *known, settings.name)
    if earlier is not None:
        # With its copies, since more rows can show two earlier ones to be copies of each other.
        counted = trusted.take(prepared.places >= 0)
        table = source.schema.read(counted.table, counted.where, settings.name)
        _check_nothing_is_dropped(earlier, replace(counted, table=table))
    rows = encoded(prepared.dataset, source.encoder, source.labels)
    if source.sketch is not None and source.sketch.holds_many(row_hashes(rows.x.numpy(), rows.y.numpy())):
        raise InputError(
            f"Many rows of {trusted.where} are training rows, label and all. The model has seen their answers, so "
            "its expected loss would flatter it. Leave them out, or fit again and pass them as X_trusted "
            "(--trusted), which takes them out of the training rows."
        )
    _check_memory(settings, prepared.encoder.width, prepared.labels, prepared, usable_device(settings.device))
    return _corrected(settings, source, prepared, silent)


def _corrected(settings: Settings, source: SourceModel, trusted: TrustedData, progress: Progress) -> Correction:
    generator = torch.Generator().manual_seed(agreed(seed_from(settings.random_state)))
    progress("Weighing the trusted rows", 0, 1)
    correction = correct(source, trusted, settings.filter, generator, usable_device(settings.device))
    progress("Weighing the trusted rows", 1, 1)
    return correction


@together()
def training_dataset(model: object, X: Any, y: Any, sample_weight: Any) -> Dataset | None:
    """This process's share."""
    if y is None:
        raise InputError(f"{type(model).__name__} requires y to be passed, but the target y is None.")
    check_alignment(X, "X", y=y, sample_weight=sample_weight)
    return None if _is_empty_share(X) else with_weights(as_dataset(as_table(X, "X"), y, "X"), sample_weight)


def trusted_dataset(
    X: Any, y: Any, groups: Any, baseline: Any, with_base: Callable[[Any, str], Any] = lambda X, _: X
) -> Dataset | None:
    """The rows of all processes."""
    own = None
    with together():
        if (X is None) != (y is None):
            raise InputError("Only one of X_trusted and y_trusted was given. Pass both, or neither.")
        for name in unless_none(trusted_groups=groups, baseline=baseline) if X is None else ():
            raise InputError(f"{name} was given without trusted rows. Pass X_trusted and y_trusted too.")
        if X is not None and not _is_empty_share(X):
            check_alignment(X, "X_trusted", y_trusted=y, trusted_groups=groups, baseline=baseline)
            # Copied, as the report is worked out later and the caller may change them before that.
            own = as_dataset(as_new_table(with_base(X, "X_trusted"), "X_trusted").copy(), y, "X_trusted")
            own = with_baseline(with_groups(replace(own, labels=own.labels.copy()), groups), baseline)
    return all_shares(own)


def _is_empty_share(X: Any) -> bool:
    return processes() > 1 and len(X) == 0


def _check_nothing_is_dropped(earlier: Predictor, trusted: Dataset) -> None:
    assert earlier.reference is not None
    count, x = len(earlier.reference.labelled), earlier.encoder.encode(trusted.table, trusted.where)
    if absent := count - int(earlier.reference.is_labelled(x).sum()):
        raise InputError(
            f"{absent:,} of the {count:,} trusted rows that the model has are not among these, and would no longer "
            "count. A model holds no rows, so pass the earlier ones too. To drop them, pass replace=True (--replace)."
        )
    if earlier.reference.independent < 1 and trusted.groups is None:
        raise InputError(
            "The model's trusted rows came in groups, and without those the expected loss would flatter it. Pass "
            "trusted_groups (--group) again. To do without them, pass replace=True (--replace)."
        )


@together()
def _check_memory(
    settings: Settings, columns: int, labels: Labels, trusted: TrustedData | None, device: torch.device
) -> None:
    width, outputs, rows = int(settings.width), labels.outputs, 0 if trusted is None else len(trusted.rows)
    fixed = _MODES_BYTES + 8 * _WEIGHT_COPIES * outputs * (MEMBERS * width * (columns + width + outputs) + 2 * width**2)
    what = f"A fit of width {width}" + (f" with {outputs} classes" if isinstance(labels, ClassLabels) else "")
    require_memory(fixed, device, what, "Pass a smaller width, join rare classes, or allow it more memory.")
    if (needed := fixed + 8 * _TRUSTED_MATRICES * rows**2) > (limit := capacity(device)):
        most = math.isqrt(int(limit - fixed) // (8 * _TRUSTED_MATRICES)) // 100 * 100
        remedy = f"That allows about {most:,} trusted rows. Add the rest to the training rows."
        require_memory(needed, device, f"A fit with {rows:,} trusted rows", remedy)
