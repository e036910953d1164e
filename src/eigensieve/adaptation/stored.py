"""A linearised model in a file: its change alone, with a checksum of each tensor of the network that it is for."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eigensieve.adaptation.adapted import AdaptedModel
from eigensieve.errors import InputError
from eigensieve.files import PathLike
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.running import check_module, copy_module
from eigensieve.linearized import LinearizedModel, LinearizedUpdate
from eigensieve.serving.container import Part, read_parts, write_parts
from eigensieve.stats.intervals import Estimate
from eigensieve.weights import set_weights


@own_defaults()
def save_change(fit: LinearizedModel, path: PathLike) -> None:
    """A weight that does not move is stored in place of its change. A new LoRA draws half of its own at random.

    So does a new head, whose start is stored beside its change.
    """
    update, own = fit.update, dict(fit.net.named_parameters())
    unmoved = {name: own[name].detach() for name, each in update.tangent.items() if not each.any()}
    record = {"names": list(update.tangent), "checksums": _checksums(fit.net), "has_readout": fit.readout is not None}
    numbers = {name: each for name, each in fit.named_buffers(recurse=False) if name in fit.state_dict()}
    parts = {
        "change": Part(record, _on_cpu(numbers)),
        "tangent": Part({}, _on_cpu({name: each for name, each in update.tangent.items() if name not in unmoved})),
        "unmoved": Part({"dtype": str(fit.precision).removeprefix("torch.")}, _on_cpu(unmoved)),
        "head": Part({}, _on_cpu({name: own[name] for name in _head_of(fit) if name not in unmoved})),
    }
    write_parts(parts, path)


@own_defaults()
def load_change(path: PathLike, net: nn.Module, readout: Readout | None) -> LinearizedModel:
    if "change" not in (parts := read_parts(path)):
        raise InputError(f"{path} holds a table's model, which has its own network. Leave net= out.")
    check_module(net)
    record, unmoved = parts["change"].record, _tensors(parts["unmoved"])
    if record["has_readout"] and readout is None:
        raise InputError(f"{path} was fitted with a readout, which is code and not in the file. Pass it as readout=.")
    restored = unmoved | (_tensors(parts["head"]) if "head" in parts else {})
    _check_network(record["checksums"], net, restored, path)
    net, dtype = copy_module(net), getattr(torch, parts["unmoved"].record["dtype"])
    set_weights(net, restored)
    changes = _tensors(parts["tangent"]) | {name: torch.zeros_like(each, dtype=dtype) for name, each in unmoved.items()}
    device = dict(net.named_parameters())[record["names"][0]].device
    numbers = {name: each.to(device) for name, each in _tensors(parts["change"]).items()}
    update = LinearizedUpdate(
        numbers["scale"], {name: changes[name].to(device) for name in record["names"]}, numbers["intercept"]
    )
    if "loss_estimate" not in numbers:
        return LinearizedModel(net, update, readout)
    return AdaptedModel(net, update, readout, Estimate(*numbers["loss_estimate"].tolist()))


def _head_of(fit: LinearizedModel) -> list[str]:
    """The free weights of the Linear layer for the outputs, and of a hidden one that feeds it, as in transformers."""
    free = {id(each): name for name, each in fit.net.named_parameters() if name in fit.update.tangent}
    layers = [each for each in fit.net.modules() if isinstance(each, nn.Linear) and id(each.weight) in free]
    if not layers:
        return []
    head = ([each for each in layers if each.out_features == fit.intercept.numel()] or layers)[-1]
    before = [each for each in layers[: layers.index(head)][-1:] if each.out_features == head.in_features]
    # A first layer is no head, and its checksum is what tells a small network from another.
    parts = [head, *(each for each in before if each.weight is not next(fit.net.parameters()))]
    return [free[id(each)] for part in parts for each in part.parameters() if id(each) in free]


def _check_network(expected: Mapping[str, str], net: nn.Module, restored: Mapping[str, Tensor], path: object) -> None:
    found = _checksums(net)
    if apart := sorted(expected.keys() ^ found.keys()):
        fault = f"{'lacks' if apart[0] in expected else 'also has'} {apart[0]!r}"
    elif apart := [name for name, each in restored.items() if net.state_dict()[name].shape != each.shape]:
        fault = f"has another shape in {apart[0]!r}"
    elif apart := [name for name in expected if name not in restored and expected[name] != found[name]]:
        fault = f"has other values in {apart[0]!r}"
    else:
        return
    raise InputError(
        f"{path} holds a change to another network: this one {fault}, and differs in {len(apart)} tensors in all. "
        "Pass the network exactly as it was when it was adapted. Only a new head or LoRA may differ."
    )


def _checksums(net: nn.Module) -> dict[str, str]:
    """Of the values in float32, so that the device and a wider type do not count."""
    tensors = {name: each for name, each in net.state_dict(keep_vars=True).items() if isinstance(each, Tensor)}
    return {
        name: f"{hashlib.sha256(_values(each)).hexdigest()[:16]}{list(each.shape)}" for name, each in tensors.items()
    }


def _values(tensor: Tensor) -> bytes:
    real = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach().to_dense()
    return real.to("cpu", torch.float32).numpy().tobytes()


def _tensors(part: Part) -> dict[str, Tensor]:
    return {name: torch.from_numpy(each) for name, each in part.arrays.items()}


def _on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    """In a type that NumPy has."""
    wide = {name: each.to("cpu", torch.promote_types(each.dtype, torch.float32)) for name, each in tensors.items()}
    return {name: each.detach().numpy() for name, each in wide.items()}
