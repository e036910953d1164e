"""Modified natural gradient descent as a torch optimizer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.data import Data
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, tensors_of
from eigensieve.kernel.running import trainable_names
from eigensieve.labelled import Labelled, read_rows
from eigensieve.modes.gains import Filter
from eigensieve.objective.loss import Loss, LossName
from eigensieve.optim.batch import Batch
from eigensieve.optim.damping import (
    Damping,
    least_for_noise,
    left_out_losses,
    next_damping,
    remembered,
    rising,
    shortfall,
)
from eigensieve.optim.stepping import Options, State, StepInfo, checked_lr
from eigensieve.parallel.shares import agreed
from eigensieve.weights import copy_weights, holding, moved_weights, set_weights, trainable_weights

_STATE_KEY = "natural_gradient"


@dataclass(frozen=True)
class _Trial:
    weights: Tangent  # empty if no step helps
    gains: Tensor
    damping: float
    next_damping: float


class NaturalGradient(torch.optim.Optimizer):
    """Steps by `-lr * J^T U diag(gain / (e + ridge)) U^T r`, where `J J^T = U diag(e) U^T`. It needs no `backward`.

    Args:
        net: Any module. It runs in evaluation mode and in float64, and keeps its own mode and dtype.
        loss: "mse", or "cross_entropy" or "binary_cross_entropy" on logits.
        lr: 1 is a full Gauss-Newton step.
        filter: Gives each mode its gain; see `es.filters`. By default every gain is 1.
        damping: The ridge, relative to the mean eigenvalue. 0 is the pseudo-inverse; "auto" adapts it at every step.
        refresh: Renew the Fisher and the gains every so many steps, or when this function of the step's number
            (from 0) is true. The steps in between ignore their arguments and descend on the Fisher's own rows.
        fisher_rows: At each refresh, draw at most this many of the training rows, and of the trusted rows.
        seed: For those draws.
        readout: Picks the outputs from what the module returns.
    """

    def __init__(
        self,
        net: nn.Module,
        loss: LossName,
        lr: float = 1.0,
        filter: Filter | None = None,
        damping: Damping = "auto",
        *,
        refresh: int | Callable[[int], bool] = 1,
        fisher_rows: int | None = None,
        seed: int = 0,
        readout: Readout | None = None,
    ) -> None:
        trainable_names(net)
        super().__init__(net.parameters(), {"lr": checked_lr(lr), "momentum": 0.0})
        self._net = net
        self._options = Options(Loss.of(loss), filter, damping, refresh, fisher_rows, seed, readout)
        self._state = State()
        self._batch: Batch | None = None

    @own_defaults()
    def step(self, x: Inputs, y: Tensor, trusted: Data | None = None) -> StepInfo:  # type: ignore[override]
        """One step on these rows. Only the filter looks at `trusted`. If this raises, nothing has changed.

        Under a process group, each process passes its share of the rows, and all take the step of the whole batch.
        """
        state, options, lr = self._state, self._options, checked_lr(self.param_groups[0]["lr"])
        stale = None if options.refreshes_at(state.steps) else state.anchor
        if stale is None:
            rows, weights = self._draw((x, y), "The batch"), copy_weights(self._net)
            x, y, batch = rows.x, rows.y, self._batch_at(weights, rows)
            trusted = None if options.filter is None else trusted
            judge = None if trusted is None else self._batch_at(weights, self._draw(trusted, "trusted"))
            if options.damping == "auto":
                state = _guarded_against_noise(state, batch, _column_sums(x, y), lr)
            outputs, gains_at = batch.outputs, partial(batch.gains, options.filter, judge, lr=lr)
            trial = self._search(batch, x, outputs, gains_at, lr, state.damping)
            state = replace(state, damping=trial.next_damping)
        else:
            x, y, weights, gains = stale
            batch, outputs = self._batch or self._batch_at(weights, Labelled(x, y)), self._outputs(x)
            trial = self._search(batch, x, outputs, lambda _: gains.to(outputs), lr, state.damping)

        chosen = trainable_weights(self._net) | trial.weights
        set_weights(self._net, {name: agreed(tensor) for name, tensor in chosen.items()})
        self._state = replace(state, steps=state.steps + 1, anchor=None)
        if options.refresh != 1:
            self._batch, self._state = batch, replace(self._state, anchor=(x, y, weights, trial.gains))
        loss, refreshed = batch.mean_loss(outputs), stale is None
        return StepInfo(loss, batch.eigenvalues.clone(), trial.gains.clone(), trial.damping, refreshed)

    def state_dict(self) -> dict[str, Any]:
        # Kept apart from the per-parameter state, which torch would round to each parameter's dtype on loading.
        return super().state_dict() | {_STATE_KEY: dict(vars(self._state))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if _STATE_KEY not in state_dict:
            raise InputError("This state is another optimizer's. Load one that NaturalGradient.state_dict() gave.")
        super().load_state_dict(state_dict)
        self._state = State(**state_dict[_STATE_KEY])

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise InputError("NaturalGradient moves one module as a whole. Make a new one for a larger module.")
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_net": self._net, "_options": self._options, "_state": self._state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # load_state_dict comes through here as well
        self._batch = None

    def _search(
        self, batch: Batch, x: Inputs, outputs: Tensor, gains_at: Callable[[float], Tensor], lr: float, first: float
    ) -> _Trial:
        """A fixed damping is taken as it is. "auto" rises from `first` until the step does what was predicted."""
        loss, residual, fixed = batch.mean_loss(outputs), batch.residual(outputs), self._options.damping
        for damping in rising(first) if fixed == "auto" else [fixed]:
            gains = gains_at(damping)
            moves = -lr * gains * batch.shrinkage(damping) * residual
            weights = moved_weights(self._net, batch.tangent(moves))
            _check_finite(weights, loss)
            if fixed != "auto":
                return _Trial(weights, gains, damping, first)
            with holding(self._net, weights):
                after = batch.mean_loss(self._outputs(x))
            if (following := next_damping(damping, shortfall(batch, residual, moves, loss, after))) is not None:
                return _Trial(weights, gains, damping, following)
        return _Trial({}, gains, damping, first)

    def _draw(self, data: Data, what: str) -> Labelled[Inputs]:
        """Always a copy, since the caller may refill its tensors before the next refresh."""
        most, network = self._options.fisher_rows, Linearization(self._net, self._options.readout)
        given = self._options.loss.counted(read_rows(data, what), network)
        rows = torch.arange(len(given))
        if most is not None and len(given) > most:
            seed = (int(self._options.seed) * 1_000_003 + self._state.steps) % 2**32
            rows = torch.randperm(len(given), generator=torch.Generator().manual_seed(seed))[:most]
        with torch.no_grad():
            return given.take(rows)

    def _batch_at(self, weights: Tangent, rows: Labelled[Inputs]) -> Batch:
        with holding(self._net, weights):
            return Batch(Linearization(self._net, self._options.readout), rows, self._options.loss.objective)

    def _outputs(self, x: Inputs) -> Tensor:
        return Linearization(self._net, self._options.readout).outputs(x)


def _guarded_against_noise(state: State, batch: Batch, sums: Tensor, lr: float) -> State:
    """Rows that change between steps are a sample, so the step must also help the rows outside it."""
    last = sums if state.row_sums is None else state.row_sums.to(sums)
    if last.shape == sums.shape and torch.allclose(last, sums, rtol=1e-9):
        return replace(state, row_sums=sums)
    curve = remembered(state.left_out, left_out_losses(batch, lr))
    return replace(state, row_sums=sums, left_out=curve, damping=max(state.damping, least_for_noise(curve)))


def _column_sums(x: Inputs, y: Tensor) -> Tensor:
    """The same for the same rows in any order."""
    return torch.cat([tensor.double().sum(0).flatten().cpu() for tensor in (*tensors_of(x), y)])


def _check_finite(weights: Tangent, loss: float) -> None:
    if not math.isfinite(loss) or not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(
            f"The step would not be finite (the loss is {loss:.3g}), so no weight was changed. "
            'Training has diverged or the labels are huge: lower lr, raise damping or set it to "auto", or scale y.'
        )
