"""The modes of all training rows, found in the span of a few landmark rows."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from eigensieve.kernel import Jacobian, Tangent, Weights
from eigensieve.modes.likelihoods import LogDensity
from eigensieve.modes.spectrum import decompose


@dataclass(frozen=True)
class Modes:
    """Orthonormal directions in parameter space that diagonalise the Fisher matrix of the training rows.

    The Jacobians have one output. Each of the model's outputs has its own coefficient on every mode.
    """

    landmarks: Jacobian
    weights: Weights
    basis: Tensor  # (landmarks, modes): each mode as a combination of the landmarks' gradients
    eigenvalues: Tensor  # (modes,), descending
    pull: Tensor  # (modes, outputs): the gradient of the training rows' log density along each mode

    def features(self, jacobian: Jacobian) -> Tensor:
        """How far a unit step along each mode moves each row: (rows, modes)."""
        return jacobian.gram(self.landmarks, self.weights) @ self.basis

    def fold(self, coefficients: Tensor) -> Tangent:
        """The change of weights, one per output, that has the effect of (modes, outputs) coefficients."""
        return self.landmarks.rmatvec((self.basis @ coefficients).T.unsqueeze(-1), self.weights)


def find_modes(landmarks: Jacobian, weights: Weights, chunks: Iterable[tuple[Jacobian, LogDensity]]) -> Modes:
    """One pass over the training rows; memory does not grow with their number."""
    span = decompose(landmarks.gram(weights=weights))
    whitening = span.eigenvectors / span.eigenvalues.sqrt()
    fisher = whitening.new_zeros(whitening.shape[1], whitening.shape[1])
    pull = whitening.new_zeros(())
    for jacobian, density in chunks:
        features = jacobian.gram(landmarks, weights) @ whitening
        fisher.addmm_(features.T, features * density.curvature)
        pull = pull + features.T @ density.gradient
    spectrum = decompose(fisher, keep_null=True)
    rotation = spectrum.eigenvectors
    return Modes(landmarks, weights, whitening @ rotation, spectrum.eigenvalues, rotation.T @ pull)
