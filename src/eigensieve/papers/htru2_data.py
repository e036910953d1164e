"""The HTRU2 table of pulsar candidates (Lyon 2017, doi:10.24432/C5DK6R), from a file or a cached download."""

import http.client
import io
import os
import urllib.request
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eigensieve.errors import InputError
from eigensieve.files import replacing

URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/00372/HTRU2.zip"

_MEMBER = "HTRU_2.csv"
_ROWS, _COLUMNS, _PULSARS = 17_898, 9, 1_639
_MOST_BYTES = 20_000_000  # ten times the real file
_TIMEOUT_SECONDS = 30


def load_htru2(path: Path | None) -> NDArray[np.float64]:
    """Eight features and then the label. `path` is the CSV file or the archive that holds it."""
    if path is None:
        path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eigensieve" / "HTRU2.zip"
        if not path.exists():
            _download(path)
    try:
        with path.open("rb") as stream:
            return _parse(stream.read(_MOST_BYTES), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_advice()}") from error


def _download(path: Path) -> None:
    try:
        with urllib.request.urlopen(URL, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(_MOST_BYTES)
        _parse(content, "The download")
        path.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download HTRU2 ({error}). {_advice()}") from error
    with replacing(path) as stream:
        stream.write(content)


def _parse(content: bytes, source: str) -> NDArray[np.float64]:
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(_MEMBER) as member:
                content = member.read(_MOST_BYTES)
        lines = content.decode("utf-8-sig").strip().splitlines()  # the published file ends its lines in a bare CR
        has_header = bool(lines) and lines[0].lstrip('"')[:1].isalpha()
        table = np.array([line.split(",") for line in lines[has_header:]], dtype=np.float64, ndmin=2)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source} is neither {_MEMBER} nor an archive that holds it. {_advice()}") from error
    if table.shape != (_ROWS, _COLUMNS):
        raise InputError(
            f"{source} has {len(table):,} rows of {table.shape[1]} columns, "
            f"but HTRU2 has {_ROWS:,} of {_COLUMNS}. {_advice()}"
        )
    others, pulsars = (int((table[:, -1] == label).sum()) for label in (0, 1))
    if (others, pulsars) != (_ROWS - _PULSARS, _PULSARS):
        raise InputError(
            f"{source} has {others:,} rows of class 0 and {pulsars:,} of class 1, "
            f"but HTRU2 has {_ROWS - _PULSARS:,} and {_PULSARS:,}. {_advice()}"
        )
    if not np.isfinite(table).all():
        raise InputError(f"{source} has missing or infinite values, but HTRU2 has none. {_advice()}")
    return table


def _advice() -> str:
    return f"Get {URL} and pass it, or the {_MEMBER} inside it, with --data."
