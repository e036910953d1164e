"""The modes of all training rows, found in the span of a few landmark rows."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from eigensieve.kernel.block import Weights
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, row_slices, take_rows
from eigensieve.modes.leverage import Influence
from eigensieve.modes.modes import RowModes, decompose
from eigensieve.parallel.group import together
from eigensieve.parallel.shares import agreed, summed
from eigensieve.progress import Progress

_ROUGH_CUTOFF = 1e-7  # of the largest eigenvalue; whitening a weaker direction would magnify the rounding
_ROUGH_RIDGE = 1e-8  # of the trace, for the same reason
_SPAN_CUTOFF = 1e-10
_LEAST_PROBABILITY = 0.1  # of the mean, for a row without curvature to be a landmark
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Chunk:
    """Some training rows, with the derivatives of their log density in the Jacobian's outputs."""

    jacobian: Jacobian
    gradient: Tensor  # (rows * outputs, columns)
    curvature: Tensor  # (rows, outputs, outputs)


def landmark_modes(
    landmarks: Jacobian, weights: Weights, chunks: Iterable[Chunk], columns: int = 1, *, rough: bool = False
) -> RowModes:
    """One pass over each process's training rows; memory does not grow with their number.

    `rough` halves the work: the kernel is multiplied out in single precision, and summed before it is whitened.
    """
    if rough:
        return _rough_modes(landmarks, weights, chunks, columns)
    whitening = agreed(_whitening(landmarks, weights, 0))
    fisher, negative_gradient = _sums(
        chunks, lambda each: each.gram(landmarks, weights) @ whitening, whitening, columns
    )
    eigenvalues, rotation = decompose(fisher, keep_null=True)
    return RowModes(eigenvalues, rotation.T @ negative_gradient, landmarks, weights, whitening @ rotation)


def _rough_modes(landmarks: Jacobian, weights: Weights, chunks: Iterable[Chunk], columns: int) -> RowModes:
    """Whitened by Cholesky's method, which is far quicker. Directions that rounding would swamp are shrunk."""
    kernel, rounded = landmarks.gram(weights=weights), landmarks.rounded()
    kernel.diagonal().add_(_ROUGH_RIDGE * kernel.trace())
    factor = agreed(torch.linalg.cholesky(kernel))
    whitened = partial(torch.linalg.solve_triangular, factor, upper=False)
    fisher, negative_gradient = _sums(
        chunks, lambda each: each.rounded().gram(rounded, weights).to(factor), factor, columns
    )
    eigenvalues, rotation = decompose(whitened(whitened(fisher).T), keep_null=True)
    basis = torch.linalg.solve_triangular(factor.T, rotation, upper=True)
    return RowModes(eigenvalues, basis.T @ negative_gradient, landmarks, weights, basis, rough=True)


def _sums(
    chunks: Iterable[Chunk], features_of: Callable[[Jacobian], Tensor], basis: Tensor, columns: int
) -> tuple[Tensor, Tensor]:
    """The Fisher matrix and the negative gradient over all processes, with a feature per column of `basis`."""
    total, negative_gradient = Total.square(basis.shape[1], basis), basis.new_zeros(basis.shape[1], columns)
    with together():
        for chunk in chunks:
            features = features_of(chunk.jacobian)
            total.add_dense(features.T, _times_curvature(chunk, features).T, 1.0)
            negative_gradient.addmm_(features.T, chunk.gradient)
    return summed(total.finished()), summed(negative_gradient)


def landmark_span(
    network: Linearization, x: Inputs, hessian: Tensor, slots: int, generator: torch.Generator, progress: Progress
) -> tuple[Jacobian, Tensor, Tensor]:
    """Landmarks drawn by their curvature, an orthonormal basis of their gradients, and every row's features on it."""
    (rows, outputs, _), curvatures = hessian.shape, hessian.diagonal(dim1=1, dim2=2).sum(1).cpu()
    probabilities = curvatures + _LEAST_PROBABILITY * curvatures.mean() + torch.finfo(hessian.dtype).tiny
    chosen = torch.multinomial(probabilities, min(math.ceil(slots / outputs), rows), generator=generator)
    landmarks = network.jacobian(take_rows(x, chosen))
    basis = _whitening(landmarks, None, _SPAN_CUTOFF)
    features = hessian.new_empty(rows, outputs, basis.shape[1])
    for some in row_slices(rows, network.measure(x).chunk_rows):
        progress("Finding the modes", some.start, rows)
        features[some] = (network.jacobian(take_rows(x, some)).gram(landmarks) @ basis).unflatten(0, (-1, outputs))
    progress("Finding the modes", rows, rows)
    return landmarks, basis, features


def modes_within(span: Jacobian, basis: Tensor, features: Tensor, hessian: Tensor, gradient: Tensor) -> Influence:
    """The modes among the orthonormal directions `J^T basis`. It overwrites the rows' features on them."""
    total = Total.square(basis.shape[1], features)
    for some in row_slices(len(features), _ROWS_AT_ONCE):
        total.add_dense(features[some].flatten(0, 1).T, (hessian[some] @ features[some]).flatten(0, 1).T, 1.0)
    eigenvalues, rotation = decompose(total.finished())
    for part in features.split(_ROWS_AT_ONCE):
        part[..., : len(eigenvalues)] = part @ rotation
    features = features[..., : len(eigenvalues)]
    negative_gradient = -gradient.flatten() @ features.flatten(0, 1)
    return Influence(RowModes(eigenvalues, negative_gradient, span, None, basis @ rotation), features)


def restated(modes: RowModes, landmarks: Jacobian) -> RowModes:
    """The modes of the same Fisher matrix in the span of other landmarks, without the rows that it was summed over."""
    whitening = _whitening(landmarks, modes.weights, _ROUGH_CUTOFF)
    overlaps = whitening.T @ modes.features(landmarks)
    eigenvalues, rotation = decompose(overlaps * modes.eigenvalues @ overlaps.T, keep_null=True)
    return RowModes(
        eigenvalues, rotation.T @ overlaps @ modes.negative_gradient, landmarks, modes.weights, whitening @ rotation
    )


def _whitening(landmarks: Jacobian, weights: Weights | None, cutoff: float) -> Tensor:
    strengths, axes = decompose(landmarks.gram(weights=weights))
    return (axes / strengths.sqrt())[:, strengths > cutoff * strengths[:1]]


def unit_diagonal(norms: Mapping[str, Tensor], prefix: str = "") -> Weights:
    """Weights under which the modules below `prefix` count equally in a kernel, and its mean diagonal is 1.

    `norms` are a Jacobian's `squared_norms`.
    """
    owners = {name: name.rpartition(".")[0] for name in norms if name.startswith(prefix)}
    sizes: defaultdict[str, float] = defaultdict(float)
    for name, owner in owners.items():
        sizes[owner] += float(norms[name].mean())
    # Scaling up a layer that only rounding keeps from zero would scale up that rounding.
    live = {owner: size for owner, size in sizes.items() if size > 1e-16 * max(sizes.values())}
    return {name: 1 / (live[owner] * len(live)) for name, owner in owners.items() if owner in live}


def _times_curvature(chunk: Chunk, features: Tensor) -> Tensor:
    if chunk.curvature.shape[1] == 1:
        return chunk.curvature[:, 0] * features
    return (chunk.curvature @ features.unflatten(0, chunk.jacobian.outputs.shape)).flatten(0, 1)
