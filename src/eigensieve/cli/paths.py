"""Checks on a command's paths, made before any work."""

from pathlib import Path

from eigensieve.errors import InputError
from eigensieve.files import check_writable


def check_output(output: Path, *inputs: Path | None) -> None:
    check_writable(output)
    if output.exists() and any(path is not None and path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input as well as the output, and would be overwritten. Choose another path.")
