"""The labelled rows of one step, resolved into their modes."""

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs
from eigensieve.labelled import Labelled
from eigensieve.modes.exact import kernel_modes
from eigensieve.modes.filters import floor_of
from eigensieve.modes.gains import Evidence, Filter, gains_of
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import shared_gram

# Past this, the eigendecomposition takes over 10 GB and many minutes.
_LARGEST_KERNEL = 20_000


class Batch:
    """Factored once, applied to many residuals. Every `damping` is relative to the kernel's mean eigenvalue."""

    def __init__(self, linearization: Linearization, rows: Labelled[Inputs], objective: Objective) -> None:
        self.objective = objective
        jacobian = linearization.jacobian(rows.x)
        self.outputs = jacobian.outputs
        self.targets = objective.targets(rows.y, self.outputs)
        _check_size(*self.outputs.shape)
        self.whitening = objective.whitening(self.outputs, self.targets)
        self.modes = kernel_modes(jacobian, shared_gram(jacobian), self.whitening, self._gradient(self.outputs))
        self.eigenvalues = self.modes.eigenvalues

    def mean_loss(self, outputs: Tensor) -> float:
        return float(self.objective.loss(outputs, self.targets).mean())

    def residual(self, outputs: Tensor | None = None) -> Tensor:
        """`U^T r`, at the Fisher's own outputs or at later ones on the same rows."""
        residual = self.whitened(self.outputs if outputs is None else outputs)
        return residual.flatten() @ self.modes.vectors[:, : len(self.eigenvalues)]

    def whitened(self, outputs: Tensor) -> Tensor:
        """`r`, of shape (rows, outputs)."""
        return self.whitening.residual(self._gradient(outputs))

    def shrinkage(self, damping: float) -> Tensor:
        """The share of each mode's residual that a full step removes."""
        return self.eigenvalues / (self.eigenvalues + damping * self.modes.mean_eigenvalue)

    def tangent(self, moves: Tensor) -> Tangent:
        """The smallest change of the weights that moves the outputs this far along each mode."""
        return self.modes.fold(moves / self.eigenvalues.sqrt())

    def gains(self, filter: Filter | None, trusted: "Batch | None", damping: float, lr: float) -> Tensor:
        asked = None if trusted is None else self._asked_by(trusted, damping, floor_of(filter) / len(self.outputs))
        return gains_of(filter, Evidence(self.eigenvalues, self.residual(), asked, lr))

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


def _check_size(rows: int, outputs: int) -> None:
    if rows * outputs > _LARGEST_KERNEL:
        raise InputError(
            f"{rows} rows with {outputs} outputs each make a kernel of size {rows * outputs}, too large to decompose. "
            f"Pass at most {_LARGEST_KERNEL // outputs} rows at a time; NaturalGradient can draw them with fisher_rows."
        )
