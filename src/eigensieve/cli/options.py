"""What several commands share: options, and checks on their paths that are made before any work."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from eigensieve.errors import InputError
from eigensieve.files import check_writable
from eigensieve.reading.hints import Hints

Reading = Annotated[Hints, Parameter(name="*", group="Reading files", show_default=False)]
Columns = Annotated[tuple[str, ...], Parameter(show_default=False)]
Files = Annotated[tuple[Path, ...], Parameter(show_default=False)]
NO_HINTS = Hints()


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    from eigensieve.reading.parts import find_parts

    taken = [(part.path, "an input") for path in filter(None, inputs) for part in find_parts(path)]
    for output in filter(None, outputs):
        check_writable(output)
        for path, role in taken:
            if _same_file(output, path):
                raise InputError(f"{output} is {role} as well, and would be overwritten. Choose another path.")
        taken.append((output, "another output"))


def check_csv_output(output: Path | None, inputs: Sequence[Path]) -> None:
    check_outputs([output], inputs)
    if output is not None and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".gz"):
        raise InputError(f"The rows are written as CSV, so {output} would not open. End its name in .csv.")


def _same_file(output: Path, other: Path) -> bool:
    try:
        return output.samefile(other)
    except OSError:  # one of them is not there yet
        return output.resolve() == other.resolve()
