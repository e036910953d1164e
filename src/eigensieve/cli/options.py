"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from eigensieve.reading.hints import Hints

Reading = Annotated[Hints, Parameter(name="*", group="Reading files", show_default=False)]
Columns = Annotated[tuple[str, ...], Parameter(show_default=False)]
Files = Annotated[tuple[Path, ...], Parameter(show_default=False)]
NO_HINTS = Hints()
