"""`top_modes`: the largest modes of the tangent kernel, from products with the Jacobian alone."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.data import DataLoader

from eigensieve.errors import InputError, check_counts, check_numbers, check_seed
from eigensieve.kernel.data import gather_inputs
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.memory import require_memory
from eigensieve.kernel.products import Products
from eigensieve.kernel.rows import Inputs, check_finite, take_rows, tensors_of
from eigensieve.labelled import Labelled
from eigensieve.modes.lanczos import Leading, leading_pairs
from eigensieve.parallel.group import together
from eigensieve.parallel.shares import Shard, own_share, pooled, summed
from eigensieve.progress import Progress, silent

_SINGLE_FROM = 1e8  # entries of the Jacobian
_SINGLE_RESOLVES = 1e-4  # of the top eigenvalue
_GUARDED_ROWS, _SLOTS_AT_ONCE = 4, 2**14


@dataclass(frozen=True)
class TopModes:
    """The kernel's largest eigenvalues, and whether they were found to the tolerance.

    Attributes
    ----------
    eigenvalues : Tensor of shape (k,)
        In descending order.
    eigenvectors : Tensor of shape (rows * outputs, k)
        Orthonormal, with the output running fastest.
    residuals : Tensor of shape (k,)
        How far each pair is from exact, relative to its eigenvalue.
    converged : bool
        Whether all of those are within the tolerance.
    """

    eigenvalues: Tensor
    eigenvectors: Tensor = field(repr=False)
    residuals: Tensor = field(repr=False)
    converged: bool


@own_defaults()
@torch.no_grad()
def top_modes(
    net: nn.Module,
    x: Inputs | DataLoader[Any],
    k: int,
    *,
    readout: Readout | None = None,
    tolerance: float = 1e-4,
    seed: int = 0,
    progress: Progress | None = None,
) -> TopModes:
    """The `k` largest eigenvalues of `tangent_kernel(net, x)` and their eigenvectors, without that matrix.

    Under a process group, each process passes its share of the rows. All get the modes of all rows, in rank order.

    Parameters
    ----------
    net : torch.nn.Module
        Any module. It runs in evaluation mode, and is left as it was.
    x : Tensor, tuple or dict of Tensors, or DataLoader
        A tensor, a tuple or dict of tensors, or a DataLoader.
    k : int
        How many modes.
    readout : callable, default=None
        Picks the outputs from what the module returns.
    tolerance : float, default=1e-4
        For each pair's residual, relative to its eigenvalue. The eigenvalue's error is about its square.
    seed : int, default=0
        For the starting vectors.
    progress : callable, default=None
        Called with a stage, the modes that have converged, and `k`.

    Returns
    -------
    TopModes
        The eigenvalues and eigenvectors.
    """
    check_counts(k=k)
    check_seed(seed)
    check_numbers("above 0 and below 1", lambda value: 0 < value < 1, tolerance=tolerance)
    network = Linearization(net, readout)
    with together():
        x = gather_inputs(x, net, network.function)
        check_finite(x, "The inputs")
    if (own := own_share(Labelled(x, torch.zeros(len(tensors_of(x)[0]))) or None)) is None:
        raise InputError("The inputs have no rows. Pass at least one.")
    sample, shard = take_rows(pooled(own.take(slice(_GUARDED_ROWS))).x, slice(_GUARDED_ROWS)), Shard.of(len(own))
    network.jacobian(sample)  # which refuses a module whose rows depend on each other
    precise = Products(network, own.x, sample)
    slots = shard.total * precise.outputs
    if k > min(slots, precise.parameters):
        raise InputError(
            f"k is {k}, but {slots:,} outputs in all and {precise.parameters:,} parameters have at most "
            f"{min(slots, precise.parameters):,} modes. Ask for fewer."
        )
    needed = 8 * (4 * k + 40) * (slots + min(slots, precise.parameters))
    require_memory(needed, network.device, f"Finding {k} modes", "Ask for fewer, or pass fewer rows.")

    def found_by(products: Products) -> TopModes:
        generator = torch.Generator().manual_seed(int(seed))
        return _found(products, shard, k, tolerance, generator, network.device, progress or silent)

    # Rounding averages out over many rows, so single precision is enough for modes that are not far below the top.
    modes = None
    if slots * precise.parameters >= _SINGLE_FROM and network.function.module_dtype != torch.float64:
        modes = found_by(Products(Linearization(net, readout, torch.float32), own.x, sample))
    if modes is None or not modes.converged or modes.eigenvalues[-1] < _SINGLE_RESOLVES * modes.eigenvalues[0]:
        modes = found_by(precise)
    if not modes.converged:
        warnings.warn(
            f"top_modes did not converge: a residual is {float(modes.residuals.max()):.1g} of its eigenvalue. The "
            "eigenvalues may be too small. Ask for fewer modes, or raise tolerance.",
            stacklevel=4,
        )
    return modes


def _found(
    products: Products,
    shard: Shard,
    k: int,
    tolerance: float,
    generator: torch.Generator,
    device: torch.device,
    progress: Progress,
) -> TopModes:
    """Among the parameters, where a product takes one pass, or among the rows if those are fewer."""
    start, slots = shard.start * products.outputs, shard.total * products.outputs
    own, pushed = slice(start, start + shard.rows * products.outputs), []

    def of_all(changes: Tensor) -> Tensor:
        return summed(pad(changes, (own.start, slots - own.stop)))

    def among_rows(vectors: Tensor) -> Tensor:
        return of_all(products.push(summed(products.pull(vectors[:, own])))).double()

    def among_parameters(vectors: Tensor) -> Tensor:
        pushed.append(products.push(vectors, pulled := torch.zeros_like(vectors)))
        return summed(pulled)

    def leading(product: Any, size: int) -> Leading:
        like = torch.empty(size, dtype=torch.float64, device=device)
        return leading_pairs(
            product, like, k, tolerance, generator, lambda done: progress("Finding the modes", done, k)
        )

    if slots <= products.parameters:
        pairs = leading(among_rows, slots)
        vectors = pairs.basis.T @ pairs.rotation
    else:
        pairs = leading(among_parameters, products.parameters)
        used = torch.cat(pushed)[-len(pairs.basis) :]
        changes = of_all(torch.cat([pairs.rotation.T @ part.double() for part in used.split(_SLOTS_AT_ONCE, 1)], 1))
        vectors = torch.linalg.qr(changes.T).Q
    largest = vectors.gather(0, vectors.abs().argmax(0, keepdim=True))  # the sign is free, so it is fixed
    return TopModes(pairs.values, vectors * largest.sign(), pairs.residuals, bool(pairs.residuals.max() <= tolerance))
