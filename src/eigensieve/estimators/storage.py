"""Saving and loading a fitted estimator."""

import numbers
from typing import Any

from eigensieve.encoding.labels import ClassLabels
from eigensieve.estimators.base import predictor_of
from eigensieve.estimators.sieve import Estimator, SieveClassifier, SieveRegressor
from eigensieve.files import PathLike
from eigensieve.report.report import Report
from eigensieve.serving.model_file import ModelFile, write_model
from eigensieve.serving.predictor import Predictor
from eigensieve.source.model import SourceModel


def save(model: Estimator, path: PathLike) -> None:
    if isinstance(labels := predictor_of(model).labels, ClassLabels):
        labels.check_storable()
    # A RandomState has moved on since the fit and a filter is code, so neither is kept. The device is the reader's.
    given = {name: value for name, value in model.get_params().items() if name not in ("filter", "device")}
    parameters = {
        name: int(value) if isinstance(value, numbers.Integral) else value if isinstance(value, str) else None
        for name, value in given.items()
    }
    write_model(path, parameters=parameters, predictor=model._predictor, source=model._source, report=model.report_)


def load(path: PathLike) -> Estimator:
    predictor = (file := ModelFile(path)).read("predictor", Predictor)
    model = (SieveClassifier if predictor.has_classes else SieveRegressor)(**file.read("parameters", dict[str, Any]))
    model._predictor, model.report_ = predictor, file.read("report", Report)
    model._source = file.read("source", SourceModel) if "source" in file else None
    return model
