"""Checking the device that a user names."""

import torch

from eigensieve.errors import InputError


def usable_device(name: str | torch.device) -> torch.device:
    try:
        torch.zeros(1, dtype=torch.float64, device=name).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {name!r} cannot be used ({str(error).splitlines()[0]}). Name 'cpu', or a GPU that torch "
            "can see and that has float64, such as 'cuda' or 'cuda:1'."
        ) from error
    return torch.device(name or "cpu")
