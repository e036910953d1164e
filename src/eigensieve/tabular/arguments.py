"""The estimators' arguments, checked."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from eigensieve.errors import InputError, is_seed, unless_none
from eigensieve.parallel.group import processes
from eigensieve.tabular.inputs import (
    Examples,
    as_examples,
    as_new_table,
    check_alignment,
    with_baseline,
    with_groups,
)


def is_empty_share(X: Any) -> bool:
    return processes() > 1 and X is not None and len(X) == 0


def trusted_examples(X_trusted: Any, y_trusted: Any, trusted_groups: Any, baseline: Any) -> Examples | None:
    if (X_trusted is None) != (y_trusted is None):
        raise InputError("Only one of X_trusted and y_trusted was given. Pass both, or neither.")
    if is_empty_share(X_trusted):
        return None
    if X_trusted is not None:
        check_alignment(X_trusted, "X_trusted", y_trusted=y_trusted, trusted_groups=trusted_groups, baseline=baseline)
        # The report is worked out later, and the caller may change the table before that.
        examples = as_examples(as_new_table(X_trusted, "X_trusted").copy(), y_trusted, "X_trusted")
        examples = replace(examples, labels=examples.labels.copy())
        return with_baseline(with_groups(examples, trusted_groups), baseline)
    for name in unless_none(trusted_groups=trusted_groups, baseline=baseline):
        raise InputError(f"{name} was given without trusted rows. Pass X_trusted and y_trusted too.")
    return None


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    """Unlike scikit-learn's own helper, this never draws from the global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None:
        return int(np.random.default_rng().integers(2**63))
    if is_seed(random_state):
        return int(random_state)
    raise InputError(f"random_state is {random_state!r}. Make it None, a RandomState or a whole number from 0.")


def usable_device(name: str | int | torch.device | None) -> torch.device:
    try:
        torch.zeros(1, dtype=torch.float64, device=name).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {name!r} cannot be used ({str(error).splitlines()[0]}). Name 'cpu', or a GPU that torch "
            "can see and that has float64, such as 'cuda' or 'cuda:1'."
        ) from error
    return torch.device("cpu" if name is None else name)
