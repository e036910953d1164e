"""The estimates that have a closed form on the linearised network."""

from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from eigensieve.gap.problem import Problem, one_nat
from eigensieve.gap.result import Finding, waic
from eigensieve.gap.spreads import Exact, Probed, Probing, Spreads
from eigensieve.gap.verdict import LIMITS
from eigensieve.modes.leverage import (
    functional_variance,
    left_out_gradient,
    left_out_outputs,
    leverage,
    quadratic_form,
)
from eigensieve.objective.whitening import Whitening, each_decomposed
from eigensieve.weights import flatten, unflatten

_PROBED_ROWS = 7
# A singular value that equals kappa but for rounding is not above it.
_TIE = 1e-9


class ClosedForms:
    """Every estimate here shares one set of modes: all of them, or the top ones with random probes for the rest."""

    def __init__(self, problem: Problem, probing: Probing | None = None) -> None:
        self._problem = problem
        self._gradient = problem.objective.gradient(problem.outputs, problem.targets)
        self._hessian = problem.objective.hessian(problem.outputs)
        self._solver: Exact | Probed = (
            Exact(problem, self._hessian, self._gradient)
            if probing is None
            else Probed(problem, self._hessian, self._gradient, probing)
        )
        self._jacobian, self._influence = self._solver.jacobian, self._solver.influence
        slope = self._pull(self._gradient) + problem.ridge * problem.weights
        self._newton_step = -self._solve(slope)
        self.decrement = problem.decrement(-float(slope @ self._newton_step))
        self.is_at_minimum = LIMITS["decrement"].allows(self.decrement)

    @cached_property
    def _settled_outputs(self) -> Tensor:
        """At the minimum that one Gauss-Newton step reaches, so that what training left undone is not magnified."""
        return self._problem.outputs + self._push(self._newton_step)

    @cached_property
    def _spreads(self) -> Spreads:
        rises = partial(self._rises, self._settled_outputs)
        return self._solver.spreads(self._problem.ridge, rises, is_rough=not self.is_at_minimum)

    @cached_property
    def leave_one_out(self) -> Finding:
        finding = self._left_out(self._settled_outputs, self._spreads)
        nonlinearity = self._nonlinearity(self._settled_outputs, finding.per_row)
        return replace(finding, method_error=nonlinearity * abs(float(finding.per_row.mean()))).checked(
            decrement=self.decrement, nonlinearity=nonlinearity, top_leverage=self._top_leverage(self._spreads)
        )

    def functional_variance(self) -> Finding:
        noise = self.leave_one_out.noise_variance
        terms = (self._gradient, self._hessian, one_nat(noise))
        variances, error = self._spreads.estimate(lambda spread: functional_variance(spread, *terms))
        excess, _ = self._spreads.estimate(lambda spread: _predictive_excess(spread, *terms))
        criterion = waic(self._problem.losses / one_nat(noise) + excess, variances, noise, self._problem)
        finding = self._beside_leave_one_out("fv", variances * one_nat(noise), criterion)
        return replace(finding, sampling_error=error * one_nat(noise))

    def takeuchi(self, kappa: float) -> Finding:
        eigenvalues = self._influence.modes.eigenvalues
        singular_values = (eigenvalues / one_nat(self.leave_one_out.noise_variance)).sqrt()
        spread = self._influence.spread_along((singular_values > kappa * (1 + _TIE)) / eigenvalues)
        return self._beside_leave_one_out("tic", self._problem.repeats.counts * quadratic_form(spread, self._gradient))

    def _beside_leave_one_out(self, method: str, gaps: Tensor, criterion: float | None = None) -> Finding:
        """FV and TIC are first-order in the leverage, so they hold only where leave-one-out holds and agrees."""
        exact = self.leave_one_out
        ratio = float((gaps.mean() + self._problem.rounding) / (exact.per_row.mean() + self._problem.rounding))
        error = exact.method_error + abs(float((gaps - exact.per_row).mean()))
        finding = replace(exact, method=method, per_row=gaps, waic=criterion, method_error=error)
        return finding.checked(share_of_loo=ratio)

    def _rises(self, outputs: Tensor, spread: Tensor) -> Tensor:
        """Of each row's loss, when it is left out."""
        objective, targets = self._problem.objective, self._problem.targets
        left_out = left_out_outputs(outputs, spread, objective.gradient(outputs, targets), self._hessian)
        return objective.loss(left_out, targets) - objective.loss(outputs, targets)

    def _left_out(self, outputs: Tensor, spreads: Spreads) -> Finding:
        problem, (rises, error) = self._problem, spreads.estimate(partial(self._rises, outputs))
        leverages, _ = spreads.estimate(partial(leverage, hessian=self._hessian))
        parameters = problem.repeats.total(leverages)
        return Finding(
            "loo",
            rises,
            problem.noise_variance(parameters),
            effective_parameters=parameters,
            notes=problem.decay_notes(),
            leverages=leverages,
            sampling_error=error,
            diagnostics=spreads.diagnostics(error / max(abs(float(rises.mean())), problem.rounding)),
        )

    def _top_leverage(self, spreads: Spreads) -> float:
        """The largest eigenvalue of any row's `W S`."""
        whitening = Whitening.of(self._hessian)
        half = whitening.apply(spreads.rough.transpose(0, 1)).permute(2, 1, 0)
        return float(each_decomposed(whitening.apply(half).transpose(0, 1))[0].max())

    def _nonlinearity(self, outputs: Tensor, contributions: Tensor) -> float:
        """How far the real network strays from its linearisation over the step that leaves out a row that matters."""
        problem = self._problem
        sizes, order = contributions.abs().sort()
        quantiles = (torch.arange(_PROBED_ROWS).to(sizes) + 0.5) / _PROBED_ROWS
        rows = order[torch.searchsorted(sizes.cumsum(0), quantiles * sizes.sum()).clamp(max=len(order) - 1)]

        gradient = problem.objective.gradient(outputs, problem.targets)
        cotangents = outputs.new_zeros(_PROBED_ROWS, *outputs.shape)
        left_out = problem.repeats.counts[:, None] * left_out_gradient(self._spreads.rough, gradient, self._hessian)
        cotangents[range(_PROBED_ROWS), rows] = left_out[rows]
        steps = self._solve(self._pull(cotangents))
        linear = self._push(steps)
        real = torch.stack([problem.outputs_at(problem.weights + step) for step in steps]) - problem.outputs
        error, size = (quadratic_form(self._hessian, change).sum(-1) for change in (real - linear, linear))
        return float((error.abs() / (size + problem.rounding)).sqrt().median())

    def _push(self, direction: Tensor) -> Tensor:
        return self._jacobian.matvec(unflatten(direction, self._problem.shapes)).double()

    def _pull(self, cotangent: Tensor) -> Tensor:
        return flatten(self._jacobian.rmatvec(cotangent), self._problem.shapes).double()

    def _solve(self, vector: Tensor) -> Tensor:
        return self._solver.solve(vector, self._problem.ridge)


def _predictive_excess(spread: Tensor, gradient: Tensor, hessian: Tensor, nat: float) -> Tensor:
    """How much each row's negative log likelihood rises when the likelihood is averaged over the posterior."""
    widened = torch.eye(spread.shape[-1]).to(spread) + hessian @ spread
    return (widened.logdet() - quadratic_form(spread @ torch.linalg.inv_ex(widened).inverse, gradient) / nat) / 2
