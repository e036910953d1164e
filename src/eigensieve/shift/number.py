"""From a number's left-out outputs on each scale to its mean and its prediction intervals."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
import torch

from eigensieve.encoding.scales import LogScale, Scales
from eigensieve.linearized import LinearizedUpdate
from eigensieve.reading.cells import Floats
from eigensieve.serving.spread import MOST_LOG_RATIO, QUANTILE_LEVELS, TRAINING_ROWS_COUNTED, VaryingSpread
from eigensieve.shift import hyperpriors
from eigensieve.shift.conditioning import group_totals
from eigensieve.shift.posterior import Posterior, weigh
from eigensieve.shift.table import TableFit
from eigensieve.source.linearized import nearest
from eigensieve.source.model import HeldOut
from eigensieve.stats.tails import TRAINING_WORTH

_RATIO_ROWS, _STRETCH, _FITS_USED = 200, 2.5, 16
_FEW_ROWS = 10


def mixed_scales(scales: Scales, training: HeldOut, own: HeldOut, groups: torch.Tensor | None) -> tuple[Scales, Floats]:
    """The scales averaged by their squared error in the label's own units, and the left-out means of that average."""
    if scales.log is None:
        return scales, scales.mean(own.outputs)
    on_own = len(own.weights) / (len(own.weights) + TRAINING_WORTH)
    smearing = on_own * _smearing(own, scales.log) + (1 - on_own) * _smearing(training, scales.log)
    scales, shares = replace(scales, smearing=smearing), [1.0] if scales.log_share == 1 else hyperpriors.LOG_SHARES
    training_means, means = (
        np.stack([replace(scales, log_share=s).mean(each.outputs) for s in shares]) for each in (training, own)
    )
    log_densities = torch.from_numpy(_log_densities(own, means))
    log_weights = TRAINING_WORTH * torch.from_numpy(
        _log_densities(training, training_means).mean(1)
    ) + log_densities.sum(1)
    weights, without_row = (each.numpy() for each in weigh(log_weights, group_totals(log_densities, groups)))
    return replace(scales, log_share=float(weights @ shares)), (without_row * means).sum(0)


def _smearing(rows: HeldOut, log: LogScale) -> float:
    """Rows count by their level, as they do in the squared error."""
    levels = np.minimum(rows.outputs[:, 1] * log.unit + log.centre, log.top)
    shares, residuals = rows.weights * np.exp(levels - levels.max()), (rows.labels - rows.outputs)[:, 1] * log.unit
    return float(scipy.special.logsumexp(residuals, b=shares / shares.sum()) - shares @ residuals / shares.sum())


def _log_densities(rows: HeldOut, means: Floats) -> Floats:
    """Of each row under each of (candidates, rows) means."""
    squares = rows.weights * np.square(rows.labels[:, 0] - means)
    return -hyperpriors.LOG_SHARE_TEMPERING * squares / (2 * squares.mean(1).min() + 1e-100)


def log_variance_ratio(posterior: Posterior, fit: TableFit, continuous: int) -> tuple[LinearizedUpdate, Floats]:
    """As coefficients, which hold no rows; and each trusted row's, had it been left out.

    The coefficients are fitted to the trusted rows, to typical training rows, and to those moved further out.
    """
    trusted = torch.as_tensor(posterior.trusted.x)
    near = torch.cat([trusted[:_RATIO_ROWS], fit.typical])
    is_continuous = torch.arange(near.shape[1], device=near.device) < continuous
    others = torch.cat([fit.typical, near.lerp(trusted.mean(0), 1 - _STRETCH).where(is_continuous, near)])
    variance = torch.cat([posterior.left_out_variance, posterior.variance(others, _FITS_USED)])
    ratios = (variance / posterior.noise(torch.cat([trusted, others]), _FITS_USED)).log().clamp(0, MOST_LOG_RATIO)
    fitted = torch.cat([ratios[: len(trusted)][:_RATIO_ROWS], ratios[len(trusted) :]])
    jacobian = fit.model.jacobian(torch.cat([trusted[:_RATIO_ROWS], others]))
    update = nearest(jacobian, fit.kernels["untrained"] | fit.kernels["additive"], fitted)
    return update, ratios[: len(trusted), 0].cpu().numpy()


@dataclass(frozen=True)
class Residuals:
    """Of rows under a fit that lacks them."""

    values: Floats
    levels: Floats
    log_ratios: Floats
    weights: Floats

    @classmethod
    def of(cls, rows: HeldOut, scales: Scales, means: Floats, log_ratios: Floats | float = 0.0) -> "Residuals":
        return cls(rows.labels[:, 0] - means, scales.level(means), np.zeros_like(means) + log_ratios, rows.weights)

    def slope(self, centre: float, deviation: float) -> float:
        """Of the log noise variance on the levels, under a normal prior. It goes by sizes, not squares."""
        slopes = centre + deviation * (z := np.linspace(-4, 4, 161))
        levels, sizes = self.levels - np.average(self.levels, weights=self.weights), np.abs(self.values)
        log_sizes = np.log(self.weights * sizes / np.exp(self.log_ratios / 2) + 1e-100) - slopes[:, None] * levels / 2
        return float(
            scipy.special.softmax(-self.weights.sum() * scipy.special.logsumexp(log_sizes, 1) - z**2 / 2) @ slopes
        )


def fitted_spread(training: Residuals, trusted: Residuals | None) -> VaryingSpread:
    """The trusted rows give the size. They are too few for the slope and the shape, so the training rows help."""
    slope, own = training.slope(*hyperpriors.NOISE_SLOPE), trusted or training
    slope = slope if trusted is None else trusted.slope(slope, hyperpriors.NOISE_SLOPE_DRIFT)
    levels = np.r_[training.levels, own.levels]
    shape = VaryingSpread(slope, (float(levels.min()), float(levels.max())), float(own.weights.sum()), ())
    z_training, z = (each.values / shape.deviations(each.levels, each.log_ratios) for each in (training, own))
    training_size, size = (
        np.average(abs(v), weights=w) + 1e-100 for v, w in ((z_training, training.weights), (z, own.weights))
    )
    on_training = TRAINING_ROWS_COUNTED / (len(z) + TRAINING_ROWS_COUNTED) if len(z) < _FEW_ROWS else 0
    wanted = size + max(training_size - size, 0) * on_training

    values = np.r_[z_training * wanted / training_size, z * wanted / size]
    weights = np.r_[TRAINING_WORTH * training.weights / training.weights.sum(), own.weights][order := values.argsort()]
    places = ((weights.cumsum() - weights / 2) / weights.sum())[weights > 0]
    quantiles = np.interp(QUANTILE_LEVELS, places, values[order][weights > 0])
    return replace(shape, quantiles=tuple(quantiles.tolist())).widened()
