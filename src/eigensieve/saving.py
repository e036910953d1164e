"""`save` and `load`, for an estimator and for the change to a network. Only the first loads scikit-learn."""

from typing import TYPE_CHECKING, overload

from torch import nn

from eigensieve.adaptation.stored import model_from, parts_of
from eigensieve.container import read_parts, write_parts
from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.linearized import LinearizedModel

if TYPE_CHECKING:
    from eigensieve.tabular.estimators import Estimator


@own_defaults()
def save(model: "Estimator | LinearizedModel", path: PathLike) -> None:
    """Write one safetensors file, with no pickle and no rows. A file already there stays whole if the write fails.

    Of what `adapt` or `solve` returned, the file holds the change and not the network.
    """
    if isinstance(model, LinearizedModel):
        return write_parts(parts_of(model), path)
    from eigensieve.tabular import model_file

    return model_file.save(model, path)


@overload
def load(path: PathLike) -> "Estimator": ...
@overload
def load(path: PathLike, *, net: nn.Module, readout: Readout | None = None) -> LinearizedModel: ...
@own_defaults()
def load(
    path: PathLike, *, net: nn.Module | None = None, readout: Readout | None = None
) -> "Estimator | LinearizedModel":
    """Read what `save` wrote. Loading runs no code from the file.

    Args:
        path: The file.
        net: For the change to a network: that network, as it was when it was adapted. It is left as it is.
        readout: The one that it was adapted with, if any.
    """
    if net is None:
        from eigensieve.tabular import model_file

        return model_file.load(path)
    if "change" not in (parts := read_parts(path)):
        raise InputError(f"{path} holds a table's model, which has its own network. Leave net= out.")
    return model_from(parts, net, readout, path)
