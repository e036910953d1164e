"""The tangent kernel as a matrix."""

import torch
from torch import Tensor, nn

from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, count_rows, row_slices, take_rows


def tangent_kernel(
    net: nn.Module,
    x: Inputs,
    x2: Inputs | None = None,
    dtype: torch.dtype = torch.float64,
    *,
    readout: Readout | None = None,
    chunk_rows: int = 1024,
) -> Tensor:
    """The kernel `J(x) J(x2)^T`, of shape (rows * outputs, rows2 * outputs) with the output running fastest.

    Args:
        net: Any module. It runs in evaluation mode and in `dtype`, and is left as it was.
        x: A tensor, or a tuple (positional arguments) or dict (keyword arguments) of tensors.
        x2: Other rows; `x` itself by default.
        dtype: float32 is faster, but resolves far fewer of the small eigenvalues.
        readout: Picks the outputs from what the module returns.
        chunk_rows: How many rows are differentiated at a time.
    """
    linearization = Linearization(net, readout, dtype)
    right = x if x2 is None else x2
    blocks: dict[tuple[int, int], Tensor] = {}
    row_chunks, column_chunks = (list(row_slices(count_rows(each), chunk_rows)) for each in (x, right))
    for i, rows in enumerate(row_chunks):
        jacobian = linearization.jacobian(take_rows(x, rows))
        for j, columns in enumerate(column_chunks):
            if x2 is None and j <= i:
                blocks[i, j] = jacobian.gram() if i == j else blocks[j, i].T
            else:
                blocks[i, j] = jacobian.gram(linearization.jacobian(take_rows(right, columns)))
    strips = ([blocks[i, j] for j in range(len(column_chunks))] for i in range(len(row_chunks)))
    return torch.cat([torch.cat(strip, dim=1) for strip in strips])
