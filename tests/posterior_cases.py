"""A training fit whose outputs and kernel are simply columns of the rows, so that tests can write both down."""

from types import SimpleNamespace

import torch
from torch import nn

from eigensieve.kernel.linearization import Linearization
from eigensieve.linearized import LinearizedUpdate
from eigensieve.modes.landmarks import landmark_modes
from eigensieve.shift import hyperpriors
from eigensieve.shift.prior import ShiftPrior
from eigensieve.shift.sampled import SHIFTED_OR_NOT
from eigensieve.shift.terms import GroupNoise, Intercept, Learned, MeanFunction, Noise, OpenModes


class Given(nn.Module):
    """Takes `(base, features)`. Its outputs are `base`, and its probe has the Jacobian `features`."""

    def __init__(self, features):
        super().__init__()
        self.probe = nn.Linear(features, 1, bias=False)
        nn.init.zeros_(self.probe.weight)

    def forward(self, base, features):
        return base, self.probe(features)[..., 0]


def prior_on(base, features, objective, components=SHIFTED_OR_NOT, grouped=False):
    """Features of shape (rows, outputs, size) give each output a slot, and (rows, size) a shared one."""
    net = Given(features.shape[-1])
    network, probe = (Linearization(net, lambda output, part=part: output[part]) for part in range(2))
    modes = landmark_modes(probe.jacobian((base[:200], features[:200])), {"probe.weight": 1.0}, [])
    learned = Learned(
        SimpleNamespace(outputs=network.outputs, jacobian=probe.jacobian),
        objective,
        modes,
        LinearizedUpdate(torch.tensor(1.0).double()),
        0.1,
        [],
    )
    terms = [MeanFunction("scale", hyperpriors.SCALE, learned.update), OpenModes(1.0), Intercept(), Noise()]
    return ShiftPrior(learned, [*terms, GroupNoise()] if grouped else terms, components)


def averaged(posterior):
    """The factor on the training fit, and by name each mean function's factor and each kernel's duals."""
    draws, found = posterior.draws, {}
    weights = draws.log_weights.softmax(0) / draws.temperatures
    for term, hyperparameters in zip(posterior.prior.terms, draws.hyperparameters.T, strict=True):
        is_mean = isinstance(term, MeanFunction)
        found[term.name] = (
            weights @ hyperparameters if is_mean else torch.tensordot(weights * hyperparameters.exp(), draws.duals, 1)
        )
    return weights.sum(), found
