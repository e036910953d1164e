"""Work that predicting does not need, such as the report. A search over settings never pays for it."""

from collections.abc import Callable
from threading import RLock
from typing import Any, Generic, TypeVar

from eigensieve.kernel.defaults import own_defaults
from eigensieve.parallel.group import alone

T = TypeVar("T")


class Later(Generic[T]):
    """A value that is worked out when it is first asked for, by one process alone. A pickle holds only the value."""

    def __init__(self, job: Callable[[], T]) -> None:
        self._job, self._lock = job, RLock()

    def __call__(self) -> T:
        with self._lock, own_defaults(), alone():
            value = self._job()
            self._job = lambda: value  # which frees all that the job held
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return known, (self(),)


def known(value: T) -> Later[T]:
    return Later(lambda: value)
