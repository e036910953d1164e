"""`J v` from the backward pass of a backward pass, checked, since not every layer has one and some do not say so."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor


class Transposed:
    """`J^T a` is linear in `a`, so its own backward pass is `J v`, with no need of forward mode."""

    def __init__(self, outputs: Tensor, inputs: Sequence[Tensor]) -> None:
        self._outputs, self._inputs = outputs, inputs

    def pull(self, cotangent: Tensor, *, differentiable: bool = False) -> list[Tensor]:
        """`J^T a`, in the shapes of the inputs."""
        if not self._outputs.requires_grad:
            return [torch.zeros_like(each) for each in self._inputs]
        cotangent = cotangent.to(self._outputs)
        parts = torch.autograd.grad(
            self._outputs, self._inputs, cotangent, True, differentiable, materialize_grads=True
        )
        return [each.to_dense() for each in parts]

    @cached_property
    def probe(self) -> tuple[Tensor, list[Tensor]]:
        """A random `a`, and `J^T a` as a function of it."""
        cotangent = random_like(self._outputs).requires_grad_()
        with torch.enable_grad():
            return cotangent, self.pull(cotangent, differentiable=True)

    def push(self, tangent: Sequence[Tensor]) -> Tensor | None:
        """`J v`, or None unless `<a, J v>` equals `<J^T a, v>`."""
        try:
            cotangent, pulled = self.probe
            pairs = [(each, part.view_as(each)) for each, part in zip(pulled, tangent, strict=True)]
            change = torch.zeros_like(cotangent)
            if used := [pair for pair in pairs if pair[0].requires_grad]:
                tracked, parts = zip(*used, strict=True)
                (change,) = torch.autograd.grad(tracked, cotangent, parts, retain_graph=True, materialize_grads=True)
        except RuntimeError:  # as from Hardsigmoid, whereas a once_differentiable function gives zeros
            return None
        return change.detach() if sum_to_zero([-cotangent * change, *(each * part for each, part in pairs)]) else None


def random_like(like: Tensor) -> Tensor:
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)


@torch.no_grad()
def sum_to_zero(terms: Sequence[Tensor]) -> bool:
    """Whether all their entries do, but for rounding."""
    total, size = torch.stack([torch.stack([each.sum(), each.norm()]) for each in terms]).T
    return bool(total.sum().abs() <= torch.finfo(total.dtype).eps ** 0.5 * size.norm())
