"""The estimates that have a closed form on the linearised network."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from eigensieve.gap.matched_ridge import match_ridge
from eigensieve.gap.problem import Problem, one_nat
from eigensieve.gap.result import Finding, waic
from eigensieve.kernel import memory
from eigensieve.kernel.linearization import Linearization
from eigensieve.modes.exact import exact_influence
from eigensieve.modes.leverage import (
    functional_variance,
    left_out_gradient,
    left_out_outputs,
    leverage,
    quadratic_form,
    times,
)
from eigensieve.objective.whitening import Whitening, each_decomposed
from eigensieve.weights import flatten, unflatten

_PROBED_ROWS = 7
# A singular value that equals kappa but for rounding is not above it.
_TIE = 1e-9
_MATRICES = 7  # alive at once while the modes are found, counting the eigensolver's workspace
_WEIGHT_VECTORS = 32  # mostly the steps that probe for nonlinearity


class ClosedForms:
    """Every estimate here shares one eigendecomposition."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._gradient = problem.objective.gradient(problem.outputs, problem.targets)
        self._hessian = problem.objective.hessian(problem.outputs)
        self._jacobian = Linearization(problem.net, problem.readout).jacobian(problem.x)
        self._influence = exact_influence(self._jacobian, self._hessian, self._gradient)
        self._spread = self._influence.spread(problem.ridge)
        self._loss_gradient = self._pull(self._gradient)
        slope = self._loss_gradient + problem.ridge * problem.weights
        self._newton_step = -self._solve(slope)
        self._decrement = problem.decrement(-float(slope @ self._newton_step))

    @cached_property
    def leave_one_out(self) -> Finding:
        """At the minimum that one Gauss-Newton step reaches, so that what training left undone is not magnified."""
        outputs = self._problem.outputs + self._push(self._newton_step)
        finding = self._left_out(outputs, self._spread)
        return finding.checked(
            decrement=self._decrement,
            nonlinearity=self._nonlinearity(outputs, finding.per_row),
            top_leverage=self._top_leverage(),
        )

    def matched_leave_one_out(self) -> Finding:
        """For a network that is not at a smooth minimum: leave-one-out under the ridge that reproduces its fit."""
        problem, modes = self._problem, self._influence.modes
        weighted = torch.tensordot(times(self._hessian, problem.outputs), self._influence.features, dims=2)
        matched = match_ridge(modes, weighted / modes.eigenvalues, modes.pull)
        finding = self._left_out(problem.outputs, self._influence.spread(matched.ridge))
        note = (
            "The network is not at a smooth minimum of the stated objective, so leave-one-out uses the weight decay at "
            f"which its tangent kernel fits as closely as it does, {matched.ridge / problem.rows:.2g}. That assumes "
            "that these rows taught the network all it knows."
        )
        implied = problem.implied_decay(self._loss_gradient)
        return replace(finding, notes=(*finding.notes, note)).checked(
            unexplained=matched.unexplained,
            overfit=float(finding.per_row.mean()) / max(problem.training_loss, problem.rounding),
            decay_excess=problem.weight_decay / implied if implied > 0 else torch.inf,
        )

    def functional_variance(self) -> Finding:
        noise = self.leave_one_out.noise_variance
        terms = (self._spread, self._gradient, self._hessian, one_nat(noise))
        variances = functional_variance(*terms)
        predictive = self._problem.losses / one_nat(noise) + _predictive_excess(*terms)
        criterion = waic(predictive, variances, noise, self._gradient.numel())
        return self._beside_leave_one_out("fv", variances * one_nat(noise), criterion)

    def takeuchi(self, kappa: float) -> Finding:
        eigenvalues = self._influence.modes.eigenvalues
        singular_values = (eigenvalues / one_nat(self.leave_one_out.noise_variance)).sqrt()
        spread = self._influence.spread_along((singular_values > kappa * (1 + _TIE)) / eigenvalues)
        return self._beside_leave_one_out("tic", quadratic_form(spread, self._gradient))

    def _beside_leave_one_out(self, method: str, gaps: Tensor, criterion: float | None = None) -> Finding:
        """FV and TIC are first-order in the leverage, so they hold only where leave-one-out holds and agrees."""
        exact = self.leave_one_out
        ratio = float((gaps.mean() + self._problem.rounding) / (exact.per_row.mean() + self._problem.rounding))
        return replace(exact, method=method, per_row=gaps, waic=criterion).checked(share_of_loo=ratio)

    def _left_out(self, outputs: Tensor, spread: Tensor) -> Finding:
        problem, hessian = self._problem, self._hessian
        objective, targets = problem.objective, problem.targets
        left_out = left_out_outputs(outputs, spread, objective.gradient(outputs, targets), hessian)
        leverages = leverage(spread, hessian)
        parameters = float(leverages.sum())
        return Finding(
            "loo",
            objective.loss(left_out, targets) - objective.loss(outputs, targets),
            problem.noise_variance(parameters),
            effective_parameters=parameters,
            notes=problem.decay_notes(self._loss_gradient),
            leverages=leverages,
        )

    def _top_leverage(self) -> float:
        """The largest eigenvalue of any row's `W S`."""
        whitening = Whitening.of(self._hessian)
        half = whitening.apply(self._spread.transpose(0, 1)).permute(2, 1, 0)
        return float(each_decomposed(whitening.apply(half).transpose(0, 1))[0].max())

    def _nonlinearity(self, outputs: Tensor, contributions: Tensor) -> float:
        """How far the real network strays from its linearisation over the step that leaves out a row that matters."""
        problem = self._problem
        sizes, order = contributions.abs().sort()
        quantiles = (torch.arange(_PROBED_ROWS).to(sizes) + 0.5) / _PROBED_ROWS
        rows = order[torch.searchsorted(sizes.cumsum(0), quantiles * sizes.sum()).clamp(max=len(order) - 1)]

        gradient = problem.objective.gradient(outputs, problem.targets)
        cotangents = outputs.new_zeros(_PROBED_ROWS, *outputs.shape)
        cotangents[range(_PROBED_ROWS), rows] = left_out_gradient(self._spread, gradient, self._hessian)[rows]
        steps = self._solve(self._pull(cotangents))
        linear = self._push(steps)
        real = torch.stack([problem.outputs_at(problem.weights + step) for step in steps]) - problem.outputs
        error, size = (quadratic_form(self._hessian, change).sum(-1) for change in (real - linear, linear))
        return float((error.abs() / (size + problem.rounding)).sqrt().median())

    def _push(self, direction: Tensor) -> Tensor:
        return self._jacobian.matvec(unflatten(direction, self._problem.shapes))

    def _pull(self, cotangent: Tensor) -> Tensor:
        return flatten(self._jacobian.rmatvec(cotangent), self._problem.shapes)

    def _solve(self, pull: Tensor) -> Tensor:
        shapes = self._problem.shapes
        return flatten(self._influence.solve(unflatten(pull, shapes), self._problem.ridge), shapes)


