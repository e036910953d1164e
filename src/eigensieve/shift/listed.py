"""Hyperparameters from a short list, each weighted by how well it predicts. It is for a kernel that keeps every logit.

Evidence is a poor guide there: on a confident network it keeps too much of the old logits. So each candidate gets its
most probable logits, under the loss's full Hessian, and a weight from their leave-one-out loss.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eigensieve.modes.leverage import times
from eigensieve.objective.objective import LEAST_CURVATURE, Objective
from eigensieve.shift.conditioning import Conditioned, Process, PseudoObservations, group_totals
from eigensieve.shift.hyperpriors import LEFT_OUT_TEMPERING
from eigensieve.shift.prior import Draws, Shift
from eigensieve.shift.terms import MeanFunction

_NEWTON_STEPS = 50
_SETTLED = 1e-2  # nats


@dataclass(frozen=True)
class Listed:
    name: str
    sizes: Sequence[Mapping[str, float]]  # by term: a factor or a variance; 0 if it is not named
    log_odds: Sequence[float]

    def draw(self, shift: Shift, generator: torch.Generator) -> Draws:
        sizes = shift.base.new_tensor([[each.get(term.name, 0.0) for term in shift.terms] for each in self.sizes])
        is_factor = torch.tensor([isinstance(term, MeanFunction) for term in shift.terms], device=sizes.device)
        hyperparameters, duals, fits = sizes.where(is_factor, sizes.log()), torch.zeros_like(shift.base), []
        for each in hyperparameters:  # neighbours in the list have similar fits, so each starts from the last
            duals, state = most_probable(shift.process(each), shift.targets, shift.objective, duals / 2)
            fits.append(
                (
                    duals.view(-1, 1),
                    state.observations.variances,
                    state.left_out(shift.groups)[0],
                    state.left_out_variance,
                )
            )
        duals, observations, left_out, variances = map(torch.stack, zip(*fits, strict=True))
        log_density = -LEFT_OUT_TEMPERING * shift.objective.loss(left_out, shift.targets)
        log_weights = sizes.new_tensor(self.log_odds) + log_density.sum(1)
        by_group = group_totals(log_density, shift.groups)
        temperatures = _temperature(left_out, log_weights.softmax(0), shift.objective).expand_as(log_weights)
        return Draws(hyperparameters, log_weights, temperatures, duals, observations, left_out, variances, by_group)


def _temperature(logits: Tensor, shares: Tensor, objective: Objective) -> Tensor:
    """Weights can hold only the fits' mean logits, which are surer than their mean probabilities. This undoes that."""
    mean, wanted = (torch.tensordot(shares, each, dims=1) for each in (logits, objective.predict(logits)))
    temperatures = torch.logspace(0, 0.5, 51, dtype=torch.float64).to(logits)
    return temperatures[objective.loss(mean / temperatures[:, None, None], wanted).sum(1).argmin()]


def most_probable(process: Process, targets: Tensor, objective: Objective, duals: Tensor) -> tuple[Tensor, Conditioned]:
    """The (rows, outputs) duals of the most probable logits, by Newton's method from `duals`, and its last step."""
    mean = process.mean
    least = LEAST_CURVATURE * torch.eye(mean.shape[1]).to(mean)

    def moved(duals: Tensor) -> Tensor:
        return (process.covariance @ duals.flatten()).view(mean.shape)

    def penalised(duals: Tensor) -> float:
        change = moved(duals)
        return float(objective.loss(mean + change, targets).sum() + (duals * change).sum() / 2)

    for _ in range(_NEWTON_STEPS):
        logits = mean + moved(duals)
        variances = torch.linalg.inv(objective.hessian(logits) + least)
        state = Conditioned(
            process, PseudoObservations(logits - times(variances, objective.gradient(logits, targets)), variances)
        )
        newton, before, size = state.duals.view(mean.shape), penalised(duals), 1.0
        while (after := penalised(duals.lerp(newton, size))) > before and size > 1e-6:
            size /= 2
        duals = duals.lerp(newton, size)
        if before - after < _SETTLED and (size == 1 or size <= 1e-6):
            break
    return duals, state
