"""Writing a file so that it is either whole or untouched, and a table so that its text stays text."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from eigensieve.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

POOL_ROW = "pool_row"  # the column by which a sheet of suggestions is known
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise now what `replacing` would raise later, so that no work is lost to a bad path."""
    try:
        _check_writable(Path(path))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _check_writable(path: Path) -> None:
    folder = path.resolve().parent
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is a device or a pipe. Give the name of an ordinary file.")
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {folder}. Create it, or choose another path.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"Cannot write {path}: permission denied. Choose another path.")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes take the place of `path` only once the block has ended well."""
    check_writable(path)
    final = Path(path).resolve()
    partial = final.with_name(f".eigensieve-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as stream:
            if final.exists():
                shutil.copymode(final, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(final)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. It is left as it was.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Give another folder.") from error


def to_csv(table: "pd.DataFrame", header: bool = True, separator: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import pyarrow as pa
    from pyarrow import csv

    safe = table.rename(columns=_defused)
    # Arrow would quote all text, but is far quicker.
    if separator == "," and safe.shape[1] > 1 and (safe.dtypes == "float64").all():
        numbers = pa.table({str(place): column for place, (_, column) in enumerate(safe.items())})
        csv.write_csv(numbers, lines := io.BytesIO(), csv.WriteOptions(include_header=False))
        return safe[:0].to_csv(index=False, header=header, lineterminator="\n") + lines.getvalue().decode()
    for position, dtype in enumerate(safe.dtypes):
        if dtype == "float64":  # Arrow spells them exactly too, and five times as fast
            safe.isetitem(position, pa.array(safe.iloc[:, position]).cast(pa.string()).to_numpy(zero_copy_only=False))
        elif dtype.kind not in "biufc":
            safe.isetitem(position, safe.iloc[:, position].map(_defused))
    return safe.to_csv(sep=separator, index=False, header=header, lineterminator="\n")


def escaped(text: str) -> str:
    """With an apostrophe before a formula. One that has apostrophes before it gets one more, so this can be undone."""
    return f"'{text}" if _is_formula(text.lstrip("'")) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text.lstrip("'")) else text


def _is_formula(text: str) -> bool:
    if not text.startswith(_FORMULA_STARTS) or len(text) == 1:
        return False
    try:
        float(text)
    except ValueError:
        return True
    return False


def _defused(cell: object) -> object:
    return escaped(cell) if isinstance(cell, str) else cell
