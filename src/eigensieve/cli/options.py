"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from eigensieve.errors import InputError
from eigensieve.reading.hints import Hints

Reading = Annotated[Hints, Parameter(name="*", group="Reading files", show_default=False)]
Columns = Annotated[tuple[str, ...], Parameter(show_default=False)]
Files = Annotated[tuple[Path, ...], Parameter(show_default=False)]
NO_HINTS = Hints()


def set_threshold(model: Any, threshold: float | None) -> None:
    """Without one, the model keeps its own."""
    if threshold is not None:
        if not hasattr(model, "threshold"):
            raise InputError("--threshold is for two classes, and this model predicts a number. Leave it out.")
        model.set_params(threshold=threshold)
