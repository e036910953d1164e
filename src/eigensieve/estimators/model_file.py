"""Saving and loading a fitted estimator. The file holds no rows and no pickle."""

import numbers
from dataclasses import asdict

import torch
from sklearn.utils.validation import check_is_fitted

from eigensieve.errors import InputError
from eigensieve.estimators.classifier import SieveClassifier
from eigensieve.estimators.container import Part, read_parts, write_parts
from eigensieve.estimators.fitting import blank_model
from eigensieve.estimators.network import Architecture
from eigensieve.estimators.regressor import SieveRegressor
from eigensieve.files import PathLike
from eigensieve.report.record import Report
from eigensieve.tables.encoding import Encoding

Estimator = SieveRegressor | SieveClassifier


def save(model: Estimator, path: PathLike) -> None:
    """Write a fitted estimator to one safetensors file. A file already there stays whole if the write fails."""
    if not isinstance(model, Estimator):
        raise InputError(
            f"save takes a SieveRegressor or SieveClassifier and then a path; got a {type(model).__name__}. "
            "Store a Pipeline or a search with joblib."
        )
    check_is_fitted(model)
    # A RandomState object has moved on since the fit, so it could not repeat it anyway.
    parameters = {name: int(v) if isinstance(v, numbers.Integral) else None for name, v in model.get_params().items()}
    estimator = {
        "task": "regression" if isinstance(model, SieveRegressor) else "classification",
        "parameters": parameters,
        "target": model._target,
        "labels": model._labels.to_json(),
        "column_count": model.n_features_in_,
        "column_names": model._names,
        "encoding": model._encoding.to_json(),
    }
    parts = {
        "estimator": Part(estimator),
        "network": Part(asdict(model._architecture), model._model.state_dict()),
        "report": Part(model.report_.to_json(), {"residuals": torch.tensor(model._residuals)}),
    }
    write_parts(parts, path)


def load(path: PathLike) -> Estimator:
    """Read what `save` wrote. Loading runs no code from the file, and passes over parts that it does not know."""
    parts = read_parts(path)
    try:
        return _assemble(parts["estimator"], parts["network"], parts["report"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} does not hold a whole eigensieve model ({error!r}). Fit and save it again."
        ) from error


def _assemble(estimator: Part, network: Part, report: Part) -> Estimator:
    record = estimator.record
    model = (SieveRegressor if record["task"] == "regression" else SieveClassifier)(**record["parameters"])
    model._target = record["target"]
    model._labels = model._label_type.from_json(record["labels"])
    model._encoding = Encoding.from_json(record["encoding"])
    model.n_features_in_, model._names = record["column_count"], record["column_names"]
    model._architecture = Architecture(**network.record)
    model._model = blank_model(model._architecture)
    model._model.load_state_dict(network.tensors)
    model._residuals = report.tensors["residuals"].numpy()
    model.report_ = Report.from_json(report.record)
    return model
