"""The estimators' arguments, checked."""

from typing import TYPE_CHECKING

import numpy as np

from eigensieve.errors import InputError, is_seed

if TYPE_CHECKING:
    import torch


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    """Unlike scikit-learn's own helper, this never draws from the global generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None:
        return int(np.random.default_rng().integers(2**63))
    if is_seed(random_state):
        return int(random_state)
    raise InputError(f"random_state is {random_state!r}. Make it None, a RandomState or a whole number from 0.")


def usable_device(name: "str | int | torch.device | None") -> "torch.device":
    import torch

    try:
        torch.zeros(1, dtype=torch.float64, device=name).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {name!r} cannot be used ({str(error).splitlines()[0]}). Name 'cpu', or a GPU that torch "
            "can see and that has float64, such as 'cuda' or 'cuda:1'."
        ) from error
    return torch.device("cpu" if name is None else name)
