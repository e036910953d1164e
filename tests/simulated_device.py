"""A second device for machines that have none. It computes on the CPU, and refuses to mix devices as CUDA does.

Registering it cannot be undone, so import this only in a process of its own.
"""

from functools import partial
from itertools import chain
from operator import attrgetter

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
torch.autograd.set_multithreading_enabled(False)
torch.__future__.set_swap_module_params_on_conversion(True)  # a plain tensor's `data` cannot become a subclass's

DEVICE, CPU, aten = torch.device("simulated:0"), torch.device("cpu"), torch.ops.aten
COPIES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)

copies_to_the_cpu = []
generator_devices = {}
held = attrgetter("held")


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return run(func, *args, **kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.held = other.held

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin

    def __repr__(self):
        return f"DeviceTensor({self.held})"


class Generator(torch.Generator):
    """Always a CPU generator underneath. Operations see only that, so its device is looked up by its address."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        generator_devices[self._cdata] = torch.device(device)

    @property
    def device(self):
        return generator_devices[self._cdata]


def mapped(kind, change, value):
    """torch's own `tree_map_only` would take most of the time."""
    if isinstance(value, list | tuple):
        return type(value)([mapped(kind, change, each) for each in value])
    return change(value) if isinstance(value, kind) else value


def run(func, *args, **kwargs):
    check_devices(func, args, kwargs)
    stays = kwargs.get("device") != CPU
    options = kwargs | ({"device": CPU} if "device" in kwargs else {})
    plain_args = mapped(DeviceTensor, held, args)
    plain_options = {name: mapped(DeviceTensor, held, each) for name, each in options.items()}
    dense = aten.zeros.default if func is aten._efficientzerotensor.default else func  # that one has no storage
    result = dense(*plain_args, **plain_options)
    if not stays or (func.overloadpacket is aten.copy_ and not isinstance(args[0], DeviceTensor)):
        copies_to_the_cpu.append(result.shape)
        return result
    return return_and_correct_aliasing(func, args, kwargs, mapped(torch.Tensor, DeviceTensor, result))


def check_devices(func, args, kwargs):
    if func.overloadpacket in COPIES:
        return
    if func.overloadpacket in INDEXING:  # indices may be on the CPU
        args = (args[0], *args[2:])
    given = (each if isinstance(each, list | tuple) else [each] for each in (*args, *kwargs.values()))
    for each in chain.from_iterable(given):
        if isinstance(each, torch.Tensor) and not isinstance(each, DeviceTensor) and each.dim():
            raise RuntimeError(f"{func} got a tensor of shape {tuple(each.shape)} on the CPU, beside one on {DEVICE}")
        if isinstance(each, torch._C.Generator) and generator_devices.get(each._cdata, CPU) == CPU:
            raise RuntimeError(f"{func} got a generator on the CPU for a tensor on {DEVICE}")


torch.Generator = Generator
FALLBACK, KERNELS = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
FALLBACK.fallback(run, "PrivateUse1")
# `torch.tensor` reaches these by a route that skips both the fallback and the subclass.
for operation in (aten.empty.memory_format, aten.empty_strided.default, aten.copy_.default):
    KERNELS.impl(operation, partial(run, operation), "PrivateUse1")
