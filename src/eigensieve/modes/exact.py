"""All the modes of some rows, from their kernel or from the Fisher matrix itself."""

from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.rows import is_finite
from eigensieve.modes.leverage import Influence
from eigensieve.modes.modes import ParameterModes, RowModes, decompose
from eigensieve.objective.whitening import Whitening
from eigensieve.parallel.shares import shared_gram


@dataclass(frozen=True)
class KernelModes(RowModes):
    """With the whitened kernel's eigenvectors. That kernel is `U diag(eigenvalues) U^T`, if these are all its modes."""

    vectors: Tensor  # `U`: square with the columns of no mode last, or a column for each of some modes
    mean_eigenvalue: float  # of the whole kernel


def kernel_modes(jacobian: Jacobian, kernel: Tensor, whitening: Whitening, gradient: Tensor) -> KernelModes:
    """`gradient` is the loss's, in the rows' outputs."""
    shape = jacobian.outputs.shape
    whitened = check_trace(whitening.on_both_sides(kernel))
    eigenvalues, vectors = decompose(whitened, keep_null=True)
    eigenvalues = eigenvalues[: int(eigenvalues.count_nonzero())]
    scaled = vectors[:, : len(eigenvalues)] / eigenvalues.sqrt()
    basis = whitening.transpose(scaled.T.unflatten(1, shape)).flatten(1).T
    negative_gradient = -gradient.flatten() @ kernel @ basis
    return KernelModes(
        eigenvalues, negative_gradient, jacobian, None, basis, vectors, float(whitened.diagonal().mean())
    )


def check_trace(matrix: Tensor) -> Tensor:
    if not is_finite(matrix.trace()):
        raise InputError("The module's gradients are NaN or overflow on these rows. Scale the inputs or weights.")
    return matrix


def exact_influence(jacobian: Jacobian, hessian: Tensor, gradient: Tensor) -> Influence:
    """The modes, found among the rows or the parameters, whichever are fewer, and each row's part in them."""
    shape, parameters = jacobian.outputs.shape, sum(each.numel() for each in jacobian.shapes.values())
    if shape.numel() < parameters:
        kernel = shared_gram(jacobian)
        among_rows = kernel_modes(jacobian, kernel, Whitening.of(hessian), gradient)
        features = (kernel @ among_rows.basis).unflatten(0, shape)
        unresolved = kernel.view(shape + shape).diagonal(0, 0, 2).permute(2, 0, 1) - features @ features.mT
        # At full rank this is rounding alone, which a small ridge would magnify.
        full_rank = len(among_rows.eigenvalues) == len(kernel)
        return Influence(among_rows, features, torch.zeros_like(unresolved) if full_rank else unresolved)

    dense = jacobian.dense()
    eigenvalues, directions = decompose(dense.flatten(0, 1).T @ (hessian @ dense).flatten(0, 1))
    features = dense @ directions
    negative_gradient = -torch.tensordot(gradient, features, dims=2)
    modes = ParameterModes(eigenvalues, negative_gradient, jacobian.shapes, lambda: directions)
    return Influence(
        modes, features, dense @ dense.mT - features @ features.mT if len(eigenvalues) < parameters else None
    )
