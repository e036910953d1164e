"""What a method finds, and what the user gets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.gap.problem import Problem
from eigensieve.kernel.repeats import Repeats
from eigensieve.stats.intervals import Estimate, deviations_for


@dataclass(frozen=True)
class Trace:
    """What the Langevin chains did, at up to 200 of their steps.

    Attributes
    ----------
    steps : Tensor of shape (looks,)
        The steps that were recorded.
    loss : Tensor of shape (chains, looks)
        The mean loss of the rows.
    estimate : Tensor of shape (chains, looks)
        The gap from that chain's draws so far; NaN during the burn-in.
    """

    steps: Tensor
    loss: Tensor
    estimate: Tensor


@dataclass(frozen=True)
class Difference(Estimate):
    """One network's expected test loss minus another's, as an `Estimate`.

    Attributes
    ----------
    reliable : bool
        Whether both gaps are.
    notes : tuple of str
        What was noticed.
    """

    reliable: bool
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *self.notes])


class Rows(NamedTuple):
    losses: Tensor
    targets: Tensor
    repeats: Repeats
    own_error: float  # of the method, which pairing the rows does not cancel


@dataclass(frozen=True)
class Finding:
    """A method's answer before the verdict."""

    method: str
    per_row: Tensor
    noise_variance: float | None
    effective_parameters: float | None = None
    waic: float | None = None
    sampling_error: float = 0.0
    method_error: float = 0.0  # how far the method itself tends to be off, as a standard deviation
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    leverages: Tensor | None = None  # (rows,)
    trace: Trace | None = None

    @property
    def own_error(self) -> float:
        return math.hypot(self.sampling_error, self.method_error)

    def checked(self, **diagnostics: float) -> Self:
        return replace(self, diagnostics={**self.diagnostics, **diagnostics})


@dataclass(frozen=True)
class Gap:
    """Expected test loss minus training loss, and whether to believe it.

    Attributes
    ----------
    value : float
        The gap. Add it to `training_loss` for the expected test loss.
    low : float
        With `high`, a 90% interval for this network's gap on new rows. It counts the luck of the training rows, any
        sampling, and the error of the method itself.
    high : float
        The interval's upper end.
    standard_error : float
        Of the mean of `per_row`, with `sampling_error`. It leaves out most of the error, so quote `low` and `high`.
    unit : str
        Of the gap, its errors and the losses.
    reliable : bool
        Whether the method passed its checks.
    notes : tuple of str
        What was noticed and, where the estimate is not reliable, why and what to do next.
    method : str
        The one that gave the estimate.
    training_loss : float
        The mean loss on the rows given.
    penalty : float
        The gap in nats, summed over the rows. A well-determined parameter adds about 1.
    per_row : Tensor
        Each row's contribution, in the order in which the rows were read. Their mean is `value`.
    sampling_error : float
        The Monte Carlo error and bias of Langevin chains or of random probes; otherwise 0.
    noise_variance : float or None
        For "mse": that of each output, as stated or estimated.
    effective_parameters : float or None
        The trace of the hat matrix, from "loo", "fv" and "tic".
    waic : float or None
        From "fv" and "lfv", in nats summed over the rows. Double it for the deviance scale.
    diagnostics : mapping
        The measurements behind the verdict.
    trace : Trace or None
        From "lfv": what the chains did.
    """

    value: float
    low: float
    high: float
    standard_error: float
    unit: str
    reliable: bool
    notes: tuple[str, ...]
    method: str
    training_loss: float
    penalty: float
    per_row: Tensor = field(repr=False)
    sampling_error: float
    noise_variance: float | None
    effective_parameters: float | None
    waic: float | None
    diagnostics: Mapping[str, float]
    trace: Trace | None = field(default=None, repr=False)
    _rows: Rows | None = field(default=None, repr=False)

    def compare(self, other: "Gap") -> Difference:
        """This network's expected test loss minus the other's. Below 0, this one is the better.

        Both must have been trained on the same rows, given in the same order. Most of a row's luck then cancels.

        Parameters
        ----------
        other : Gap
            The other network's gap.

        Returns
        -------
        Difference
            With its 90% interval, which counts each method's own error too.
        """
        mine, theirs = self._rows, getattr(other, "_rows", None)
        if mine is None or theirs is None or self.unit != other.unit or not _alike(mine.targets, theirs.targets):
            raise InputError(
                "Only gaps of the same loss on the same rows can be compared. Pass another result of "
                "generalization_gap, from the same data in the same order."
            )
        apart = mine.losses + self.per_row - (theirs.losses + other.per_row).to(self.per_row)
        value, by_rows = float(apart.mean()), mine.repeats.standard_error(apart)
        reach = deviations_for(mine.repeats.distinct) * math.hypot(by_rows, mine.own_error, theirs.own_error)
        named = {"This network": self, "The other network": other}
        notes = [f"{name}'s gap is not reliable: see its notes." for name, gap in named.items() if not gap.reliable]
        is_reliable = not notes
        if {self.method, other.method} & {"fv", "lfv", "tic"}:
            notes.append('Functional variance and TIC favour networks that fit closely. Compare by "auto" or "loo".')
        if abs(value) <= reach:
            notes.append("The interval holds 0, so these rows cannot tell the two apart.")
        return Difference(value, value - reach, value + reach, is_reliable, tuple(notes))

    def __str__(self) -> str:
        verdict = "reliable" if self.reliable else "not reliable"
        interval = f"90% interval {self.low:.3g} to {self.high:.3g}"
        headline = f"gap {self.value:.3g} {self.unit} ({interval}), by {self.method}: {verdict}"
        lines = [headline]
        if self.reliable:
            test_loss = Estimate(*(self.training_loss + each for each in (self.value, self.low, self.high)))
            lines.append(f"training loss {self.training_loss:.3g}, expected test loss {test_loss}")
        return "\n".join([*lines, *self.notes])


def _alike(targets: Tensor, others: Tensor) -> bool:
    return targets.shape == others.shape and torch.allclose(targets, others.to(targets), rtol=1e-6)


def waic(predictive_losses: Tensor, variances: Tensor, noise_variance: float | None, problem: Problem) -> float:
    """Watanabe's criterion. The losses are in nats and lack the Gaussian's normaliser, which is added here."""
    normaliser = 0.0 if noise_variance is None else problem.labels * math.log(2 * math.pi * noise_variance) / 2
    return problem.repeats.total(predictive_losses + variances) + normaliser
