"""What a method will cost in memory and in time, known before it starts."""

import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from eigensieve.gap.problem import Problem
from eigensieve.kernel import memory
from eigensieve.kernel.rows import take_rows

_MATRICES = 7  # alive at once while the modes are found, counting the eigensolver's workspace
_WEIGHT_VECTORS = 32  # mostly the steps that probe for nonlinearity
_TIMED_SIZE = 256
_MULTIPLIES = 10  # of two matrices take as long as finding the modes of one
_PASSES, _PASSES_AN_OUTPUT = 60, 30  # through the rows, as the probes and the checks typically need
_LONG_SECONDS = 60


def matrix_size(problem: Problem) -> int:
    """Of the eigenproblem that gives all the modes."""
    return min(problem.outputs.numel(), len(problem.weights))


def bytes_needed(problem: Problem) -> float:
    """The memory that `ClosedForms` would take, known before any of it is allocated."""
    size, parameters = problem.outputs.numel(), len(problem.weights)
    matrices = 8 * _MATRICES * size * matrix_size(problem)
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

    try:
        with torch.autograd.graph.saved_tensors_hooks(counted, lambda tensor: tensor):
            problem.loss_gradient(problem.weights, [slice(rows)])
    except RuntimeError:  # torch.func refuses these hooks
        return memory.forward_bytes(problem.function, take_rows(problem.x, slice(rows)))[1]
    return sum(sizes)


def seconds_for_modes(problem: Problem, *, is_exact: bool) -> float:
    """From timing one product of matrices or, for probes, a few rows."""
    if not is_exact:
        return (_PASSES + _PASSES_AN_OUTPUT * problem.outputs.shape[1]) * seconds_a_pass(problem)
    size, square = matrix_size(problem), problem.weights.new_ones(_TIMED_SIZE, _TIMED_SIZE)
    multiplies = (_MULTIPLIES * size + 2 * problem.outputs.numel()) * size**2 / _TIMED_SIZE**3
    return multiplies * _seconds(lambda: square @ square)


def seconds_a_pass(problem: Problem) -> float:
    """Of a gradient on all the rows."""
    rows = min(problem.rows, problem.chunk_rows, _TIMED_SIZE)
    return _seconds(lambda: problem.loss_gradient(problem.weights, [slice(rows)])[0]) * problem.rows / rows


def state_cost(work: str, seconds: float, estimate: str | None = None) -> None:
    """Before work that may take long. An `estimate` in words stands for seconds that are only a guess."""
    if seconds > _LONG_SECONDS:
        warnings.warn(
            f"generalization_gap will now {work}, which takes {estimate or f'about {seconds / 60:.0f} min'}. Pass "
            "progress=print to follow it.",
            stacklevel=6,
        )


def _seconds(job: Callable[[], Tensor]) -> float:
    times = []
    for _ in range(2):  # the first may load code
        began = time.perf_counter()
        float(job().sum())  # which waits for a GPU
        times.append(time.perf_counter() - began)
    return min(times)
