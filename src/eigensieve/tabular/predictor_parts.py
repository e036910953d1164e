"""The parts of a model file that predicting needs. Reading them does not import scikit-learn, which takes a second."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from eigensieve.container import Part, read_parts
from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.tabular.encoding import Encoding, with_tuples
from eigensieve.tabular.inputs import Schema
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.migrations import migrated_encoding
from eigensieve.tabular.network import Architecture
from eigensieve.tabular.novelty import Reference
from eigensieve.tabular.predictor import FoldedNetwork, Predictor
from eigensieve.tabular.spread import Spread


def parts_of(predictor: Predictor[Any], parameters: Mapping[str, object], report: dict[str, Any]) -> dict[str, Part]:
    spread = predictor.spread
    estimator = {
        "task": "classification" if predictor.has_classes else "regression",
        "parameters": parameters,
        "columns": asdict(predictor.schema),
        "encoding": asdict(predictor.encoding),
        "labels": predictor.labels.to_json(),
        "spread": asdict(spread) if isinstance(spread, Spread) else None,
        "reference": predictor.reference and asdict(predictor.reference),
    }
    return {
        "estimator": Part(estimator),
        "network": Part(asdict(predictor.network.net.shape), predictor.network.state_dict()),
        "report": Part(report, {} if spread is None or isinstance(spread, Spread) else {"residuals": spread}),
    }


@contextmanager
def opened(path: PathLike) -> Iterator[dict[str, Part]]:
    """The parts of a table's model. If the block finds that they lack something, the error names the file."""
    if "change" in (parts := read_parts(path)):
        raise InputError(f"{path} holds the change to a network, not a table's model. Use load(path, net=net).")
    try:
        yield parts
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} does not hold a whole eigensieve model ({error!r}). Fit and save it again."
        ) from error


def predictor_from(parts: Mapping[str, Part]) -> Predictor[Any]:
    record, network, report = parts["estimator"].record, parts["network"], parts["report"]
    predictor: Predictor[Any] = Predictor(
        schema=Schema.from_json(_without_readings(record["encoding"]) | record["columns"]),
        encoding=Encoding.from_json(migrated_encoding(record["encoding"], predicts=True)),
        labels=(NumberLabels if record["task"] == "regression" else ClassLabels).from_json(record["labels"]),
        network=FoldedNetwork.loaded(Architecture(**with_tuples(network.record)), network.tensors),
        spread=Spread(**with_tuples(record["spread"])) if record.get("spread") else report.tensors.get("residuals"),
        reference=Reference.from_json(record["reference"]) if record.get("reference") else None,
    )
    return predictor


def _without_readings(encoding: dict[str, Any]) -> dict[str, Any]:
    """Format version 1 knows each column's type alone, and leaves the rest to the new rows."""
    holds = {column["position"]: "text" for column in encoding["categories"]}
    holds |= {column["position"]: "dates" if column.get("dates") else "numbers" for column in encoding["numbers"]}
    return {"readings": [{"holds": holds[position]} for position in sorted(holds)], "target_reading": None}
