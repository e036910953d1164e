"""Every tuned number of the prior: the distribution of each term's hyperparameter, before the trusted labels are seen.

That of a mean function is a factor, and that of a kernel is the logarithm of a variance. The trusted rows only set the
units, and the hyperprior of each variance spans several decades.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from torch import Tensor

from eigensieve.objective.objective import Objective

Case = Literal["shifted", "unshifted", "alone", "indicators"]
"""Deployment differs from training, or does not; the trusted rows stand alone; classes are fitted by least squares."""

Unit = Literal[
    "one", "scale", "lead", "kernel", "intercept", "noise", "group", "quiet", "training", "quiet group", "share"
]
Units = Mapping[Unit, float]
"""As logarithms."""


class Normal(NamedTuple):
    """A normal distribution, in units."""

    centre: float
    deviation: float
    unit: Unit = "one"
    common: float = 0.0  # the deviation of a further part, which all hyperparameters that have one share


Hyperprior = Mapping[Case, Normal]

SCALE: Hyperprior = {  # training may have the pattern right and its strength wrong
    "shifted": Normal(0.0, 1.0, "scale"),
    "unshifted": Normal(0.0, 0.03),
    "indicators": Normal(0.5, 0.5, "lead"),
}
ALTERNATIVE: Hyperprior = {  # a simpler model extrapolates better, and a little of it helps even without a shift
    "shifted": Normal(0.45, 0.4),
    "unshifted": Normal(0.1, 0.15),
    "indicators": Normal(0.1, 0.15, "lead"),
}
KERNEL: Hyperprior = {  # a large shift tends to be large in every kernel at once
    "shifted": Normal(0.0, 1.5, "kernel", common=1.0),
    "unshifted": Normal(-7.0, 0.5, "quiet", common=1.0),
    "indicators": Normal(-2.0, 1.5, "share", common=1.0),
}
# Without a shift, more rows still teach something where training had few.
OPEN_KERNEL: Hyperprior = {**KERNEL, "unshifted": Normal(-3.0, 0.5, "quiet", common=1.0)}
# A kernel that owes nothing to training can stand alone, and must then carry the whole signal.
UNTRAINED_KERNEL: Hyperprior = {**KERNEL, "alone": Normal(2.0, 1.5, "kernel", common=1.0)}
WORDS: Hyperprior = {**UNTRAINED_KERNEL, "shifted": Normal(1.0, 1.0, "kernel"), "unshifted": Normal(-1.0, 1.0, "quiet")}
INTERCEPT: Hyperprior = {  # the mean residual shows its size well
    "shifted": Normal(0.0, 1.0, "intercept"),
    "unshifted": Normal(-6.0, 0.5, "quiet"),
    "alone": Normal(1.0, 1.0, "intercept"),
    "indicators": Normal(-2.0, 1.0, "share"),
}
NOISE: Hyperprior = {  # between the training rows' noise and all of the trusted rows' scatter
    "shifted": Normal(0.0, 1.2, "noise"),
    "unshifted": Normal(0.0, 0.5, "training"),
    "alone": Normal(0.0, 1.5, "noise"),
    "indicators": Normal(-1.5, 1.0, "share"),
}
GROUP: Hyperprior = {  # no smaller than a smooth kernel, or that would learn the groups by heart
    "shifted": Normal(0.0, 1.5, "group"),
    "unshifted": Normal(0.0, 1.5, "quiet group"),
    "alone": Normal(2.0, 1.5, "kernel"),
    "indicators": Normal(-2.0, 1.5, "share"),
}

NO_SHIFT_PROBABILITY = 0.3  # people who gather trusted rows mostly have a reason to
OPEN_BELOW = 10.0  # a table's mode is open if it is weaker than this many rows
NOISE_SLOPE = (0.0, 1.0)  # its mean and deviation before training, in log variance per deviation of the label
NOISE_SLOPE_DRIFT = 0.5  # the deviation of the intervals' slope from the training rows'

# Sites and periods. The training rows give the variances, and with too few cases these are added, over the noise's.
WIDE = {
    "sites": {"level": 1.0, "scale": 0.1, "slopes": 0.1, "curve": 0.1},
    "drift": {"trend": 0.5, "level": 1.0, "slope": 0.5, "passing": 0.05},
}
WIDE_LOGITS = 0.25  # stands for the noise's variance
WIDE_SPREAD = 1.0  # of the loss between sites, relative to its size
VARIATION_DEVIATIONS = (0.7, 1.5)  # of the log of a factor on those variances: as learned, and with the wide prior
NO_FURTHER_SHIFT_PROBABILITY = 0.8  # where sites or time may explain why there are trusted rows

LOG_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of the fit in logarithms, in the prediction
LOG_SHARE_TEMPERING = 0.5  # squared errors have heavy tails, so a few rows tell less than a Gaussian's would

NEW_CLASS_LOGIT = -3.0  # of a class that training lacked, where the others' are about 0 on average
LOGITS_PER_INDICATOR = 7.0  # a fitted indicator of 1 stands for about this much of a lead in logits
STACKED_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of least squares, in a stack with the softmax fit
SHARPNESS_DEVIATION = 0.3  # of the log of a factor on all of a stack's logits

# The rest is for a network that comes already trained.
ADAPTED_OPEN_BELOW = 1.0  # it has seen its rows many times, so a mode as strong as one of them is settled
LEAST_ERROR_SHARE = 0.05  # of its error on the trusted rows: that on its own rows may be far below the noise
LOGITS_OPEN_BELOW = 0.1  # it is sure of most rows, so its Fisher matrix is far smaller than its kernel
LOGIT_CANDIDATES = (  # the factor on its logits, the shift's variance, the intercept's, and the log odds
    (1.0, 0.01, 0.005, 0.5),  # no shift
    (0.6, 0.05, 0.1, 0.0),  # it is merely too sure, as most large networks are away from home
    (0.4, 0.05, 0.1, 0.0),
    (0.25, 0.05, 0.1, 0.0),
    (1.5, 0.3, 0.15, -1.0),
    (1.0, 1.0, 0.5, 0.0),  # the intercept is large at first: a change of class shares alone must be within reach
    (0.5, 1.0, 0.5, 0.0),
    (0.15, 3.0, 0.5, 0.0),
    (1.0, 6.0, 0.6, 0.0),
    (0.5, 8.0, 0.8, 0.0),
    (0.5, 30.0, 3.0, 0.0),
    (0.15, 30.0, 3.0, 0.0),
    (0.3, 120.0, 10.0, 0.0),  # nearly starting again
)
LEFT_OUT_TEMPERING = 1 / 3  # a few confident mistakes make most of a left-out loss, so it tells less than it seems to

# Logits have a natural unit. Their noise is small, as the labels' own randomness is in the softmax.
_LOGIT_UNITS: Units = {"scale": math.log(0.3), "kernel": -2, "intercept": -1, "noise": -4, "quiet": 0, "training": -4}


def units_of(base: Tensor, targets: Tensor, inliers: Tensor, objective: Objective, training_error: float) -> Units:
    """`base` are the source model's outputs on the trusted rows."""
    own = _number_units(targets - base, inliers, training_error) if objective.has_noise else _LOGIT_UNITS
    lead = float((base.amax(1) - base.mean(1)).mean())
    return {
        **own,
        "one": 0.0,
        "group": max(own["noise"] - 1, own["kernel"]),
        "quiet group": max(own["training"] - 1, own["quiet"] - 3),
        "lead": math.log(0.5 / max(lead, 1.0)),  # the factor that gives the top class an indicator of a half
        "share": -math.log(base.shape[1]),  # about the variance of an indicator
    }


def _number_units(residuals: Tensor, inliers: Tensor, training_error: float) -> Units:
    centre, count = inliers @ residuals / inliers.sum(), float(inliers.sum())
    offset, squares = float(centre.square().mean()), float(inliers @ (residuals - centre).square().mean(1))
    training = training_error + 1e-12 * (offset + squares / count) + 1e-100
    scatter = (squares + training) / count
    return {
        "scale": math.log(0.45),
        "kernel": math.log(scatter) - 2.2,  # each kernel explains about a ninth of the scatter
        "intercept": math.log(offset + scatter / 4),
        "noise": math.log(0.7 * math.sqrt(training * scatter)),
        "quiet": math.log(training),  # an effect that matters as much as the training noise
        "training": math.log(training),
    }
