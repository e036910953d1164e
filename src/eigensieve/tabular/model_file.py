"""Saving and loading a fitted estimator. The file holds no rows and no pickle."""

import numbers
from dataclasses import asdict
from typing import Any

import torch

from eigensieve.container import Part, read_parts, write_parts
from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.report.report import report_from
from eigensieve.tabular.base import install, predictor_of
from eigensieve.tabular.encoding import Encoding, with_tuples
from eigensieve.tabular.estimators import Estimator, SieveClassifier, SieveRegressor
from eigensieve.tabular.inputs import Schema
from eigensieve.tabular.kept import Kept
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.later import known
from eigensieve.tabular.network import Architecture
from eigensieve.tabular.novelty import Reference
from eigensieve.tabular.predictor import FoldedNetwork, Predictor
from eigensieve.tabular.spread import Spread


def save(model: Estimator, path: PathLike) -> None:
    """Write a fitted estimator to one safetensors file. A file already there stays whole if the write fails."""
    if not isinstance(model, Estimator):
        raise InputError(
            f"save takes a SieveRegressor or SieveClassifier, or what adapt returned, and then a path; got a "
            f"{type(model).__name__}. Store a Pipeline or a search with joblib, and a torch module's state_dict with "
            "torch.save."
        )
    predictor = predictor_of(model)
    spread = predictor.spread
    # A RandomState has moved on since the fit and a filter is code, so neither is kept. The device is the reader's.
    given = {name: value for name, value in model.get_params().items() if name not in ("filter", "device")}
    parameters: dict[str, object] = {
        name: int(value) if isinstance(value, numbers.Integral) else None for name, value in given.items()
    }
    parameters |= {name: value for name, value in given.items() if isinstance(value, str)}
    estimator = {
        "task": "regression" if isinstance(model, SieveRegressor) else "classification",
        "parameters": parameters,
        "columns": asdict(predictor.schema),
        "encoding": asdict(predictor.encoding),
        "labels": predictor.labels.to_json(),
        "spread": asdict(spread) if isinstance(spread, Spread) else None,
        "reference": predictor.reference and asdict(predictor.reference),
    }
    parts = {
        "estimator": Part(estimator),
        "network": Part(asdict(predictor.network.net.shape), predictor.network.state_dict()),
        "report": Part(model.report_.to_dict(), {"residuals": spread} if isinstance(spread, torch.Tensor) else {}),
    }
    write_parts(parts | ({} if model._kept is None else {"training": model._kept().to_part()}), path)


def load(path: PathLike) -> Estimator:
    """Read what `save` wrote. Loading runs no code from the file, and passes over parts that it does not know."""
    if "change" in (parts := read_parts(path)):
        raise InputError(f"{path} holds the change to a network, not a table's model. Use load(path, net=net).")
    try:
        return _assemble(parts["estimator"], parts["network"], parts["report"], parts.get("training"))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} does not hold a whole eigensieve model ({error!r}). Fit and save it again."
        ) from error


def _assemble(estimator: Part, network: Part, report: Part, training: Part | None) -> Estimator:
    record, architecture = estimator.record, Architecture(**with_tuples(network.record))
    regression = record["task"] == "regression"
    label_type = NumberLabels if regression else ClassLabels
    predictor: Predictor[Any] = Predictor(
        schema=Schema.from_json(_without_readings(record["encoding"]) | record["columns"]),
        encoding=Encoding.from_json(record["encoding"]),
        labels=label_type.from_json(record["labels"]),
        network=FoldedNetwork.loaded(architecture, network.tensors),
        spread=Spread(**with_tuples(record["spread"])) if record.get("spread") else report.tensors.get("residuals"),
        reference=Reference.from_json(record["reference"]) if record.get("reference") else None,
    )
    model = (SieveRegressor if regression else SieveClassifier)(**record["parameters"])
    kept = None if training is None else known(Kept.from_part(training, label_type))
    install(model, predictor, known(report_from(report.record)), kept)
    return model


def _without_readings(encoding: dict[str, Any]) -> dict[str, Any]:
    """Format version 1 knows each column's type alone, and leaves the rest to the new rows."""
    holds = {column["position"]: "text" for column in encoding["categories"]}
    holds |= {column["position"]: "dates" if column.get("dates") else "numbers" for column in encoding["numbers"]}
    return {"readings": [{"holds": holds[position]} for position in sorted(holds)], "target_reading": None}
