"""The losses that a user can name. Each is per row and summed over outputs; both cross-entropies take logits."""

from typing import Literal, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from eigensieve.errors import InputError
from eigensieve.kernel.rows import check_finite

LossName = Literal["mse", "cross_entropy", "binary_cross_entropy"]


class Loss(Protocol):
    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        """The labels, checked, in the (rows, outputs) shape and the dtype of `outputs`."""

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of shape (..., rows)."""

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of each row's loss in its outputs: (rows, outputs)."""

    def hessian(self, outputs: Tensor) -> Tensor:
        """Of each row's loss in its outputs: (rows, outputs, outputs)."""


class SquaredError:
    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        return _shaped_like(y, outputs)

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum(-1)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return 2 * (outputs - targets)

    def hessian(self, outputs: Tensor) -> Tensor:
        return torch.diag_embed(torch.full_like(outputs, 2.0))


class CrossEntropy:
    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        rows, classes = outputs.shape
        if classes == 1:
            raise InputError('"cross_entropy" needs a logit per class, but there is one. Use "binary_cross_entropy".')
        if y.numel() != rows:
            probabilities = _shaped_like(y, outputs)
            if (probabilities < 0).any() or ((probabilities.sum(1) - 1).abs() > 1e-4).any():
                raise InputError("The labels' rows are not probabilities that sum to 1. Pass class indices instead.")
            return probabilities
        indices = _shaped_like(y, outputs[:, :1])[:, 0]
        if (wrong := (indices % 1 != 0) | (indices < 0) | (indices >= classes)).any():
            raise InputError(
                f"A label is {indices[wrong][0]:g}, but the module has {classes} logits. "
                f"Number the classes from 0 to {classes - 1}."
            )
        return functional.one_hot(indices.long(), classes).to(outputs)

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(outputs.log_softmax(-1) * targets).sum(-1)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.softmax(-1) - targets

    def hessian(self, outputs: Tensor) -> Tensor:
        p = outputs.softmax(-1)
        # Summing the off-diagonal products stays exact where p - p^2 would cancel.
        products = p[..., :, None] * p[..., None, :] * (1 - torch.eye(p.shape[-1]).to(p))
        return torch.diag_embed(products.sum(-1)) - products


class BinaryCrossEntropy:
    def targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        targets = _shaped_like(y, outputs)
        if (wrong := (targets < 0) | (targets > 1)).any():
            raise InputError(f'A label is {targets[wrong][0]:g}. For "binary_cross_entropy", use labels from 0 to 1.')
        return targets

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(targets * functional.logsigmoid(outputs) + (1 - targets) * functional.logsigmoid(-outputs)).sum(-1)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (1 - targets) * outputs.sigmoid() - targets * (-outputs).sigmoid()

    def hessian(self, outputs: Tensor) -> Tensor:
        return torch.diag_embed(outputs.sigmoid() * (-outputs).sigmoid())


_LOSSES: dict[str, Loss] = {
    "mse": SquaredError(),
    "cross_entropy": CrossEntropy(),
    "binary_cross_entropy": BinaryCrossEntropy(),
}


def loss_named(name: LossName) -> Loss:
    if not isinstance(name, str) or name not in _LOSSES:
        raise InputError(f"loss is {name!r}. Use one of the names {', '.join(map(repr, _LOSSES))}.")
    return _LOSSES[name]


def _shaped_like(y: Tensor, outputs: Tensor) -> Tensor:
    if y.numel() != outputs.numel() or y.shape[:1] != outputs.shape[:1]:
        raise InputError(
            f"The labels have shape {tuple(y.shape)}, but the module gives {outputs.shape[1]} outputs on each of "
            f"{len(outputs)} rows. Give one label per output, or check the loss."
        )
    check_finite(y, "The labels")
    return y.detach().reshape(outputs.shape).to(outputs)