def _predictive_excess(spread: Tensor, gradient: Tensor, hessian: Tensor, nat: float) -> Tensor:
    """How much each row's negative log likelihood rises when the likelihood is averaged over the posterior."""
    widened = torch.eye(spread.shape[-1]).to(spread) + hessian @ spread
    return (widened.logdet() - quadratic_form(spread @ torch.linalg.inv_ex(widened).inverse, gradient) / nat) / 2


def bytes_needed(problem: Problem) -> float:
    """The memory that `ClosedForms` would take, known before any of it is allocated."""
    size, parameters = problem.outputs.numel(), len(problem.weights)
    matrices = 8 * _MATRICES * size * min(size, parameters)
    # The Jacobian keeps each activation and its gradient for every output. The difference leaves out the weights.
    activations = (_saved_bytes(problem, 2) - _saved_bytes(problem, 1)) * (2 * problem.rows + size)
    row_gradients = min(8 * size * parameters, memory.BUDGET)  # for parameters that no layer rule covers
    return matrices + activations + row_gradients + 8 * _WEIGHT_VECTORS * parameters


def _saved_bytes(problem: Problem, rows: int) -> int:
    """What autograd keeps of a forward pass on this many rows."""
    sizes: list[int] = []

    def counted(tensor: Tensor) -> Tensor:
        sizes.append(tensor.numel() * tensor.element_size())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(counted, lambda tensor: tensor):
        problem.loss_gradient(problem.weights, [slice(rows)])
    return sum(sizes)
