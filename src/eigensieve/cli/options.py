"""Options that several commands share."""

from typing import Annotated

from cyclopts import Parameter

from eigensieve.tables.hints import Hints

Reading = Annotated[Hints, Parameter(name="*", group="Reading files")]
NO_HINTS = Hints()
