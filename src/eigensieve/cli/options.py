"""Options that several commands share."""

from typing import Annotated

from cyclopts import Parameter

from eigensieve.tables.hints import Hints

Reading = Annotated[Hints, Parameter(name="*", group="Reading files", show_default=False)]
Columns = Annotated[tuple[str, ...], Parameter(show_default=False)]
NO_HINTS = Hints()
