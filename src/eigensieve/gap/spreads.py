"""Each row's spread `S = J (F + ridge I)^-1 J^T`, and solves with that matrix: from all the modes, or from probes.

A probe is a draw `d` from the linearised posterior, which costs one solve. With whitened rows `A` and noise `z`, the
moves `A d` have the covariance `H`, the hat matrix, and the misses `z - A d` have `I - H`. So both are found to a
small relative error, however near a leverage is to 0 or 1.

A row that occurs `m` times is left out with its copies. Their gradients add up, so its spread is `m S`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from eigensieve.gap.problem import Problem, normal_like
from eigensieve.kernel.jacobian import Jacobian
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.streamed import StreamedBlock
from eigensieve.modes.deflated import Deflated
from eigensieve.modes.exact import exact_influence
from eigensieve.modes.landmarks import landmark_span, modes_within
from eigensieve.objective.whitening import Whitening
from eigensieve.progress import Progress
from eigensieve.weights import flatten, unflatten

Statistic = Callable[[Tensor], Tensor]
"""From the (rows, k, k) spreads to a number for each row."""

_FEWEST_LANDMARKS, _MOST_LANDMARKS = 32, 1024
_LEAST_ROOM = 2**25  # bytes of the Jacobian that are kept between products
_FIRST_PROBES, _MOST_PROBES, _PROBES_AT_ONCE = 8, 1024, 64
_FEWEST_GROUPS, _MOST_GROUPS = 4, 8
_WANTED_ERROR = 0.04
_ROUGH_ERROR, _ROUGH_SLACK = 0.1, 4.0  # off a minimum, where the estimate itself is rougher still
_SOLVING_ERROR = 0.005  # what conjugate gradients may leave, as a share of an estimate


@dataclass(frozen=True)
class Probing:
    max_bytes: float
    generator: torch.Generator
    progress: Progress


@dataclass(frozen=True)
class Spreads:
    """The same probes are also run within the known modes alone, where the answer is `known`. Their luck cancels."""

    known: Tensor
    whitening: Whitening = field(default_factory=Whitening)
    draws: Tensor | None = None  # (3, groups, probes, rows, outputs): the noise, the moves, and those within the modes
    unsolved: float = 0.0

    def estimate(self, statistic: Statistic) -> tuple[Tensor, float]:
        """For each row, and the error of their mean. Leaving out groups of probes gives it, and removes the bias."""
        if self.draws is None:
            return statistic(self.known), 0.0
        whole, *others = (statistic(own) - statistic(within) for own, within in self._sampled)
        parts, count = torch.stack(others), len(others)
        bias = (count - 1) * (parts.mean(0) - whole)
        values = statistic(self.known) + whole - bias
        # So few groups understate their own scatter as often as not.
        scatter = float(parts.mean(1).std()) * (count - 1) / math.sqrt(count) * (1 + 3 / count)
        return values, math.hypot(
            scatter, float(bias.mean()) / 2, max(_SOLVING_ERROR, self.unsolved) * float(values.mean())
        )

    @property
    def rough(self) -> Tensor:
        return self.known if self.draws is None else self._sampled[0][0]

    def diagnostics(self, relative_error: float) -> dict[str, float]:
        if self.draws is None:
            return {}
        return {"probes": self.draws.shape[1:3].numel(), "probe_error": relative_error, "unsolved": self.unsolved}

    @cached_property
    def _sampled(self) -> list[tuple[Tensor, Tensor]]:
        """From all the probes, and then without each group."""
        assert self.draws is not None
        noise, own, within = self.draws
        return list(zip(self._from(own, noise - own), self._from(within, noise - within), strict=True))

    def _from(self, moves: Tensor, misses: Tensor) -> list[Tensor]:
        moved, missed = (torch.einsum("gpnc,gpnd->gncd", each, each) for each in (moves, misses))
        spreads, all_moved, total = [], moved.sum(0), (moved + missed).sum(0)
        for less_moved, less_missed in [(0, 0), *zip(moved, missed, strict=True)]:
            root = torch.linalg.cholesky(total - less_moved - less_missed)
            half = torch.linalg.solve_triangular(root, all_moved - less_moved, upper=False)
            spreads.append(self.whitening.undo_on_both_sides(torch.linalg.solve_triangular(root, half.mT, upper=False)))
        return spreads


class Exact:
    def __init__(self, problem: Problem, hessian: Tensor, gradient: Tensor) -> None:
        self.jacobian = Linearization(problem.net, problem.readout).jacobian(problem.x)
        self.influence, self._repeats = exact_influence(self.jacobian, hessian, gradient), problem.repeats

    def solve(self, vector: Tensor, ridge: float) -> Tensor:
        shapes = self.jacobian.shapes
        return flatten(self.influence.solve(unflatten(vector, shapes), ridge), shapes)

    def spreads(self, ridge: float, aim: Statistic, *, is_rough: bool) -> Spreads:
        return Spreads(self._repeats.counts[:, None, None] * self.influence.spread(ridge))


class Probed:
    """A third of `max_bytes` goes to the modes of some landmarks, and a third to keeping the Jacobian's factors."""

    def __init__(self, problem: Problem, hessian: Tensor, gradient: Tensor, probing: Probing) -> None:
        network, outputs, self._probing = Linearization(problem.net, problem.readout), problem.outputs, probing
        count = min(max(int(probing.max_bytes / 3 / outputs.nbytes), _FEWEST_LANDMARKS), _MOST_LANDMARKS)
        seed = int(torch.randint(2**62, (), generator=probing.generator, device=probing.generator.device))
        span = landmark_span(network, problem.x, hessian, count, torch.Generator().manual_seed(seed), probing.progress)
        self.influence, self._whitening = modes_within(*span, hessian, gradient), Whitening.of(hessian)
        chunk_rows, room = network.measure(problem.x).chunk_rows, max(probing.max_bytes / 3, _LEAST_ROOM)
        # Single precision is enough where the ridge bounds what a rounding error can grow to.
        differentiate = (lambda x: network.jacobian(x).rounded()) if problem.ridge else network.jacobian
        block = StreamedBlock(differentiate, problem.x, tuple(problem.shapes), chunk_rows, room)
        self.jacobian, self._weights = Jacobian(outputs, (block,), problem.shapes), problem.weights
        self._system = Deflated(self.jacobian, self._whitening, self.influence, probing.progress)
        self._repeats = problem.repeats

    def solve(self, vector: Tensor, ridge: float) -> Tensor:
        return self._system.solve(vector.view(-1, vector.shape[-1]), ridge)[0].view(vector.shape)

    def spreads(self, ridge: float, aim: Statistic, *, is_rough: bool) -> Spreads:
        """The probes double until the mean of `aim` is known well enough. Later solves are no more exact."""
        wanted_error, self._system.slack = (_ROUGH_ERROR, _ROUGH_SLACK) if is_rough else (_WANTED_ERROR, 1.0)
        known, size = self._repeats.counts[:, None, None] * self.influence.spread(ridge), self.jacobian.outputs.shape[1]
        groups = min(max(math.ceil(_FIRST_PROBES / size), _FEWEST_GROUPS), _MOST_GROUPS)
        draws = self._draws(groups, ridge)
        while True:
            groups = min(draws.shape[1], _MOST_GROUPS if draws.shape[1] % _MOST_GROUPS == 0 else groups)
            grouped = draws.reshape(3, groups, -1, *draws.shape[3:])
            spreads = Spreads(known, self._whitening, grouped, self._system.unsolved)
            values, error = spreads.estimate(aim)
            is_full = 2 * draws.shape[1] * size > _MOST_PROBES or 2 * draws.nbytes > max(self._probing.max_bytes, 2**28)
            if is_full or not error > wanted_error * abs(float(values.mean())) or self._system.unsolved > _WANTED_ERROR:
                return spreads
            more = torch.arange(draws.shape[1]).split(max(_PROBES_AT_ONCE // size, 1))
            draws = torch.cat([draws, *(self._draws(len(each), ridge) for each in more)], dim=1)

    def _draws(self, sets: int, ridge: float) -> Tensor:
        """Each set has a probe for each output, and a row's noise in it is exactly white. Copies share their noise."""
        like, system, root = self.jacobian.outputs, self._system, self._repeats.counts.sqrt()[:, None]
        rows, size = self._repeats.distinct, like.shape[1]

        def normal(*shape: int) -> Tensor:
            return normal_like(like.new_empty(shape), self._probing.generator)

        turn = torch.linalg.qr(normal(sets, size, size)).Q[:, :, None] * math.sqrt(size)
        noise = (turn * normal(sets, 1, rows, size).sign() * normal(sets, size, rows, 1).sign()).flatten(0, 1)
        noise = noise[:, self._repeats.codes] / root
        prior = normal(sets * size, len(self._weights)) * (ridge**-0.5 if ridge else 0.0)
        within = system.within(system.pull(noise) + ridge * prior, ridge)[1]
        start = system.push(prior)
        moves = system.solve(system.pull(noise - start), ridge, start)[1]
        return (root * torch.stack([noise, moves, within])).unflatten(1, (sets, size))
