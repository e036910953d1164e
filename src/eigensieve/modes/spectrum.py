"""The one eigendecomposition, with the one rank cutoff."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spectrum:
    eigenvalues: Tensor  # (modes,), descending
    eigenvectors: Tensor  # (size, modes)


def decompose(matrix: Tensor, *, keep_null: bool = False) -> Spectrum:
    """The modes of a positive semi-definite matrix.

    Those that rounding alone could have made are left out or, with `keep_null`, given an eigenvalue of zero.
    """
    eigenvalues, eigenvectors = (part.flip(-1) for part in torch.linalg.eigh(matrix))
    resolved = eigenvalues > eigenvalues[:1].clamp(min=0) * len(matrix) * torch.finfo(matrix.dtype).eps
    if keep_null:
        return Spectrum(eigenvalues * resolved, eigenvectors)
    return Spectrum(eigenvalues[resolved], eigenvectors[:, resolved])
