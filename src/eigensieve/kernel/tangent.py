"""The tangent kernel as a matrix."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from eigensieve.errors import InputError, check_counts, unless_none
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.data import gather_inputs
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.memory import require_memory
from eigensieve.kernel.rows import Inputs, check_finite, count_rows, take_rows


@own_defaults()
def tangent_kernel(
    net: nn.Module,
    x: Inputs | DataLoader[Any],
    x2: Inputs | DataLoader[Any] | None = None,
    dtype: torch.dtype = torch.float64,
    *,
    readout: Readout | None = None,
    chunk_rows: int | None = None,
) -> Tensor:
    """The kernel `J(x) J(x2)^T`, of shape (rows * outputs, rows2 * outputs) with the output running fastest.

    Parameters
    ----------
    net : torch.nn.Module
        Any module. It runs in evaluation mode and in `dtype`, and is left as it was.
    x : Tensor, tuple or dict of Tensors, or DataLoader
        A tensor, or a tuple (positional arguments) or dict (keyword arguments) of tensors, or a DataLoader.
    x2 : like x, default=None
        Other rows; `x` itself by default.
    dtype : torch.dtype, default=torch.float64
        float32 is faster, but resolves far fewer of the small eigenvalues.
    readout : callable, default=None
        Picks the outputs from what the module returns.
    chunk_rows : int, default=None
        How many rows are differentiated at a time. By default, as many as fit the memory budget.

    Returns
    -------
    Tensor
        The kernel.
    """
    check_counts(**unless_none(chunk_rows=chunk_rows))
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise InputError(f"dtype is {dtype!r}. Make it torch.float64, or torch.float32 for speed.")
    linearization = Linearization(net, readout, dtype)
    left = gather_inputs(x, net, linearization.function)
    right = left if x2 is None else gather_inputs(x2, net, linearization.function)
    size = linearization.measure(left)
    shape = torch.Size([count_rows(left), size.outputs, count_rows(right), size.outputs])
    require_memory(
        shape.numel() * dtype.itemsize,
        linearization.device,
        f"A kernel of {shape[:2].numel():,} x {shape[2:].numel():,}",
        "Pass a subset of the rows as x2, or a readout that picks fewer outputs. adapt needs no full kernel.",
    )

    total = Total(torch.zeros(shape, dtype=dtype, device=linearization.device), symmetric=x2 is None)
    for rows, windows in total.windows(chunk_rows or size.chunk_rows):
        jacobian = linearization.jacobian(take_rows(left, rows))
        for columns in windows:
            window = total.window(rows, columns)
            jacobian.add_gram(
                jacobian if window.symmetric else linearization.jacobian(take_rows(right, columns)), None, window
            )
    kernel = total.finished()
    check_finite(kernel, "The module's gradients overflow or are undefined: the kernel's entries")
    return kernel
