"""Ordinary weights that give a linearised model's outputs, found by a few passes of least squares."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.kernel import memory
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, take_rows
from eigensieve.linearized import LinearizedUpdate
from eigensieve.progress import Progress
from eigensieve.weights import flatten, unflatten

_WORK = 2e9  # parameters times rows times passes: a small network gets many passes, and a large one the fewest
_FEWEST_PASSES, _MOST_PASSES, _MOST_PAIRS = 10, 50, 10  # many more passes would magnify rounding
_NEAR = 0.1  # of the size of the change; further off than this, even a large network gets more passes
_LEAST_SCALE = 0.02
_EXACT = 100  # epsilons


def first_guess(weights: Tangent, update: LinearizedUpdate, head: Sequence[str]) -> Tangent:
    """Exact to first order where there is a head, as that takes the scale and the intercept."""
    scale = float(update.scale) if head and abs(float(update.scale)) > _LEAST_SCALE else 1.0
    moved = {name: weights[name] + each / scale for name, each in update.tangent.items()}
    moved |= {name: float(update.scale) * weights[name] + update.tangent[name] for name in head}
    for bias in head[1:]:
        if torch.as_tensor(update.intercept).numel() in (1, len(moved[bias])):
            moved[bias] += torch.as_tensor(update.intercept).flatten()
    return moved


class Matching:
    """Each tensor moves in units of its own change in the fit, so the layers share the work as they did there."""

    def __init__(self, network: Linearization, x: Inputs, wanted: Tensor, start: Tangent, tangent: Tangent) -> None:
        self._function, self._x, self._wanted = network.function, x, wanted.to(network.function.dtype)
        self._units = {name: unit for name, each in tangent.items() if (unit := float(each.norm()))}
        self._start, self._shapes = start, {name: start[name].shape for name in self._units}
        self._chunk_rows = memory.measure_rows(network.function, x, forward_only=True, share=4).chunk_rows

    def run(self, parameters: int, change: float, progress: Progress) -> Tangent:
        rows = torch.arange(len(self._wanted))
        if not self._units:
            return self._start
        passes = min(max(int(_WORK / parameters / len(rows)), _FEWEST_PASSES), _MOST_PASSES)
        # Always the same chunks, which a frozen trunk then knows again.
        chunks = list(rows.split(self._chunk_rows))
        move = self._wanted.new_zeros(sum(shape.numel() for shape in self._shapes.values()))
        pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=min(max(memory.BUDGET // 2 // move.nbytes, 1), _MOST_PAIRS))
        exact = (_EXACT * torch.finfo(move.dtype).eps) ** 2 * float(self._wanted.square().mean())
        descent = _descent(partial(self._slope, chunks=chunks), move, pairs, exact)
        for done, (best, loss) in enumerate(islice(descent, _MOST_PASSES), 1):
            move = best
            progress("Matching the export", done, max(passes, done + 1))
            if done >= passes and loss <= (_NEAR * change) ** 2:
                break
        progress("Matching the export", done, done)
        return self._weights(move)

    def _weights(self, move: Tensor) -> Tangent:
        parts = unflatten(move, self._shapes)
        return self._start | {
            name: self._start[name].add(parts[name], alpha=unit) for name, unit in self._units.items()
        }

    def _errors(self, weights: Tangent, rows: Tensor) -> Tensor:
        return self._function(take_rows(self._x, rows), weights) - self._wanted[rows]

    @torch.enable_grad()
    def _slope(self, move: Tensor, chunks: Sequence[Tensor]) -> tuple[float, Tensor]:
        """The mean squared error on these rows, and its gradient."""
        weights, total = self._weights(move), 0.0
        live = [weights[name].requires_grad_() for name in self._units]
        for chunk in chunks:
            loss = self._errors(weights, chunk).square().mean(1).sum() / sum(map(len, chunks))
            loss.backward(inputs=live)
            total += float(loss.detach())
        gradients = {
            name: torch.zeros_like(each) if each.grad is None else each.grad.to_dense().mul_(unit)
            for (name, unit), each in zip(self._units.items(), live, strict=True)
        }
        return total, flatten(gradients, self._shapes)


def _descent(
    slope: Callable[[Tensor], tuple[float, Tensor]], at: Tensor, pairs: deque[tuple[Tensor, Tensor]], enough: float
) -> Iterator[tuple[Tensor, float]]:
    """L-BFGS, giving the best point after each pass. torch's spends passes on line searches, and more memory."""
    (loss, gradient), length = slope(at), 1.0
    if not math.isfinite(loss):
        raise InputError("With the change in its weights, the network's outputs are not finite. Use the fit itself.")
    yield at, loss
    while loss > enough and gradient.any():
        step = _newton_step(gradient, pairs, loss).mul_(-length)
        tried, its_gradient = slope(at + step)
        if math.isfinite(tried) and step @ (turn := its_gradient - gradient) > 0:
            pairs.append((step, turn))
        at, loss, gradient, length = (
            (at + step, tried, its_gradient, 1.0) if tried < loss else (at, loss, gradient, length / 2)
        )
        del its_gradient
        yield at, loss


def _newton_step(gradient: Tensor, pairs: deque[tuple[Tensor, Tensor]], loss: float) -> Tensor:
    if not pairs:
        return gradient * (loss / (gradient @ gradient))
    direction, shares = gradient.clone(), []
    for step, turn in reversed(pairs):
        shares.append(float(step @ direction / (step @ turn)))
        direction.sub_(turn, alpha=shares[-1])
    direction *= (pairs[-1][0] @ pairs[-1][1]) / (pairs[-1][1] @ pairs[-1][1])
    for (step, turn), share in zip(pairs, reversed(shares), strict=True):
        direction.add_(step, alpha=share - float(turn @ direction / (step @ turn)))
    return direction
