"""The modes of all training rows, found in the span of a few landmark rows."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from eigensieve.kernel import Jacobian, Tangent, Weights
from eigensieve.modes.spectrum import decompose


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


def find_modes(landmarks: Jacobian, weights: Weights, chunks: Iterable[Chunk]) -> Modes:
    """One pass over the training rows; memory does not grow with their number."""
    span = decompose(landmarks.gram(weights=weights))
    whitening = span.eigenvectors / span.eigenvalues.sqrt()
    fisher = whitening.new_zeros(whitening.shape[1], whitening.shape[1])
    pull = whitening.new_zeros(())
    for chunk in chunks:
        features = chunk.jacobian.gram(landmarks, weights) @ whitening
        fisher.addmm_(features.T, (chunk.curvature @ features.unflatten(0, chunk.jacobian.outputs.shape)).flatten(0, 1))
        pull = pull + features.T @ chunk.gradient
    spectrum = decompose(fisher, keep_null=True)
    rotation = spectrum.eigenvectors
    return Modes(landmarks, weights, whitening @ rotation, spectrum.eigenvalues, rotation.T @ pull)
