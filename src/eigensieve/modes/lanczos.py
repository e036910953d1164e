"""Modes from products `F v` alone, with no Jacobian and no matrix."""

from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from eigensieve.modes.modes import Modes, ParameterModes, decompose
from eigensieve.weights import Sizes

Product = Callable[[Tensor], Tensor]
"""`F v`, for a unit vector of parameters."""

_MOST_ITERATIONS, _ITERATIONS_A_LOOK = 80, 4
_SETTLED = 0.01


def lanczos_modes(
    product: Product, start: Tensor, shapes: Sizes, settles: Callable[[Modes], float], *, keep_null: bool = False
) -> Modes:
    """The modes that `start` pulls on, refined until `settles` of them stops changing.

    The largest are `F`'s own. Each of the others stands for many, so that for any smooth `f`, `start^T f(F) start` is
    about `sum(pull^2 f(eigenvalues))`. Only three vectors are held: the directions cost a second run.
    """
    length = float(start.norm())
    if length == 0:
        return ParameterModes(start[:0], start[:0], shapes, lambda: start[:, None][:, :0])
    diagonal: list[float] = []
    beside: list[float] = []

    def so_far() -> Modes:
        count, band = len(diagonal), start.new_tensor(beside[:-1])
        matrix = start.new_tensor(diagonal).diag() + band.diag(1) + band.diag(-1)
        eigenvalues, rotation = decompose(matrix, keep_null=keep_null)

        def directions() -> Tensor:
            vectors = [vector for vector, _, _ in islice(_recurrence(product, start / length), count)]
            return torch.stack(vectors, dim=1) @ rotation

        return ParameterModes(eigenvalues, length * rotation[0], shapes, directions)

    last = 0.0
    for _, own, onward in islice(_recurrence(product, start / length), _MOST_ITERATIONS):
        diagonal.append(own)
        beside.append(onward)
        if not onward > 1e-7 * max(diagonal):
            break
        if len(diagonal) % _ITERATIONS_A_LOOK == 0:
            if abs((latest := settles(so_far())) - last) <= _SETTLED * last:
                break
            last = latest
    return so_far()


def _recurrence(product: Product, vector: Tensor) -> Iterator[tuple[Tensor, float, float]]:
    """Each Lanczos vector, with its two entries of the tridiagonal matrix."""
    previous, onward = torch.zeros_like(vector), 0.0
    while True:
        following = product(vector)
        own = float(following @ vector)
        following -= own * vector + onward * previous
        onward = float(following.norm())
        yield vector, own, onward
        previous, vector = vector, following / onward
