"""Every tuned number of the prior: what is believed about each term's setting before the trusted labels are seen.

A trend's setting is a factor, and an effect's is the logarithm of a variance. The trusted rows only set the units, and
each belief about a variance spans several decades.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from torch import Tensor

from eigensieve.objective.objective import Objective

Case = Literal["shifted", "unshifted", "alone", "indicators"]
"""Deployment differs from training, or does not; the trusted rows stand alone; classes are fitted by least squares."""

Unit = Literal["one", "scale", "lead", "shape", "intercept", "noise", "group", "quiet", "usual", "quiet group", "share"]
Units = Mapping[Unit, float]
"""As logarithms."""


class Belief(NamedTuple):
    """A normal distribution, in units."""

    centre: float
    deviation: float
    unit: Unit = "one"
    common: float = 0.0  # the deviation of a further part, which all settings that have one share


Beliefs = Mapping[Case, Belief]

SCALE: Beliefs = {  # training may have the pattern right and its strength wrong
    "shifted": Belief(0.0, 1.0, "scale"),
    "unshifted": Belief(0.0, 0.03),
    "indicators": Belief(0.5, 0.5, "lead"),
}
LINEAR: Beliefs = {  # a line often travels better than the network that it is nearest to
    "shifted": Belief(0.2, 0.3),
    "unshifted": Belief(0.0, 0.03),
    "indicators": Belief(0.1, 0.15, "lead"),
}
TREES: Beliefs = {  # on top of the share that the held-out rows liked: a shift leads trees less far astray
    "shifted": Belief(0.15, 0.25),
    "unshifted": Belief(0.0, 0.05),
    "indicators": Belief(0.0, 0.15, "lead"),
}
PLAIN: Beliefs = {  # it extrapolates better, and a little of it helps even without a shift
    "shifted": Belief(0.45, 0.4),
    "unshifted": Belief(0.1, 0.15),
}
SHAPE: Beliefs = {  # a large shift tends to be large in every shape at once
    "shifted": Belief(0.0, 1.5, "shape", common=1.0),
    "unshifted": Belief(-7.0, 0.5, "quiet", common=1.0),
    "indicators": Belief(-2.0, 1.5, "share", common=1.0),
}
# Without a shift, more rows still teach something where training had few.
OPEN_SHAPE: Beliefs = {**SHAPE, "unshifted": Belief(-3.0, 0.5, "quiet", common=1.0)}
# A shape that owes nothing to training can stand alone, and must then carry the whole signal.
UNTRAINED_SHAPE: Beliefs = {**SHAPE, "alone": Belief(2.0, 1.5, "shape", common=1.0)}
INTERCEPT: Beliefs = {  # the mean residual shows its size well
    "shifted": Belief(0.0, 1.0, "intercept"),
    "unshifted": Belief(-6.0, 0.5, "quiet"),
    "alone": Belief(1.0, 1.0, "intercept"),
    "indicators": Belief(-2.0, 1.0, "share"),
}
NOISE: Beliefs = {  # between the training rows' noise and all of the trusted rows' scatter
    "shifted": Belief(0.0, 1.2, "noise"),
    "unshifted": Belief(0.0, 0.5, "usual"),
    "alone": Belief(0.0, 1.5, "noise"),
    "indicators": Belief(-1.5, 1.0, "share"),
}
GROUP: Beliefs = {  # no smaller than a shape, or a shape would learn the groups by heart
    "shifted": Belief(0.0, 1.5, "group"),
    "unshifted": Belief(0.0, 1.5, "quiet group"),
    "alone": Belief(2.0, 1.5, "shape"),
    "indicators": Belief(-2.0, 1.5, "share"),
}

NO_SHIFT_PROBABILITY = 0.3  # people who gather trusted rows mostly have a reason to
OPEN_BELOW = 10.0  # a table's mode is open if it is weaker than this many rows
NOISE_SLOPE_CARRIED = 0.5  # the share of the training rows' slope of noise on level that is assumed in deployment
NOISE_SLOPE = (0.0, 1.0)  # its mean and deviation before training, in log variance per deviation of the label
NOISE_SLOPE_DRIFT = 0.5  # the deviation of the intervals' slope from the training rows'

TAIL_FREEDOM = (10.0, 1.5)  # of Student's t: no real noise is thinner than the first, and few are heavier than the last
MISTAKE_DENSITY = 1e-3  # beside a usual label's at its peak: 1 label in 100, spread over a range of 25 deviations
LEAST_TAIL_SIZE = 0.015  # of the labels' range: where noise is tiny, the largest residuals are the fit's own
PILE_SHARE = 0.25  # a label that this many rows share is a pile
DISCOUNTED_BELOW = 0.5  # a row that is more likely a mistake than not is named to the user
LEAST_CHANCE, DOUBT_IGNORED = 1e-3, 0.1  # nearer than these to 0 or 1, a row's chance is not worth another fit

LOG_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of the fit in logarithms, in the prediction
LOG_SHARE_TEMPERING = 0.5  # squared errors have heavy tails, so a few rows tell less than a Gaussian's would
TRAINING_WORTH = 30.0  # trusted rows, on the choice of scale and on the residuals' shape

NEW_CLASS_LOGIT = -3.0  # of a class that training lacked, where the others' are about 0 on average
LOGITS_PER_INDICATOR = 7.0  # a fitted indicator of 1 stands for about this much of a lead in logits
STACKED_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of least squares, in a stack with the softmax fit
SHARPNESS_DEVIATION = 0.3  # of the log of a factor on all of a stack's logits

# The rest is for a network that comes already trained.
ADAPTED_OPEN_BELOW = 1.0  # it has seen its rows many times, so a mode as strong as one of them is settled
LEAST_USUAL_SHARE = 0.05  # of its error on the trusted rows: that on its own rows may be far below the noise
LOGITS_OPEN_BELOW = 0.1  # it is sure of most rows, so its Fisher matrix is far smaller than its kernel
LOGIT_SETTINGS = (  # the factor on its logits, the shift's variance, the intercept's, and the log odds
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
_LOGIT_UNITS: Units = {"scale": math.log(0.3), "shape": -2, "intercept": -1, "noise": -4, "quiet": 0, "usual": -4}


def units_of(base: Tensor, targets: Tensor, chances: Tensor, objective: Objective, training_error: float) -> Units:
    """`base` are the training fit's outputs on the trusted rows."""
    own = _number_units(targets - base, chances, training_error) if objective.has_noise else _LOGIT_UNITS
    lead = float((base.amax(1) - base.mean(1)).mean())
    return {
        **own,
        "one": 0.0,
        "group": max(own["noise"] - 1, own["shape"]),
        "quiet group": max(own["usual"] - 1, own["quiet"] - 3),
        "lead": math.log(0.5 / max(lead, 1.0)),  # the factor that gives the top class an indicator of a half
        "share": -math.log(base.shape[1]),  # about the variance of an indicator
    }


def _number_units(residuals: Tensor, chances: Tensor, training_error: float) -> Units:
    centre, count = chances @ residuals / chances.sum(), float(chances.sum())
    offset, squares = float(centre.square().mean()), float(chances @ (residuals - centre).square().mean(1))
    usual = training_error + 1e-12 * (offset + squares / count) + 1e-100
    scatter = (squares + usual) / count
    return {
        "scale": math.log(0.45),
        "shape": math.log(scatter) - 2.2,  # each shape explains about a ninth of the scatter
        "intercept": math.log(offset + scatter / 4),
        "noise": math.log(0.7 * math.sqrt(usual * scatter)),
        "quiet": math.log(usual),  # an effect that matters as much as the training noise
        "usual": math.log(usual),
    }
