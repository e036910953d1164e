"""Which files a command may replace: never an input, and without --overwrite only output of its own kind.

Labels exist nowhere but in the file that they were typed into, so any file that leaves a doubt is kept.
"""

import csv
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from eigensieve.errors import InputError
from eigensieve.files import POOL_ROW, check_writable, unescaped

_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".gz")


class OutputKind(NamedTuple):
    name: str
    recognises: Callable[[Path], bool]


def check_outputs(outputs: Sequence[tuple[Path | None, OutputKind]], inputs: Sequence[Path], overwrite: bool) -> None:
    from eigensieve.reading.parts import find_parts

    taken = [(part.path, "an input") for path in inputs for part in find_parts(path)]
    for output, kind in outputs:
        if output is None:
            continue
        check_writable(output)
        for path, role in taken:
            if _same_file(output, path):
                raise InputError(f"{output} is {role} as well, and would be overwritten. Choose another path.")
        taken.append((output, "another output"))
        if not overwrite and _has_content(output) and not _is_of(kind, output):
            raise _refusal(output, f"exists, and is not {kind.name}")


def check_columns(output: Path | None, copied: Iterable[str], overwrite: bool) -> None:
    """For a table that passed `check_outputs`, once it is known which columns may have been `copied` to it.

    They are those that the input fills. Only that tells them from a column that somebody added or filled in.
    """
    if output is None or overwrite or not _has_content(output):
        return
    header = list(map(unescaped, next(rows := _rows(output))))
    own, copied = 1 if header[0] == POOL_ROW else _predicted_columns(header), set(copied)
    added = [
        place for place, name in enumerate(header) if place >= own and (name not in copied or name in header[:place])
    ]
    try:
        filled = next((place for row in rows for place in added if row and row[place]), None) if added else None
    except (csv.Error, UnicodeError):
        filled = added[0]
    if filled is not None:
        raise _refusal(output, f"has cells in the column {header[filled]!r}, which may be labels")


def check_suffix(output: Path | None, *formats: str) -> None:
    if output is not None and (suffix := output.suffix.lower()) in _OTHER_FORMATS and suffix not in formats:
        raise InputError(f"The rows cannot be written as {suffix}. End its name in {' or '.join(formats)}: {output}.")


def _refusal(output: Path, problem: str) -> InputError:
    return InputError(f"{output} {problem}. What it holds would be lost. Choose another path, or pass --overwrite.")


def _same_file(output: Path, other: Path) -> bool:
    try:
        return output.samefile(other)
    except OSError:  # one of them is not there yet
        return output.resolve() == other.resolve()


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _is_of(kind: OutputKind, path: Path) -> bool:
    with suppress(Exception):  # each format's reader has its own, and all mean that the file is something else
        return kind.recognises(path)
    return False


def _is_model(path: Path) -> bool:
    from safetensors import safe_open

    with safe_open(path, framework="numpy") as file:
        header = file.metadata()
    return header["format"] == "eigensieve" and "change" not in json.loads(header["parts"])  # that is a network's


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**14)
    return start.startswith(b"<!doctype html>") and b": eigensieve report</title>" in start


def _is_predictions(path: Path) -> bool:
    """Strictly as predict writes them. A spreadsheet that saved them may have had labels typed over them."""
    import pyarrow.csv

    with path.open("rb") as file:
        first = file.readline(2**20)
        if not first.startswith(b"prediction,") or first.endswith(b"\r\n"):
            return False
        file.seek(0)
        quoting = pyarrow.csv.ParseOptions(newlines_in_values=True)
        one = pyarrow.csv.ConvertOptions(include_columns=["prediction"], column_types={"prediction": "string"})
        for _ in pyarrow.csv.open_csv(file, parse_options=quoting, convert_options=one):
            pass  # it raises at a row with a cell too many
    return _predicted_columns(next(_rows(path))) > 1


def _predicted_columns(header: list[str]) -> int:
    if header[1:3] == ["low", "high"]:
        return 3
    return 1 + len(list(takewhile(lambda name: name.startswith("probability_"), header[1:])))


def _is_blank_sheet(path: Path) -> bool:
    header = next(rows := _rows(path))
    return header[0] == POOL_ROW and all(len(row) == len(header) and row[0].isdecimal() and not row[-1] for row in rows)


def _rows(path: Path) -> Iterator[list[str]]:
    """Every cell. The usual reader would pass over notes, titles and other sheets, where labels may be."""
    if not zipfile.is_zipfile(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator = file.read(len(POOL_ROW) + 1).partition(POOL_ROW)[2] or ","
            file.seek(0)
            yield from csv.reader(file, delimiter=separator, strict=True)
        return
    from python_calamine import CalamineWorkbook

    with zipfile.ZipFile(path) as archive, CalamineWorkbook.from_path(path) as book:
        if len(book.sheet_names) == 1 and not any("comment" in name.lower() for name in archive.namelist()):
            for row in book.get_sheet_by_index(0, load_merged_cells=False).to_python():
                yield [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]


MODEL = OutputKind("a model that fit or update saved", _is_model)
REPORT = OutputKind("an eigensieve report", _is_report)
PREDICTIONS = OutputKind("a file of predictions as predict wrote it", _is_predictions)
TO_CHECK = OutputKind("safe to replace, as someone may have checked labels in it", lambda _: False)
BLANK_SHEET = OutputKind("a sheet of suggestions with nothing filled in", _is_blank_sheet)
