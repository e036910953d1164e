"""Saving and loading a fitted estimator. The file holds no rows and no pickle."""

import numbers

from eigensieve.container import write_parts
from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.report.report import report_from
from eigensieve.tabular.base import install, predictor_of
from eigensieve.tabular.estimators import Estimator, SieveClassifier, SieveRegressor
from eigensieve.tabular.kept import Kept
from eigensieve.tabular.later import known
from eigensieve.tabular.predictor_parts import opened, parts_of, predictor_from


def save(model: Estimator, path: PathLike) -> None:
    """Write a fitted estimator to one safetensors file. A file already there stays whole if the write fails."""
    if not isinstance(model, Estimator):
        raise InputError(
            f"save takes a SieveRegressor or SieveClassifier, or what adapt returned, and then a path; got a "
            f"{type(model).__name__}. Store a Pipeline or a search with joblib, and a torch module's state_dict with "
            "torch.save."
        )
    predictor = predictor_of(model)
    # A RandomState has moved on since the fit and a filter is code, so neither is kept. The device is the reader's.
    given = {name: value for name, value in model.get_params().items() if name not in ("filter", "device")}
    parameters: dict[str, object] = {
        name: int(value) if isinstance(value, numbers.Integral) else None for name, value in given.items()
    }
    parameters |= {name: value for name, value in given.items() if isinstance(value, str)}
    parts = parts_of(predictor, parameters, model.report_.to_dict())
    write_parts(parts | ({} if model._kept is None else {"training": model._kept().to_part()}), path)


def load(path: PathLike) -> Estimator:
    """Read what `save` wrote. Loading runs no code from the file, and passes over parts that it does not know."""
    with opened(path) as parts:
        predictor = predictor_from(parts)
        model = (SieveClassifier if predictor.has_classes else SieveRegressor)(
            **parts["estimator"].record["parameters"]
        )
        kept = known(Kept.from_part(parts["training"], type(predictor.labels))) if "training" in parts else None
        install(model, predictor, known(report_from(parts["report"].record)), kept)
    return model
