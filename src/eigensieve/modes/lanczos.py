"""Modes from products `F v` alone, with no Jacobian and no matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import pad

from eigensieve.modes.modes import Modes, ParameterModes, decompose
from eigensieve.weights import Sizes

Product = Callable[[Tensor], Tensor]
"""`F v`, for a unit vector or for each row of a block of them."""

_MOST_ITERATIONS, _ITERATIONS_A_LOOK = 80, 4
_SETTLED = 0.01
_PRODUCTS_A_MODE, _SPARE_PASSES = 6, 150
_RESOLVED, _REPEATED = 1e-10, 1e-6  # relative to the top eigenvalue, and to an eigenvalue's own size


def lanczos_modes(
    product: Product, start: Tensor, shapes: Sizes, settles: Callable[[Modes], float], *, keep_null: bool = False
) -> Modes:
    """The modes that `start` has a part in, refined until `settles` of them stops changing.

    The largest are `F`'s own. Each of the others stands for many, so that for any smooth `f`, `start^T f(F) start` is
    about `sum(project(start)^2 f(eigenvalues))`. Only three vectors are held: the directions cost a second run.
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


@dataclass(frozen=True)
class Leading:
    """The eigenvectors are `basis^T rotation`."""

    values: Tensor
    residuals: Tensor  # relative to the values
    basis: Tensor  # (products, size): the vectors that were multiplied, in order
    rotation: Tensor


def leading_pairs(
    product: Product,
    like: Tensor,
    k: int,
    tolerance: float,
    generator: torch.Generator,
    told: Callable[[int], None],
    width: int = 2,
) -> Leading:
    """The `k` largest eigenpairs, by Lanczos's method on blocks of vectors, which are the rows of `product`'s argument.

    A block finds an eigenvalue at most as often as it has vectors. Where that may be the limit, a wider one
    starts again.
    """
    basis, band = like.new_empty(0, len(like)), like.new_empty(0, 0)
    onward, most = basis, min(len(like), _PRODUCTS_A_MODE * k + _SPARE_PASSES * width)
    told(0)
    while True:
        block = _orthonormal_beside(basis, onward, min(width, len(like) - len(basis)), generator)
        basis, images = torch.cat([basis, block]), product(block)
        overlaps = images @ basis.T
        band, onward = torch.cat([pad(band, (0, len(block))), overlaps]), images - overlaps @ basis
        values, rotation = (each.flip(-1)[..., :k] for each in torch.linalg.eigh(band))
        least = _RESOLVED * values[0].clamp(min=torch.finfo(values.dtype).tiny)
        residuals = (rotation[-len(block) :].T @ onward).norm(dim=1) / values.clamp(min=least)
        settled = values[residuals <= tolerance]
        told(len(settled))
        repeats = ((settled[:, None] - settled).abs() <= _REPEATED * settled).sum(1)
        is_crowded = bool(((repeats >= width) & (settled > values[-1] * (1 + _REPEATED) + least)).any())
        if (
            len(basis) == len(like)
            or (len(basis) >= most and len(values) == k)
            or (len(settled) == k and not is_crowded)
        ):
            return Leading(values.clamp(min=0), residuals, basis, rotation)
        if is_crowded:
            return leading_pairs(product, like, k, tolerance, generator, told, min(3 * width, k + 1))


def _orthonormal_beside(basis: Tensor, vectors: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` rows that span `vectors`, or lie anywhere once nothing is left of those but rounding."""
    block = torch.randn(count, basis.shape[1], generator=generator, dtype=torch.float64).to(basis)
    if len(vectors):
        _, sizes, axes = torch.linalg.svd(vectors, full_matrices=False)
        block = torch.where(sizes[:count, None] > 0, axes[:count] + torch.finfo(block.dtype).eps * block, block)
    for _ in range(3):
        block = torch.linalg.qr((block - block @ basis.T @ basis).T).Q.T
    return block
