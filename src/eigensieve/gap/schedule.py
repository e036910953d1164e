"""A chain's step and length, and the bias that they would leave if the network were linear."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eigensieve.errors import InputError
from eigensieve.gap.moments import SEGMENTS

STABLE_BELOW = 4.0  # the step times the top curvature
_AUTOMATIC_STEP, _QUICK_STEP = 0.1, 1.0  # over the top curvature
_SLOW_SHARE = 0.15  # of the variance may lie in modes that are slower than the one that sets the friction
_AUTOMATIC_SWEEPS = (500, 1000, 2000, 4000, 8000)
_UNREACHED_AIM = 0.004  # which also means a few hundred effective draws


@dataclass(frozen=True)
class Langevin:
    """The user's settings. None leaves the choice to the curvature."""

    step_size: float | None
    steps: int | None
    burn_in: float
    chains: int
    batch_rows: int | None


@dataclass(frozen=True)
class ChainPlan:
    curvatures: Tensor  # of the negative log posterior
    shares: Tensor  # of the posterior's output variance that lies at each curvature
    step_size: float
    batches: int  # steps in a sweep through the rows; a sweep gives one draw
    sweeps: int
    burn_in: float
    chains: int
    friction: float | None = None  # of the quick chain; the poster's has no momentum

    @classmethod
    def of(cls, settings: Langevin, rows: int, curvatures: Tensor, shares: Tensor) -> Self:
        top, batches = float(curvatures.max()), math.ceil(rows / (settings.batch_rows or rows))
        is_quick = settings.step_size is None and batches == 1  # momentum would pile up the noise of minibatches
        step_size = settings.step_size or (_QUICK_STEP if is_quick else _AUTOMATIC_STEP) / top / batches
        if step_size * top >= STABLE_BELOW:
            raise InputError(
                f"step_size is {step_size:g}, but the top curvature is {top:.3g}, so the chain is unstable from "
                f"{STABLE_BELOW / top:.3g}. Use about {_AUTOMATIC_STEP / top:.2g}, or leave step_size out."
            )
        plan = cls(curvatures, shares, step_size, batches, 0, settings.burn_in, settings.chains)
        if is_quick:
            ordered, order = curvatures.sort()
            slow = ordered[(shares[order].cumsum(0) >= _SLOW_SHARE).int().argmax()]
            plan = replace(plan, friction=2 * float(slow.sqrt()))  # which damps that mode critically
        lengths = _AUTOMATIC_SWEEPS if settings.steps is None else (settings.steps // batches,)
        for sweeps in lengths:
            plan = replace(plan, sweeps=sweeps)
            if plan.draws >= 2 * SEGMENTS and plan.unreached() <= _UNREACHED_AIM:
                break
        if plan.draws < 2 * SEGMENTS:
            raise InputError(
                f"A chain keeps {plan.draws} draws, one per pass through the rows after the burn-in, and its "
                f"checks need {2 * SEGMENTS}. Raise steps, or lower burn_in."
            )
        return plan

    @property
    def discarded(self) -> int:
        return round(self.sweeps * self.burn_in)

    @property
    def draws(self) -> int:
        return self.sweeps - self.discarded

    def step_bias(self) -> float:
        """A bound on the relative excess. Minibatch noise counts as a step that many times longer."""
        if self.friction is not None:
            return 0.0
        inflation = 1 / (1 - self.step_size * self.batches * self.curvatures / STABLE_BELOW).clamp(min=1e-3)
        # Squared, since a row's functional variance is at most quadratic in its output variance.
        return float(self.shares @ inflation) ** 2 - 1

    def unreached(self) -> float:
        """The share of the variance that is missed by starting at the mode and by taking the chains' own mean."""
        rate = (self.step_size * self.batches * self.curvatures / 2).clamp(min=1e-12)
        if self.friction is not None:
            rate = math.sqrt(self.step_size) * (self.curvatures / self.friction).clamp(1e-12, self.friction / 2)
        cold = torch.exp(-2 * rate * self.discarded) * -torch.expm1(-2 * rate * self.draws) / (2 * rate * self.draws)
        independent = self.chains * (1 + rate * self.draws / 2)
        return 1 - float(self.shares @ ((1 - cold) * (1 - 1 / independent)))
