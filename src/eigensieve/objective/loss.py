"""A loss as the user names it, or gives it as one of torch's modules, and the rows that it counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.kernel.data import IGNORED
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, picking, take_rows
from eigensieve.labelled import Labelled
from eigensieve.objective.objective import BinaryCrossEntropy, CrossEntropy, Objective, SquaredError, Weighted

LossName = Literal["mse", "cross_entropy", "binary_cross_entropy"]
Criterion = nn.MSELoss | nn.CrossEntropyLoss | nn.BCEWithLogitsLoss

_OBJECTIVES: dict[LossName, Objective] = {
    "mse": SquaredError(),
    "cross_entropy": CrossEntropy(),
    "binary_cross_entropy": BinaryCrossEntropy(),
}
_NAMES: dict[type, LossName] = dict(zip(get_args(Criterion), get_args(LossName), strict=True))


@dataclass(frozen=True)
class Scoring:
    """A loss on some rows: `share` times the sum of the objective's."""

    objective: Objective
    targets: Tensor
    share: float

    def loss(self, outputs: Tensor) -> float:
        return self.share * float(self.objective.loss(outputs, self.targets).sum())


@dataclass(frozen=True)
class Loss:
    name: LossName
    criterion: Criterion | None = None

    @classmethod
    def of(cls, given: LossName | Criterion) -> "Loss":
        if isinstance(given, str) and given in _OBJECTIVES:
            return cls(given)
        if isinstance(given, str) or type(given) not in _NAMES:  # a subclass may compute anything
            raise InputError(
                f"loss is {given!r}. Use one of the names {', '.join(map(repr, _OBJECTIVES))}, or an instance of "
                "nn.MSELoss, nn.CrossEntropyLoss or nn.BCEWithLogitsLoss."
            )
        if given.reduction == "none":
            raise InputError('The loss has reduction="none", which gives no one number to lower. Use "mean" or "sum".')
        return cls(_NAMES[type(given)], given)

    @classmethod
    def unweighted(cls, given: LossName | Criterion, call: str) -> "Loss":
        """For a call that takes the loss as the labels' likelihood."""
        loss = cls.of(given)
        for option in ("weight", "pos_weight", "label_smoothing"):
            if isinstance(value := getattr(loss.criterion, option, None), Tensor) or value:
                raise InputError(f"The loss has {option}, but {call} needs true probabilities. Leave it out.")
        return loss

    @property
    def objective(self) -> Objective:
        return _OBJECTIVES[self.name]

    def scoring(self, y: Tensor, outputs: Tensor, row_shape: Sequence[int] = (-1,)) -> Scoring:
        """A name stands for the mean over the rows of the sum over their outputs. A module means what it computes."""
        criterion, targets = self.criterion, self.objective.targets(y, outputs)
        if criterion is None:
            return Scoring(self.objective, targets, 1 / len(targets))
        weights, count = None, float(targets.numel())
        if isinstance(criterion, nn.CrossEntropyLoss):
            classes, count = _spread(criterion.weight, targets, (-1,), "weight"), float(len(targets))
            if y.numel() == len(targets):
                count = float((classes * targets).sum())
            if criterion.weight is not None or criterion.label_smoothing:
                weighted = classes * (targets + criterion.label_smoothing * (1 / targets.shape[1] - targets))
                weights = weighted.sum(1, keepdim=True)
                targets = (weighted / weights).where(weights > 0, targets)
        elif isinstance(criterion, nn.BCEWithLogitsLoss):
            positive = _spread(criterion.pos_weight, targets, row_shape, "pos_weight") * targets
            total = positive + 1 - targets
            weights = total * _spread(criterion.weight, targets, row_shape, "weight")
            targets = (positive / total).where(total > 0, targets)
        if not count:
            raise InputError("Every row's class has a weight of 0, so the loss is 0 / 0. Pass rows of other classes.")
        objective = self.objective if weights is None else Weighted(self.objective, weights)
        return Scoring(objective, targets, 1.0 if criterion.reduction == "sum" else 1 / count)

    def counted(self, rows: Labelled[Inputs], network: Linearization) -> Labelled[Inputs]:
        """Without ignored labels. Each token or pixel with a class of its own becomes a row, in its row's group."""
        if self.name != "cross_entropy" or not len(rows):
            return rows
        shape, y = network.row_shape(rows.x), rows.y
        if sum(size > 1 for size in shape) > 1 and not _is_one_distribution(y, shape):
            rows = self._by_position(rows, shape)
        if rows.y.numel() != len(rows) or (kept := rows.y.flatten() != self._ignored).all():
            return rows
        if not kept.any():
            raise InputError(f"Every label is {self._ignored}, which stands for none. Pass rows that have labels.")
        return rows.take(kept.cpu())

    @property
    def _ignored(self) -> int:
        return getattr(self.criterion, "ignore_index", IGNORED)

    def _by_position(self, rows: Labelled[Inputs], shape: torch.Size) -> Labelled[Inputs]:
        """The classes run along the last dimension or, as torch's own loss has them, along the first after the rows."""
        y, axes = rows.y, (-1, 0) if self.criterion is None else (0, -1)
        places = {axis: torch.arange(shape.numel()).view(shape).movedim(axis, -1) for axis in axes}
        axis = next((axis for axis in axes if y.shape[1:] in (places[axis].shape[:-1], shape)), None)
        if axis is None:
            raise InputError(
                f"The module gives logits of shape {tuple(shape)} for a row, and the labels have shape "
                f"{tuple(y.shape)}. Give a label for each token, or a readout that gives one list of logits for a row."
            )
        picks = places[axis].flatten(0, -2)
        labels = y.movedim(axis or 1, -1).flatten(0, -2) if y.shape[1:] == shape else y.flatten()
        counted = torch.arange(len(labels)) if labels.dim() > 1 else (labels != self._ignored).nonzero()[:, 0].cpu()
        counted = counted if len(counted) else counted.new_zeros(1)
        owners = counted // len(picks)
        x = picking(take_rows(rows.x, owners), picks[counted % len(picks)])
        return replace(rows, x=x, y=labels[counted], groups=owners)


def _spread(weights: Tensor | None, targets: Tensor, row_shape: Sequence[int], name: str) -> Tensor:
    if weights is None:
        return torch.ones_like(targets)
    shape = targets.view(len(targets), *row_shape).shape
    try:
        spread = weights.to(targets).expand(shape).reshape(targets.shape)
    except RuntimeError as error:
        raise InputError(
            f"The loss's {name} has shape {tuple(weights.shape)}, and the outputs {tuple(shape)}. Give one per output."
        ) from error
    if not (spread >= 0).all():
        raise InputError(f"The loss's {name} holds a negative number or NaN. Give numbers from 0 up.")
    return spread


def _is_one_distribution(y: Tensor, shape: torch.Size) -> bool:
    """As a heat map is."""
    return y.is_floating_point() and y[0].numel() == shape.numel() and abs(float(y[0].sum()) - 1) < 1e-4
