"""A training fit whose outputs and kernel are simply columns of the rows, so that tests can write both down."""

import torch
from torch import nn

from eigensieve.kernel.linearization import Linearization
from eigensieve.linearized import Fold
from eigensieve.modes.landmarks import landmark_modes
from eigensieve.posterior import beliefs
from eigensieve.posterior.prior import Prior
from eigensieve.posterior.sampled import SHIFTED_OR_NOT
from eigensieve.posterior.terms import GroupNoise, Intercept, Learned, Noise, OpenModes, Trend


class Given(nn.Module):
    """Takes `(base, features)`. Its outputs are `base`, and its probe has the Jacobian `features`."""

    def __init__(self, features):
        super().__init__()
        self.probe = nn.Linear(features, 1, bias=False)
        nn.init.zeros_(self.probe.weight)

    def forward(self, base, features):
        return base, self.probe(features)[..., 0]


def prior_on(base, features, objective, hypotheses=SHIFTED_OR_NOT, grouped=False):
    """Features of shape (rows, outputs, size) give each output a slot, and (rows, size) a shared one."""
    net = Given(features.shape[-1])
    network, probe = (Linearization(net, lambda output, part=part: output[part]) for part in range(2))
    modes = landmark_modes(probe.jacobian((base[:200], features[:200])), {"probe.weight": 1.0}, [])
    learned = Learned(network, probe, objective, modes, Fold(torch.tensor(1.0).double()), 0.1, [])
    terms = [Trend("scale", beliefs.SCALE, learned.fold), OpenModes(1.0), Intercept(), Noise()]
    return Prior(learned, [*terms, GroupNoise()] if grouped else terms, hypotheses)


def averaged(posterior):
    """The factor on the training fit, and by name each trend's factor and each effect's duals."""
    draws, found = posterior.draws, {}
    weights = draws.log_weights.softmax(0) / draws.temperatures
    for term, settings in zip(posterior.prior.terms, draws.settings.T, strict=True):
        is_trend = isinstance(term, Trend)
        found[term.name] = weights @ settings if is_trend else torch.tensordot(weights * settings.exp(), draws.duals, 1)
    return weights.sum(), found
