"""The error for a mistake that the user can put right, and checks on the arguments that many calls take."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class InputError(ValueError):
    """Data, a file or an argument cannot be used. The message says what was seen and what to change."""


class PeerError(InputError):
    """Another process of the same job met an error, and reports it itself."""


@contextmanager
def requiring_torch(call: str) -> Iterator[None]:
    """Around the imports that an install for serving lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise InputError(
            f"{call} needs torch, which is not installed here. Install it, or do this elsewhere."
        ) from error


def check_counts(**given: object) -> None:
    for name, value in given.items():
        if not is_count(value):
            raise InputError(f"{name} is {value!r}. Make it a whole number of at least 1.")


def check_seed(seed: object) -> None:
    if not is_seed(seed):
        raise InputError(f"seed is {seed!r}. Make it a whole number from 0.")


def check_numbers(rule: str, holds: Callable[[float], bool], **given: object) -> None:
    for name, value in given.items():
        if not (isinstance(value, Real) and math.isfinite(value) and holds(float(value))):
            raise InputError(f"{name} is {value!r}. Make it a finite number that is {rule}.")


def unless_none(**optional: object) -> dict[str, object]:
    return {name: value for name, value in optional.items() if value is not None}


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def is_seed(value: object) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) < 2**63
