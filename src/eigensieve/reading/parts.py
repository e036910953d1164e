"""The files that a path stands for, and their bytes. Their contents say what they are; their names do not."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote_to_bytes

from xopen import xopen

from eigensieve.errors import InputError
from eigensieve.files import PathLike

PARQUET = (b"PAR1\x15", b"PAR1\x19")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class PartFile:
    path: Path
    partition: dict[str, str | None]  # the cells that all its rows share, from folders such as site=north

    def blocks(self, size: int) -> Iterator[bytes]:
        """Decompressed if need be. By its descriptor a file has no name, which xopen would believe."""
        try:
            with (
                self.path.open("rb") as file,
                xopen(open(file.fileno(), "rb", closefd=False), "rb", threads=0) as stream,
            ):
                yield from iter(lambda: stream.read(size), b"")
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has its own
            problem = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
            raise InputError(f"Cannot read {self.path}: {problem}. Check the path, or copy it again.") from error

    def is_parquet(self) -> bool:
        """As it lies on the disk, so that it can be read from its end."""
        if not os.path.isfile(self.path) or not os.access(self.path, os.R_OK):  # noqa: PTH113
            return False
        with self.path.open("rb") as file:
            return file.read(5) in PARQUET


def find_parts(given: PathLike) -> list[PartFile]:
    """The file of that name; or those of that folder or pattern, but for markers such as _SUCCESS."""
    path = Path(given).expanduser()
    if not os.path.isdir(path) and (os.path.exists(path) or not glob.has_magic(str(path))):  # noqa: PTH110, PTH112
        return [PartFile(path, {})]
    base = path if path.is_dir() else Path(*takewhile(lambda name: not glob.has_magic(name), path.parts))
    matches = [path] if path == base else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = {file.relative_to(base) for match in matches for file in (match, *match.rglob("*")) if file.is_file()}
    shown = [file for file in files if not any(name[0] in "._" and "=" not in name for name in file.parts)]
    parts = [PartFile(base / file, _partition(file)) for file in sorted(shown, key=str)]
    if any(part.is_parquet() for part in parts):  # among text files, one without a byte is an export that failed
        parts = [part for part in parts if part.path.stat().st_size]
    if not parts:
        raise InputError(f"No file matches {given}. Check the folder and the pattern.")
    if path == base and (other := next((part for part in parts if not part.is_parquet()), None)):
        raise InputError(f"Cannot read {given} as a folder of Parquet: it has {other.path}. Give a file or a pattern.")
    return parts


def _partition(file: Path) -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for folder in (folder for folder in file.parent.parts if "=" in folder[1:]):
        try:
            name, cell = (unquote_to_bytes(os.fsencode(each)).decode() for each in folder.split("=", 1))
        except UnicodeDecodeError as error:
            raise InputError(f"The folder {folder!r} gives its rows a cell that is not UTF-8. Rename it.") from error
        if name in cells:
            raise InputError(f"{file} lies in two folders that give its rows the column {name!r}. Rename one.")
        cells[name] = None if cell == _NULL_PARTITION else cell
    return cells
