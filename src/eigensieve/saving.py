"""`save` and `load`, for an estimator and for the change to a network. Only the second needs torch."""

import sys
from typing import TYPE_CHECKING, Any, overload

from eigensieve.errors import InputError
from eigensieve.files import PathLike

if TYPE_CHECKING:
    from torch import nn

    from eigensieve.estimators.storage import Estimator
    from eigensieve.kernel.function import Readout
    from eigensieve.linearized import LinearizedModel


def save(model: "Estimator | LinearizedModel", path: PathLike) -> None:
    """Write a model to one safetensors file, which holds no pickle and no rows.

    A file that is already there stays whole if the write fails.

    Parameters
    ----------
    model : estimator or LinearizedModel
        A fitted estimator, or what `adapt` or `solve` returned. Of those two, the file holds the change and not the
        network.
    path : str or Path
        The file.
    """
    if (linearized := sys.modules.get("eigensieve.linearized")) and isinstance(model, linearized.LinearizedModel):
        from eigensieve.adaptation.stored import save_change

        return save_change(model, path)
    from eigensieve.estimators import storage

    if not isinstance(model, storage.Estimator):
        raise InputError(
            f"save takes one of eigensieve's estimators, or what adapt returned, and then a path; got a "
            f"{type(model).__name__}. Store a Pipeline or a search with joblib, and a torch module's state_dict with "
            "torch.save."
        )
    return storage.save(model, path)


@overload
def load(path: PathLike, *, base: Any = None) -> "Estimator": ...
@overload
def load(path: PathLike, *, net: "nn.Module", readout: "Readout | None" = None) -> "LinearizedModel": ...
def load(
    path: PathLike, *, net: "nn.Module | None" = None, readout: "Readout | None" = None, base: Any = None
) -> "Estimator | LinearizedModel":
    """Read what `save` wrote. Loading runs no code from the file.

    Parameters
    ----------
    path : str or Path
        The file.
    net : torch.nn.Module, default=None
        For the change to a network: that network, as it was when it was adapted. It is left as it is.
    readout : callable, default=None
        The one that it was adapted with, if any.
    base : estimator, default=None
        For the correction of an estimator: that estimator, as it was then. The file does not hold it.

    Returns
    -------
    estimator or LinearizedModel
        The model as it was saved.
    """
    if net is None:
        from eigensieve.estimators import storage

        return storage.load(path, base)
    from eigensieve.adaptation.stored import load_change

    return load_change(path, net, readout)
