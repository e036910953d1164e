"""Variance components: how much each of several kernels explains of the residuals, within independent groups."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from eigensieve.stats.intervals import Floats

_BELOW_NOISE, _DEVIATION = 3.0, 2.0  # of the prior on each kernel's log variance


class Groups:
    """Padded to one size, so that all are solved at once."""

    def __init__(self, features: Sequence[Mapping[str, Floats]], residuals: Sequence[Floats]) -> None:
        """For each group: its rows' features in named blocks, and their (rows, outputs) residuals."""
        size, self.names = max(map(len, residuals)), [*features[0], "noise"]
        self.is_row = np.arange(size) < np.array([len(each) for each in residuals])[:, None]
        self.residuals = np.zeros((len(residuals), size, residuals[0].shape[1]))
        self.residuals[self.is_row] = np.concatenate(residuals)
        self._kernels = np.zeros((len(self.names), len(residuals), size, size))
        for group, blocks in enumerate(features):
            rows = len(residuals[group])
            self._kernels[:, group, :rows, :rows] = [*(each @ each.T for each in blocks.values()), np.eye(rows)]

    def covariance(self, variances: Mapping[str, float]) -> Floats:
        padding = np.eye(self.is_row.shape[1]) * ~self.is_row[:, None]
        return np.tensordot([variances[name] for name in self.names], self._kernels, 1) + padding

    def most_probable(self, outputs: slice) -> dict[str, float]:
        """The variances that these outputs share."""
        residuals = self.residuals[..., outputs]
        total, count = np.log(np.square(residuals[self.is_row]).mean() + 1e-12), residuals.shape[2]
        sizes = self._kernels.trace(axis1=2, axis2=3).sum(1) / self.is_row.sum() + 1e-12
        centres = total - np.log(sizes) - _BELOW_NOISE * (np.arange(len(sizes)) < len(sizes) - 1)

        def objective(logs: Floats) -> tuple[float, Floats]:
            covariance = self.covariance(dict(zip(self.names, np.exp(logs), strict=True)))
            precision, z = np.linalg.inv(covariance), (logs - centres) / _DEVIATION
            duals = precision @ residuals
            value = (duals * residuals).sum() + count * np.linalg.slogdet(covariance)[1].sum() + z @ z
            slopes = np.tensordot(self._kernels, count * precision - duals @ duals.swapaxes(1, 2), 3) * np.exp(logs)
            return value / 2, slopes / 2 + z / _DEVIATION

        bounds, options = np.column_stack([centres - 8, centres + 6]), {"ftol": 1e-5, "maxiter": 30}
        found = scipy.optimize.minimize(objective, centres, jac=True, bounds=bounds, options=options).x
        return dict(zip(self.names, np.exp(found).tolist(), strict=True))
