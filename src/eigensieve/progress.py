"""How long jobs tell an observer where they are, since the library never prints."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of the stage, the units of it that are done, and their total."""


def silent(stage: str, done: int, total: int) -> None:
    """The observer that ignores everything."""
