"""Sums of matrix products by NumPy, each product on a thread of its own.

torch has no product of a matrix with its own transpose, which is half the work of any other. On AMD processors its
library also uses half the vector width that NumPy's does.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

_MOST_THREADS = 32  # OpenBLAS keeps buffers for a fixed number of callers
_MOST_ENTRIES = 2**20  # each product makes a whole matrix
_LEAST_MULTIPLICATIONS = 2**29  # torch's threads spin for some milliseconds before they give way
_ONE_AT_A_TIME = Lock()  # the limit on threads holds for the whole process
_libraries = cache(ThreadpoolController)


def threads_for(total: Tensor, depth: int) -> int:
    """How many threads should share a product of this `depth` that is added to `total`. 0 leaves it to torch."""
    is_possible = total.is_cpu and total.dtype in (torch.float32, torch.float64)
    is_quicker = total.numel() <= _MOST_ENTRIES and total.numel() * depth >= _LEAST_MULTIPLICATIONS
    return min(torch.get_num_threads(), _MOST_THREADS) if is_possible and is_quicker else 0


def add_products(
    total: Tensor, product: Callable[[slice], NDArray[np.floating]], parts: Iterable[slice], weight: float, threads: int
) -> None:
    """In the order of `parts`, so that the sum repeats. `product` must not call torch, whose threads would compete."""

    def weighted(part: slice) -> NDArray[np.floating]:
        with np.errstate(all="ignore"):  # as in torch, an overflow shows in the result alone
            return weight * product(part).reshape(values.shape)

    values = total.numpy()
    with _ONE_AT_A_TIME, _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        for each in pool.map(weighted, parts):
            with np.errstate(all="ignore"):
                values += each
