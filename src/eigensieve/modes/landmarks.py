"""The modes of all training rows, found in the span of a few landmark rows."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from eigensieve.kernel.block import Tangent, Weights
from eigensieve.kernel.contraction import Total
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.modes.spectrum import decompose
from eigensieve.parallel.group import together
from eigensieve.parallel.shares import agreed, summed

_ROUGH_CUTOFF = 1e-7  # of the largest eigenvalue; whitening a weaker direction would magnify the rounding


@dataclass(frozen=True)
class Modes:
    """Orthonormal directions in parameter space that diagonalise the Fisher matrix of the training rows.

    Either the Jacobians have all the model's outputs and a mode has one coefficient, or they have a single output
    whose kernel the model's outputs share, and each of those has its own column of coefficients.
    """

    landmarks: Jacobian
    weights: Weights
    basis: Tensor  # (landmarks * outputs, modes): each mode as a combination of the landmarks' gradients
    eigenvalues: Tensor  # (modes,), descending
    pull: Tensor  # (modes, columns): the gradient of the training rows' log density along each mode

    def features(self, jacobian: Jacobian) -> Tensor:
        """How far a unit step along each mode moves each output: (rows * outputs, modes)."""
        return jacobian.gram(self.landmarks, self.weights) @ self.basis

    def fold(self, coefficients: Tensor) -> Tangent:
        """The change of weights, one per column, that has the effect of (modes, columns) coefficients."""
        return self.landmarks.rmatvec(
            (self.basis @ coefficients).T.unflatten(1, self.landmarks.outputs.shape), self.weights
        )


@dataclass(frozen=True)
class Chunk:
    """Some training rows, with the derivatives of their log density in the Jacobian's outputs."""

    jacobian: Jacobian
    gradient: Tensor  # (rows * outputs, columns)
    curvature: Tensor  # (rows, outputs, outputs)


def find_modes(
    landmarks: Jacobian, weights: Weights, chunks: Iterable[Chunk], columns: int = 1, *, rough: bool = False
) -> Modes:
    """One pass over each process's training rows; memory does not grow with their number.

    `rough` halves the work: the kernel is multiplied out in single precision, and summed before it is whitened.
    """
    span = decompose(landmarks.gram(weights=weights))
    kept = span.eigenvalues > _ROUGH_CUTOFF * rough * span.eigenvalues[:1]
    whitening = agreed((span.eigenvectors / span.eigenvalues.sqrt())[:, kept])
    against, size = (landmarks.rounded(), len(whitening)) if rough else (landmarks, whitening.shape[1])
    total, pull = Total.square(size, whitening), whitening.new_zeros(size, columns)
    with together():
        for chunk in chunks:
            if rough:
                features = chunk.jacobian.rounded().gram(against, weights).to(whitening)
            else:
                features = chunk.jacobian.gram(against, weights) @ whitening
            total.add_dense(features.T, _times_curvature(chunk, features).T, 1.0)
            pull.addmm_(features.T, chunk.gradient)
    fisher, pull = summed(total.finished()), summed(pull)
    if rough:
        fisher, pull = whitening.T @ fisher @ whitening, whitening.T @ pull
    spectrum = decompose(fisher, keep_null=True)
    rotation = spectrum.eigenvectors
    return Modes(landmarks, weights, whitening @ rotation, spectrum.eigenvalues, rotation.T @ pull)


def _times_curvature(chunk: Chunk, features: Tensor) -> Tensor:
    if chunk.curvature.shape[1] == 1:
        return chunk.curvature[:, 0] * features
    return (chunk.curvature @ features.unflatten(0, chunk.jacobian.outputs.shape)).flatten(0, 1)
