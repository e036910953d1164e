"""The estimators' arguments, checked."""

import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.errors import InputError, is_seed

if TYPE_CHECKING:
    import torch


class Settings(NamedTuple):
    """What a correction needs to know of its estimator."""

    name: str
    random_state: Any
    filter: Any = None
    device: str = "cpu"
    width: int = 128
    is_in_a_pipeline: bool = False


def check_threshold(threshold: object, labels: Labels | None = None) -> None:
    if threshold is None:
        return
    if not isinstance(threshold, numbers.Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"The threshold is {threshold!r}. Make it a probability from 0 to 1, such as 0.2.")
    if labels is not None and getattr(labels, "positive", None) is None:
        predicts = f"has {labels.outputs}" if isinstance(labels, ClassLabels) else "predicts a number"
        raise InputError(f"A threshold is for two classes, and this model {predicts}. Leave it out.")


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
