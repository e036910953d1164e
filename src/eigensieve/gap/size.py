"""How much memory the closed forms would take, known before any of it is allocated."""

import torch
from torch import Tensor

from eigensieve.gap.problem import Problem
from eigensieve.kernel import memory

_MATRICES = 7  # alive at once while the modes are found, counting the eigensolver's workspace
_WEIGHT_VECTORS = 32  # mostly the steps that probe for nonlinearity


def bytes_needed(problem: Problem) -> float:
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
