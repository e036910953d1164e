"""The least-squares problem of one step: `A` is the whitened Jacobian, and `r` the whitened residual."""

from functools import cached_property

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.modes.exact import KernelModes, kernel_modes
from eigensieve.modes.filters import floor_of
from eigensieve.modes.gains import Evidence, Filter, gains_of
from eigensieve.objective.loss import Scoring
from eigensieve.optim.ridge import Ridge
from eigensieve.parallel.shares import shared_gram
from eigensieve.weights import flatten, unflatten

LARGEST_MATRIX = 20_000  # past this, the eigendecomposition takes over 10 GB and many minutes


class Batch:
    """Factored when first asked, then applied to many residuals. A `damping` is relative to the mean eigenvalue."""

    def __init__(self, jacobian: Jacobian, scoring: Scoring) -> None:
        self.jacobian, self.outputs, self.scoring = jacobian, jacobian.outputs, scoring
        self.objective, self.targets = scoring.objective, scoring.targets
        self.whitening = self.objective.whitening(self.outputs, self.targets)
        self.parameters = sum(shape.numel() for shape in jacobian.shapes.values())

    @cached_property
    def modes(self) -> KernelModes:
        return kernel_modes(self.jacobian, self._kernel, self.whitening, self._gradient(self.outputs))

    @cached_property
    def ridge(self) -> Ridge:
        """Among the parameters or the rows, whichever are fewer."""
        if self.parameters < min(self.outputs.numel(), LARGEST_MATRIX):
            return Ridge.among_parameters(self.jacobian, self.whitening)
        return Ridge.among_rows(self.jacobian, self._kernel, self.whitening)

    @cached_property
    def _kernel(self) -> Tensor:
        if (size := self.outputs.numel()) > LARGEST_MATRIX:
            rows, outputs = self.outputs.shape
            raise InputError(
                f"{rows} rows with {outputs} outputs each make a kernel of size {size}, too large to decompose. Pass "
                f"at most {LARGEST_MATRIX // outputs} rows at a time; NaturalGradient can draw them with fisher_rows."
            )
        return shared_gram(self.jacobian)

    @property
    def has_modes(self) -> bool:
        """Whether they have been found already."""
        return "modes" in vars(self)

    @property
    def eigenvalues(self) -> Tensor:
        return self.modes.eigenvalues

    def residual(self, outputs: Tensor | None = None) -> Tensor:
        """`U^T r`, at the Fisher's own outputs or at later ones on the same rows."""
        return self._along_modes(self.whitened(self.outputs if outputs is None else outputs))

    def whitened(self, outputs: Tensor) -> Tensor:
        """`r`, of shape (rows, outputs)."""
        return self.whitening.residual(self._gradient(outputs))

    def push(self, step: Tensor) -> Tensor:
        """`A v`, for a vector of parameters."""
        return self.whitening.apply(self.jacobian.matvec(unflatten(step, self.jacobian.shapes)))

    def fit_by_modes(self, residual: Tensor, damping: float, gains: Tensor | float = 1.0) -> Tensor:
        """`A^T U diag(gains / (e + ridge)) U^T residual`, as a vector of parameters."""
        moves = gains * self.shrinkage(damping) * self._along_modes(residual)
        return flatten(self.tangent(moves), self.jacobian.shapes)

    def shrinkage(self, damping: float) -> Tensor:
        """The share of each mode's residual that a full step removes."""
        return self.eigenvalues / (self.eigenvalues + damping * self.modes.mean_eigenvalue)

    def tangent(self, moves: Tensor) -> Tangent:
        """The smallest change of the weights that moves the outputs this far along each mode."""
        return self.modes.as_update(moves / self.eigenvalues.sqrt())

    def gains(self, filter: Filter | None, trusted: "Batch | None", damping: float, lr: float) -> Tensor:
        asked = None if trusted is None else self._asked_by(trusted, damping, floor_of(filter) / len(self.outputs))
        return gains_of(filter, Evidence(self.eigenvalues, self.residual(), asked, lr))

    def _along_modes(self, whitened: Tensor) -> Tensor:
        return whitened.flatten() @ self.modes.vectors[:, : len(self.eigenvalues)]

    def _asked_by(self, trusted: "Batch", damping: float, floor_per_row: float) -> Tensor:
        """The residual from which these rows would move each mode as the trusted rows' own fit moves it."""
        own, theirs = (each._fitted_share(damping, floor_per_row) for each in (self, trusted))
        own_fit, their_fit = self.tangent(own * self.residual()), trusted.tangent(theirs * trusted.residual())
        # Going through the difference cancels the rounding that would swamp the smallest modes when the fits agree.
        apart = self.modes.project({name: their_fit[name] - own_fit[name] for name in own_fit})
        return self.residual() + self.eigenvalues.sqrt() * apart / own

    def _fitted_share(self, damping: float, floor_per_row: float) -> Tensor:
        return self.shrinkage(damping) * torch.clamp(self.eigenvalues / (floor_per_row * len(self.outputs)), max=1)

    def _gradient(self, outputs: Tensor) -> Tensor:
        """In nats, so that under squared error the eigenvalues are the tangent kernel's own."""
        return self.objective.gradient(outputs, self.targets) / self.objective.nat
