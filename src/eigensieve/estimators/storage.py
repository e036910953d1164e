"""Saving and loading a fitted estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eigensieve.encoding.labels import ClassLabels
from eigensieve.errors import InputError
from eigensieve.estimators.base import TableEstimator, predictor_of
from eigensieve.estimators.corrected import CorrectedClassifier, CorrectedRegressor, is_column
from eigensieve.estimators.sieve import SieveClassifier, SieveRegressor
from eigensieve.files import PathLike
from eigensieve.report.report import Report
from eigensieve.serving.model_file import ModelFile, write_model
from eigensieve.source.model import SourceModel

Estimator = SieveRegressor | SieveClassifier | CorrectedRegressor | CorrectedClassifier


def save(model: TableEstimator, path: PathLike) -> None:
    if isinstance(labels := predictor_of(model).labels, ClassLabels):
        labels.check_storable()
    # A RandomState has moved on since the fit and a filter is code, so neither is kept. The device is the reader's.
    given = {name: value for name, value in model.get_params(deep=False).items() if name not in ("filter", "device")}
    parameters, needs = {name: _plain(value) for name, value in given.items()}, None
    if "base" in given and not is_column(given["base"]):
        needs = _described(given["base"])
    write_model(
        path, parameters=parameters, needs=needs, predictor=model._predictor, source=model._source, report=model.report_
    )


def load(path: PathLike, base: Any = None) -> Estimator:
    file = ModelFile(path)
    predictor, parameters = file.predictor(has_base=base is not None), file.read("parameters", dict[str, Any])
    if base is not None:
        if "needs" not in file:
            raise InputError(f"{path} holds a whole model, which takes no base. Load it without one.")
        if (needs := file.read("needs", str)) != _described(base):
            raise InputError(f"{path} corrects {needs}, and the base is {_described(base)}. Pass that very model.")
        parameters["base"] = base
    elif isinstance(parameters.get("base"), list):
        parameters["base"] = dict(parameters["base"])
    kinds = (CorrectedRegressor, CorrectedClassifier) if "base" in parameters else (SieveRegressor, SieveClassifier)
    model = kinds[predictor.has_classes](**parameters)
    model._predictor, model.report_ = predictor, file.read("report", Report)
    model._source = file.read("source", SourceModel) if "source" in file else None
    return model


def _plain(value: object) -> object:
    """As JSON holds it. A dict becomes pairs, as its keys may be numbers."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Mapping):
        return [[_plain(key), _plain(each)] for key, each in value.items()]
    return value if isinstance(value, str | int | float) else None


def _described(base: object) -> str:
    classes = getattr(base, "classes_", None)
    return f"a {type(base).__name__}" + ("" if classes is None else f" of the classes {', '.join(map(str, classes))}")
