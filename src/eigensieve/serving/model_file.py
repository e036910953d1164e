"""A table's model in a file: dataclasses as JSON, with their arrays as tensors. Nothing in it is pickled."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import cattrs
import numpy as np

from eigensieve.encoding import base_column, site_and_time  # noqa: F401 (kinds that a file may name)
from eigensieve.encoding.columns import Column
from eigensieve.encoding.labels import Labels
from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.serving import flips, raw_features  # noqa: F401
from eigensieve.serving.container import Part, read_parts, write_parts
from eigensieve.serving.features import FeatureMap
from eigensieve.serving.migrations import migrated
from eigensieve.serving.predictor import Predictor
from eigensieve.serving.spread import Spread

T = TypeVar("T")

_FAMILIES = (Column, FeatureMap, Labels, Spread)  # a record of one of these says which subclass it is


def write_model(path: PathLike, **contents: object) -> None:
    arrays: dict[str, Any] = {}
    record = _converter(arrays).unstructure(contents)
    write_parts({"model": Part(record, arrays)}, path)


class ModelFile:
    """Of any format version. Each item is built only when it is asked for."""

    def __init__(self, path: PathLike) -> None:
        if "change" in (parts := read_parts(path)):
            raise InputError(f"{path} holds the change to a network, not a table's model. Use load(path, net=net).")
        self._path = path
        with self._explained():
            self._record: Mapping[str, Any] = parts["model"].record if "model" in parts else migrated(parts)
        self._converter = _converter(parts["model"].arrays if "model" in parts else {})

    def __contains__(self, name: str) -> bool:
        return self._record.get(name) is not None

    def read(self, name: str, kind: type[T]) -> T:
        with self._explained():
            return self._converter.structure(self._record[name], kind)

    def predictor(self, *, has_base: bool = False) -> Predictor:
        if "needs" in self and not has_base:
            raise InputError(
                f"{self._path} corrects {self._record['needs']}, which it does not hold. In Python, pass that model as "
                "load(path, base=model). For the command line, correct a column of its predictions instead."
            )
        return self.read("predictor", Predictor)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._path} does not hold a whole eigensieve model ({error!r}). Fit and save it again."
            ) from error


def _kinds_of(family: type[Any]) -> Iterator[tuple[str, type[Any]]]:
    for kind in family.__subclasses__():
        yield kind.__name__, kind
        yield from _kinds_of(kind)


def _converter(arrays: dict[str, Any]) -> cattrs.Converter:
    """An array stands in a record as its name among the `arrays`. One that several records share is stored once."""
    converter, names = cattrs.Converter(detailed_validation=False), dict[int, str]()

    def is_array(kind: Any) -> bool:
        return np.ndarray in (kind, getattr(kind, "__origin__", None)) or getattr(kind, "__name__", "") == "NDArray"

    def name_of(array: Any) -> str:
        arrays[name := names.setdefault(id(array), str(len(names)))] = array
        return name

    def with_kind(item: Any) -> dict[str, Any]:
        return {"kind": type(item).__name__, **converter.unstructure(item)}

    def of_kind(record: Mapping[str, Any], family: type[Any]) -> Any:
        return converter.structure(record, dict(_kinds_of(family))[record["kind"]])

    converter.register_unstructure_hook_func(is_array, name_of)
    converter.register_structure_hook_func(is_array, lambda name, _: arrays[name] if isinstance(name, str) else name)
    converter.register_unstructure_hook_func(lambda kind: kind in _FAMILIES, with_kind)
    converter.register_structure_hook_func(lambda kind: kind in _FAMILIES, of_kind)
    return converter
