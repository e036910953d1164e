"""Prediction intervals that vary by row. All values are in the label's standard units.

A row's deviation grows with its predicted level, as the noise does, and with its *doubt*: the logarithm of the
posterior's variance over the noise's. The residuals over their deviations then have one distribution.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor

from eigensieve.linearized import Fold
from eigensieve.posterior import beliefs
from eigensieve.posterior.posterior import Posterior
from eigensieve.posterior.tails import level_slope
from eigensieve.tabular.training_fit import TrainingFit, nearest

_LEVELS = np.linspace(0, 1, 401)
_MOST_DOUBT = 5.0
_SLOPE = 0.7  # its standard deviation, so that a 90% interval allows for a column that is the label itself
_DOUBT_ROWS, _STRETCH, _FITS_USED = 200, 2.5, 16
_FEW_ROWS, _MORE_ROWS = 10, 3  # so few may all be lucky, so the training error counts as some more


@dataclass(frozen=True)
class Residuals:
    """Of rows under a fit that lacks them."""

    values: Tensor
    levels: Tensor
    doubts: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Spread:
    slope: float  # of the log variance on the level
    levels: tuple[float, ...]  # the lowest and the highest that were seen
    rows: float  # that the size rests on
    quantiles: tuple[float, ...]  # of the residuals over their deviations, evenly spaced from the least to the largest

    @classmethod
    def of(cls, training: Residuals, trusted: Residuals | None) -> Self:
        """The trusted rows give the size. They are too few for the slope and the shape, so the training rows help."""
        slope, own = _slope(training, beliefs.NOISE_SLOPE), trusted or training
        slope = slope if trusted is None else _slope(trusted, (slope, beliefs.NOISE_SLOPE_DRIFT))
        levels = torch.cat([training.levels, own.levels])
        shape = cls(slope, (float(levels.min()), float(levels.max())), float(own.weights.sum()), ())
        z_training, z = (each.values / shape._deviations(each.levels, each.doubts) for each in (training, own))
        usual, size = (
            float(w @ v.abs() / w.sum()) + 1e-100 for v, w in ((z_training, training.weights), (z, own.weights))
        )
        wanted = size + max(usual - size, 0) * _MORE_ROWS / (len(z) + _MORE_ROWS) if len(z) < _FEW_ROWS else size

        values, order = torch.cat([z_training * wanted / usual, z * wanted / size]).sort()
        weights = torch.cat([beliefs.TRAINING_WORTH * training.weights / training.weights.sum(), own.weights])[order]
        places = ((weights.cumsum(0) - weights / 2) / weights.sum())[weights > 0]
        quantiles = np.interp(_LEVELS, places.cpu().numpy(), values[weights > 0].cpu().numpy())
        return cls(slope, shape.levels, shape.rows, tuple(quantiles.tolist()))

    def offsets(self, levels: Tensor, doubts: Tensor, overshoot: Tensor, coverage: float) -> Tensor:
        """From the mean to the (rows, 2) bounds.

        Past the values of the fit, predictions go flat and the label may not. So the bounds allow for a slope of about
        one standard deviation of the label for each of a column's.
        """
        low, high = np.interp([(1 - coverage) / 2, (1 + coverage) / 2], _LEVELS, self.quantiles)
        # The size is itself an estimate, as it is for Student's t.
        widening = scipy.special.stdtrit(self.rows + _MORE_ROWS, (1 + coverage) / 2) / scipy.special.ndtri(
            (1 + coverage) / 2
        )
        ends = (low + high) / 2 + widening * (high - low) / 2 * np.array([-1, 1])
        offsets = self._deviations(levels, doubts)[:, None] * levels.new_tensor(ends)
        slopes = (offsets.diff() / 2).clamp(min=float(scipy.special.ndtri((1 + coverage) / 2)) * _SLOPE)
        return offsets + slopes * overshoot[:, None] * offsets.new_tensor([-1, 1])

    def _deviations(self, levels: Tensor, doubts: Tensor) -> Tensor:
        return ((self.slope * (levels.clamp(*self.levels) - self.levels[1]) + doubts.clamp(0, _MOST_DOUBT)) / 2).exp()


def doubt_of(posterior: Posterior, fit: TrainingFit) -> tuple[Fold, Tensor]:
    """The doubt as weights, which hold no rows, and each trusted row's doubt had it been left out.

    The weights are fitted to the trusted rows, to some training rows, and to those moved further out.
    """
    trusted = torch.as_tensor(posterior.trusted.x)
    near = torch.cat([trusted[:_DOUBT_ROWS], fit.typical[:_DOUBT_ROWS]])
    continuous = torch.arange(near.shape[1], device=near.device) < fit.net.shape.continuous
    others = torch.cat([fit.typical[:_DOUBT_ROWS], near.lerp(trusted.mean(0), 1 - _STRETCH).where(continuous, near)])
    variance = torch.cat([posterior.left_out_variance, posterior.variance(others, _FITS_USED)])
    doubts = (variance / posterior.noise(torch.cat([trusted, others]), _FITS_USED)).log().clamp(0, _MOST_DOUBT)
    fitted = torch.cat([doubts[: len(trusted)][:_DOUBT_ROWS], doubts[len(trusted) :]])
    jacobian = fit.probe.jacobian(torch.cat([trusted[:_DOUBT_ROWS], others]))
    return nearest(jacobian, {**fit.kernels["untrained"], **fit.kernels["additive"]}, fitted), doubts[: len(trusted), 0]


def _slope(rows: Residuals, belief: tuple[float, float]) -> float:
    return level_slope(rows.values / (rows.doubts / 2).exp(), rows.levels, rows.weights, belief)
