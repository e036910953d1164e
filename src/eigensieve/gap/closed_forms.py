"""The estimates that have a closed form on the linearised network."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from eigensieve.gap import per_row
from eigensieve.gap.fisher import fisher_of
from eigensieve.gap.matched_ridge import match_ridge
from eigensieve.gap.optimum import decay_notes, decrement, implied_decay
from eigensieve.gap.problem import Problem, one_nat
from eigensieve.gap.result import Finding, waic
from eigensieve.kernel import memory

_PROBED_ROWS = 7
# A singular value that equals kappa but for rounding is not above it.
_TIE = 1e-9
_MATRICES = 7  # alive at once while the modes are found, counting the eigensolver's workspace
_WEIGHT_VECTORS = 32  # mostly the steps that probe for nonlinearity


class ClosedForms:
    """Every estimate here shares one eigendecomposition."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._fisher = fisher = fisher_of(problem)
        self._spread = fisher.spread(problem.ridge)
        self._loss_gradient = fisher.pull(fisher.gradient)
        slope = self._loss_gradient + problem.ridge * problem.weights
        self._newton_step = -fisher.solve(slope, problem.ridge)
        self._decrement = decrement(problem, -float(slope @ self._newton_step))

    @cached_property
    def leave_one_out(self) -> Finding:
        """At the minimum that one Gauss-Newton step reaches, so that what training left undone is not magnified."""
        outputs = self._problem.outputs + self._fisher.push(self._newton_step)
        finding = self._left_out(outputs, self._spread)
        return finding.checked(
            decrement=self._decrement,
            nonlinearity=self._nonlinearity(outputs, finding.per_row),
            top_leverage=self._top_leverage(),
        )

    def matched_leave_one_out(self) -> Finding:
        """For a network that is not at a smooth minimum: leave-one-out under the ridge that reproduces its fit."""
        problem, matched = self._problem, match_ridge(self._fisher)
        finding = self._left_out(problem.outputs, self._fisher.spread(matched.ridge))
        note = (
            "The network is not at a smooth minimum of the stated objective, so leave-one-out uses the weight decay at "
            f"which its tangent kernel fits as closely as it does, {matched.ridge / problem.rows:.2g}. That assumes "
            "that these rows taught the network all it knows."
        )
        implied = implied_decay(problem, self._loss_gradient)
        return replace(finding, notes=(*finding.notes, note)).checked(
            unexplained=matched.unexplained,
            overfit=float(finding.per_row.mean()) / max(problem.training_loss, problem.rounding),
            decay_excess=problem.weight_decay / implied if implied > 0 else torch.inf,
        )

    def functional_variance(self) -> Finding:
        fisher, noise = self._fisher, self.leave_one_out.noise_variance
        terms = (self._spread, fisher.gradient, fisher.hessian, one_nat(noise))
        variances = per_row.functional_variance(*terms)
        predictive = self._problem.losses / one_nat(noise) + per_row.predictive_excess(*terms)
        criterion = waic(predictive, variances, noise, fisher.gradient.numel())
        return self._beside_leave_one_out("fv", variances * one_nat(noise), criterion)

    def takeuchi(self, kappa: float) -> Finding:
        fisher = self._fisher
        singular_values = (fisher.eigenvalues / one_nat(self.leave_one_out.noise_variance)).sqrt()
        spread = fisher.spread_along((singular_values > kappa * (1 + _TIE)) / fisher.eigenvalues)
        return self._beside_leave_one_out("tic", per_row.quadratic_form(spread, fisher.gradient))

    def _beside_leave_one_out(self, method: str, gaps: Tensor, criterion: float | None = None) -> Finding:
        """FV and TIC are first-order in the leverage, so they hold only where leave-one-out holds and agrees."""
        exact = self.leave_one_out
        ratio = float((gaps.mean() + self._problem.rounding) / (exact.per_row.mean() + self._problem.rounding))
        return replace(exact, method=method, per_row=gaps, waic=criterion).checked(share_of_loo=ratio)

    def _left_out(self, outputs: Tensor, spread: Tensor) -> Finding:
        problem, hessian = self._problem, self._fisher.hessian
        objective, targets = problem.objective, problem.targets
        left_out = per_row.left_out_outputs(outputs, spread, objective.gradient(outputs, targets), hessian)
        parameters = float(per_row.leverage(spread, hessian).sum())
        return Finding(
            "loo",
            objective.loss(left_out, targets) - objective.loss(outputs, targets),
            problem.noise_variance(parameters),
            effective_parameters=parameters,
            notes=decay_notes(problem, self._loss_gradient),
        )

    def _top_leverage(self) -> float:
        """The largest eigenvalue of any row's `W S`."""
        root = per_row.hessian_root(self._fisher.hessian)
        return float(torch.linalg.eigvalsh(root.mT @ self._spread @ root).max())

    def _nonlinearity(self, outputs: Tensor, contributions: Tensor) -> float:
        """How far the real network strays from its linearisation over the step that leaves out a row that matters."""
        problem, fisher = self._problem, self._fisher
        sizes, order = contributions.abs().sort()
        quantiles = (torch.arange(_PROBED_ROWS).to(sizes) + 0.5) / _PROBED_ROWS
        rows = order[torch.searchsorted(sizes.cumsum(0), quantiles * sizes.sum()).clamp(max=len(order) - 1)]

        gradient = problem.objective.gradient(outputs, problem.targets)
        cotangents = outputs.new_zeros(_PROBED_ROWS, *outputs.shape)
        cotangents[range(_PROBED_ROWS), rows] = per_row.left_out_gradient(self._spread, gradient, fisher.hessian)[rows]
        steps = fisher.solve(fisher.pull(cotangents), problem.ridge)
        linear = fisher.push(steps)
        real = torch.stack([problem.outputs_at(problem.weights + step) for step in steps]) - problem.outputs
        error, size = (per_row.quadratic_form(fisher.hessian, change).sum(-1) for change in (real - linear, linear))
        return float((error.abs() / (size + problem.rounding)).sqrt().median())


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
