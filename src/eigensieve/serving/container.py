"""The model file's envelope: named parts, each some JSON and some tensors, in one checked safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.files import PathLike, replacing

FORMAT = "eigensieve"
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Part:
    record: dict[str, Any]
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


def write_parts(parts: Mapping[str, Part], path: PathLike) -> None:
    records = json.dumps({name: part.record for name, part in parts.items()}, allow_nan=False)
    tensors = {
        f"{name}:{key}": np.asarray(each, order="C")
        for name, part in parts.items()
        for key, each in part.arrays.items()
    }
    header = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "parts": records,
        "sha256": _digest(records, tensors),
    }
    with replacing(path) as stream:
        stream.write(safetensors.numpy.save(tensors, metadata=header))


def read_parts(path: PathLike) -> dict[str, Part]:
    try:
        Path(path).open("rb").close()  # safetensors does not say why a file will not open
        with safetensors.safe_open(path, framework="np") as file:
            header = file.metadata() or {}
            _check_format(header, path)
            tensors = {key: file.get_tensor(key).copy() for key in file.keys()}  # noqa: SIM118 (not a dict)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is cut short or is not a model file ({error}). Copy it again, or check the path."
        ) from error
    if header.get("sha256") != _digest(header.get("parts", ""), tensors):
        raise InputError(f"{path} is damaged: its contents do not match its checksum. Copy it again, or fit again.")
    return {
        name: Part(record, {key.partition(":")[2]: each for key, each in tensors.items() if key.startswith(f"{name}:")})
        for name, record in json.loads(header["parts"]).items()
    }


def _check_format(header: Mapping[str, str], path: PathLike) -> None:
    version = header.get("format_version", "")
    if header.get("format") != FORMAT or not version.isdecimal():
        raise InputError(
            f"{path} is a safetensors file, but not an eigensieve model. Give a file that eigensieve saved."
        )
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, which is newer than this eigensieve reads ({FORMAT_VERSION}). "
            "Upgrade eigensieve."
        )


def _digest(records: str, tensors: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(records.encode())
    for key in sorted(tensors):
        digest.update(key.encode() + tensors[key].tobytes())
    return digest.hexdigest()
