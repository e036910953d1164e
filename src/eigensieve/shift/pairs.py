"""The posterior's mean on any rows, had two trusted labels been left out."""

import torch
from torch import Tensor

from eigensieve.kernel.rows import Inputs, row_slices
from eigensieve.modes.leverage import left_out_residuals
from eigensieve.shift.conditioning import Conditioned
from eigensieve.shift.posterior import Posterior
from eigensieve.shift.prior import Scaled
from eigensieve.shift.propagation import first_observations, settled_observations
from eigensieve.shift.terms import Points

_NUMBERS_AT_ONCE = 2**23


class WithoutPairs:
    """Exact at the mean hyperparameters, for a kernel that outputs share. A pair's first row takes its group along."""

    def __init__(self, posterior: Posterior, pairs: Tensor) -> None:
        """`pairs` are (2, pairs) places among the trusted rows."""
        self._learned, self._scaled = posterior.prior.learned, Scaled(posterior.prior, posterior.trusted)
        shift, weights = self._scaled.shift, posterior.draws.log_weights.softmax(0)
        self.factors, self.variances = (weights @ each for each in shift.split(posterior.draws.hyperparameters))
        self._temperature = weights @ posterior.draws.temperatures
        process = shift.process(torch.cat([self.factors, self.variances.log()]))
        state = Conditioned(
            process, settled_observations(process, first_observations(process, shift), shift), shift.free
        )

        precision, (first, second) = state.precision, pairs
        groups = torch.arange(len(precision), device=pairs.device) if shift.groups is None else shift.groups
        self._duals = state.duals.new_empty(len(first), *state.duals.shape)
        for group in groups[first].unique():
            rows, own = groups == group, groups[first] == group
            spread, others = left_out_residuals(precision[rows][:, rows], precision[rows]), second[own]
            duals, rest = (
                state.duals - spread.T @ state.duals[rows],
                precision[others] - precision[others][:, rows] @ spread,
            )
            pivots = rest.gather(1, others[:, None]).masked_fill(rows[others, None], torch.inf)
            self._duals[own] = duals - rest[..., None] * (duals[others] / pivots)[:, None]

    def outputs(self, x: Inputs, pairs: Tensor) -> Tensor:
        """Of each row, without the pair that has this place."""
        points, scaled = Points(self._learned, x), self._scaled
        mean = points.under(self._learned.update) + torch.tensordot(self.factors, scaled.means(points), dims=1)
        kernel = torch.tensordot(self.variances, scaled.kernels(points, scaled.trusted), dims=1)
        for rows in row_slices(len(pairs), _NUMBERS_AT_ONCE // self._duals[0].numel() + 1):
            mean[rows] += (kernel[rows, None] @ self._duals[pairs[rows]])[:, 0]
        return mean / self._temperature
