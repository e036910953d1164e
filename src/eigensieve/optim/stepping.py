"""The options of `NaturalGradient`, and what one of its steps hands to the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from eigensieve.errors import InputError, check_counts, check_seed, is_count, unless_none
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.function import Readout, check_dtype
from eigensieve.kernel.rows import Inputs
from eigensieve.modes.gains import Filter, check_filter
from eigensieve.objective.loss import Loss
from eigensieve.optim.damping import Damping, check_damping


@dataclass(frozen=True)
class Options:
    loss: Loss
    filter: Filter | None
    damping: Damping
    refresh: int | Callable[[int], bool]
    fisher_rows: int | None
    seed: int
    readout: Readout | None
    dtype: torch.dtype

    def __post_init__(self) -> None:
        check_filter(self.filter)
        check_damping(self.damping)
        if not callable(self.refresh) and not is_count(self.refresh):
            raise InputError(
                f"refresh is {self.refresh!r}. Give a number of steps from 1 up, or a function of the step's number."
            )
        check_counts(**unless_none(fisher_rows=self.fisher_rows))
        check_seed(self.seed)
        check_dtype(self.dtype)

    def refreshes_at(self, step: int) -> bool:
        return bool(self.refresh(step)) if callable(self.refresh) else step % self.refresh == 0


@dataclass(frozen=True)
class State:
    """Only numbers, tensors and their containers, so that `torch.load` accepts it by default."""

    steps: int = 0
    damping: float = 1.0  # what "auto" tries first
    row_sums: Tensor | None = None  # tells the next batch from this one
    left_out: Tensor | None = None  # the running mean of the log leave-one-out loss, per candidate damping
    # The rows, labels, weights and gains of the last refresh, from which a resumed run rebuilds the Fisher.
    anchor: tuple[Inputs, Tensor, Tangent, Tensor | None] | None = None
    step: Tensor | None = None  # the last one, while the rows keep changing
    points: dict[str, Inputs] | None = None  # of the blocks that draw their own


def checked_lr(lr: object) -> float:
    rate = lr.item() if isinstance(lr, Tensor) and lr.numel() == 1 else lr
    if not isinstance(rate, Real) or not 0 <= float(rate) < math.inf:
        raise InputError(f"lr is {lr!r}. Give a number from 0 up; 1 is a full Gauss-Newton step.")
    return float(rate)
