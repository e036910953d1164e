"""Modified natural gradient descent as a torch optimizer."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError, check_numbers
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.data import Data
from eigensieve.kernel.defaults import callers_defaults, own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.guard import SpotChecks
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.residuals import ResidualFunction, are_blocks
from eigensieve.kernel.rows import Inputs, count_rows, take_rows
from eigensieve.kernel.running import trainable_names
from eigensieve.labelled import Labelled, read_rows
from eigensieve.modes.gains import Filter
from eigensieve.modes.modes import resolved_eigenvalues
from eigensieve.objective.loss import Criterion, Loss, LossName
from eigensieve.optim.batch import Batch
from eigensieve.optim.collocation import Collocation, GivenBlocks, drawn, renewed
from eigensieve.optim.damping import Damping, least_for_noise, left_out_losses, remembered
from eigensieve.optim.info import StepInfo
from eigensieve.optim.search import Search, Trial
from eigensieve.optim.sources import BlockSource, RowSource, Source, column_sums
from eigensieve.optim.stepping import Options, State, checked_lr
from eigensieve.parallel.group import processes
from eigensieve.parallel.shares import agreed
from eigensieve.weights import copy_weights, set_weights

_STATE_KEY = "natural_gradient"
_MOMENTUM = 0.9
_FIRST_DAMPING = 0.02  # steps that bend can start this bold
_ROWS_A_PARAMETER = 4  # with more, a step cannot chase a batch's noise far


class NaturalGradient(torch.optim.Optimizer):
    """Steps by `-lr * J^T U diag(gain / (e + ridge)) U^T r`, where `J J^T = U diag(e) U^T`. It needs no `backward`.

    Parameters
    ----------
    net : torch.nn.Module
        Any module. It runs in evaluation mode and in `dtype`, and keeps its own mode and dtype.
    loss : str or torch.nn.Module
        "mse", or "cross_entropy" or "binary_cross_entropy" on logits, or torch's module for one of them.
    lr : float, default=1.0
        1 is a full Gauss-Newton step.
    filter : Filter, default=None
        Gives each mode its gain; see `es.filters`. By default every gain is 1.
    damping : float or "auto", default="auto"
        The ridge, relative to the mean eigenvalue. 0 is the pseudo-inverse; "auto" adapts it at every step.
    refresh : int or callable, default=1
        Renew the Fisher and the gains every so many steps, or when this function of the step's number (from 0) is true.
        The steps in between ignore their arguments and descend on the Fisher's own rows.
    fisher_rows : int, default=None
        At each refresh, draw at most this many of the training rows, of the trusted rows, and of a block.
    seed : int, default=0
        For those draws.
    readout : callable, default=None
        Picks the outputs from what the module returns.
    weight_decay : float, default=0.0
        Adds `weight_decay / 2 * |weights|^2` to the loss, as SGD's does.
    dtype : torch.dtype, default=torch.float64
        float32 is quicker, and stops gaining at a far larger loss.
    """

    _kept: tuple[Source, Batch, Tensor | None] | None  # from the last refresh

    def __init__(
        self,
        net: nn.Module,
        loss: LossName | Criterion,
        lr: float = 1.0,
        filter: Filter | None = None,
        damping: Damping = "auto",
        *,
        refresh: int | Callable[[int], bool] = 1,
        fisher_rows: int | None = None,
        seed: int = 0,
        readout: Readout | None = None,
        weight_decay: float = 0.0,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        trainable_names(net)
        super().__init__(net.parameters(), {"lr": lr, "momentum": _MOMENTUM, "weight_decay": weight_decay})
        self._rates()
        self._net = net
        self._options = Options(Loss.of(loss), filter, damping, refresh, fisher_rows, seed, readout, dtype)
        self._state = State(damping=_FIRST_DAMPING if filter is None else 1.0)
        self._forget()

    def step(  # type: ignore[override]
        self,
        x: Inputs | None = None,
        y: Tensor | None = None,
        trusted: Data | GivenBlocks | None = None,
        *,
        residuals: GivenBlocks | None = None,
        closure: Callable[[], object] | None = None,
    ) -> StepInfo:
        """One step on the rows `x` and `y`, or on `residuals`. If this raises, nothing has changed.

        Under a process group, each process passes its share of the rows, and all take the step of the whole batch.

        Parameters
        ----------
        x : Tensor, tuple or dict of Tensors, default=None
            The inputs.
        y : Tensor, default=None
            Their labels.
        trusted : (x, y), DataLoader or list of pairs, default=None
            Labelled rows, or blocks of residuals. Only the filter looks at them.
        residuals : list of pairs, default=None
            Pairs `(f, x)`, where `f(x)` calls the module and gives (rows,) or (rows, k) numbers that should be zero.
            The loss is the sum of the blocks' mean squares. In place of `x`, give a function `draw()` that returns new
            points. The optimizer keeps them, and swaps a few at each step for ones that fit badly.
        closure : callable, default=None
            Is called first, as frameworks such as Lightning require. Its result is not used.

        Returns
        -------
        StepInfo
            The loss before the step, and what the step did.
        """
        _check_given(x, y, residuals)
        if closure is not None:
            with torch.enable_grad(), callers_defaults():
                closure()
        with own_defaults():
            return self._step((x, y) if residuals is None else residuals, trusted)

    def _step(self, data: Any, trusted: Data | GivenBlocks | None) -> StepInfo:
        state, options, (lr, momentum, decay) = self._state, self._options, self._rates()
        weights, stale = copy_weights(self._net), None if options.refreshes_at(state.steps) else self._stale()
        fresh_loss = None
        if are_blocks(data):
            collocation = self._collocation(data, weights)
            data, fresh_loss = collocation.blocks, collocation.fresh_loss
            state = replace(state, points=collocation.kept)
        if stale is None:
            source = self._source(data, "The batch")
            batch, filter = source.batch_at(weights), options.filter
            judge = None if filter is None or trusted is None else self._source(trusted, "trusted").batch_at(weights)
            gains_at = None if filter is None else partial(batch.gains, filter, judge, lr=lr)
            search = Search(source, batch, weights, batch.outputs, lr, decay, gains_at)
            state, trial = self._fresh_trial(state, search, momentum)
        else:
            source, batch, gains = stale
            outputs = source.outputs_at(weights)
            search = Search(source, batch, weights, outputs, lr, decay, None if gains is None else lambda _: gains)
            trial = self._trial(search, state.damping, bends=False)

        set_weights(self._net, {name: agreed(tensor) for name, tensor in trial.weights.items()})
        self._state = replace(state, steps=state.steps + 1, anchor=None)
        if options.refresh != 1:
            self._kept = source, batch, trial.gains
            if isinstance(source, RowSource):
                origin = weights if stale is None or state.anchor is None else state.anchor[2]
                self._state = replace(self._state, anchor=(source.rows.x, source.rows.y, origin, trial.gains))
        return self._info(search, trial, fresh_loss, refreshed=stale is None)

    def _collocation(self, blocks: GivenBlocks, weights: Tangent) -> Collocation:
        return renewed(
            blocks,
            self._state.points or {},
            lambda fresh: ResidualFunction(self._net, fresh, self._options.dtype).by_block(weights),
            self._generator(),
        )

    def _fresh_trial(self, state: State, search: Search, momentum: float) -> tuple[State, Trial]:
        if self._options.damping != "auto":
            return state, self._trial(search, state.damping, bends=False)
        sums, is_unfiltered = column_sums(search.source), search.gains_at is None
        last = sums if state.row_sums is None else state.row_sums.to(sums)
        is_sample = last.shape != sums.shape or not (last.equal(sums) or last.allclose(sums, rtol=1e-9))
        if state.points and self._options.fisher_rows is None:  # kept points are nearly all the last step's
            is_sample = False
        if is_sample and not (is_unfiltered and isinstance(search.source, BlockSource)):  # an equation has no noise
            state = _guarded_against_noise(state, search.batch, search.lr, is_unfiltered)
        if is_sample and is_unfiltered and state.step is not None and len(state.step) == search.batch.parameters:
            search = replace(search, last=state.step.to(search.outputs), momentum=momentum)
        trial = self._trial(search, state.damping, bends=is_unfiltered)
        step = trial.step if is_sample and is_unfiltered else None
        return replace(state, row_sums=sums, damping=trial.next_damping, step=step), trial

    def _trial(self, search: Search, first: float, *, bends: bool) -> Trial:
        damping = self._options.damping
        return search.automatic(first, bends=bends) if damping == "auto" else search.fixed(damping)

    def _info(self, search: Search, trial: Trial, fresh_loss: float | None, *, refreshed: bool) -> StepInfo:
        batch, gains = search.batch, trial.gains
        eigenvalues = cache(
            batch.eigenvalues.clone if batch.has_modes else partial(resolved_eigenvalues, batch.ridge.matrix)
        )
        given = (lambda: torch.ones_like(eigenvalues())) if gains is None else gains.clone()
        info = StepInfo(search.loss, eigenvalues, given, trial.damping, refreshed, fresh_loss)
        # A loop still holds the last step's info. One that is held for longer must not keep its matrix alive.
        self._infos.append(weakref.ref(info))
        if len(self._infos) > 2 and (kept := self._infos.pop(0)()) is not None:
            kept.settled()
        return info

    def _rates(self) -> tuple[float, float, float]:
        group = self.param_groups[0]
        check_numbers("0 or more", lambda value: value >= 0, weight_decay=group["weight_decay"])
        check_numbers("from 0 up to 1", lambda value: 0 <= value < 1, momentum=group["momentum"])
        return checked_lr(group["lr"]), group["momentum"], group["weight_decay"]

    def _stale(self) -> tuple[Source, Batch, Tensor | None] | None:
        """What the last refresh made. A resumed run builds it again; residuals are code, and need a refresh."""
        if self._kept is not None or self._state.anchor is None:
            return self._kept
        x, y, weights, gains = self._state.anchor
        source = RowSource(self._network(), Labelled(x, y), self._options.loss)
        batch = source.batch_at(weights)
        return source, batch, None if gains is None else gains.to(batch.outputs)

    def _source(self, data: Any, what: str) -> Source:
        """Always a copy, since the caller may refill its tensors before the next refresh."""
        options = self._options
        if not are_blocks(data):
            network = self._network()
            given = options.loss.counted(read_rows(data, what), network)
            with torch.no_grad():
                return RowSource(network, given.take(self._sample(len(given))), options.loss)
        if options.loss.name != "mse":
            raise InputError(f'Residuals are squared, but the loss is "{options.loss.name}". Pass loss="mse".')
        if processes() > 1:
            raise InputError("Residuals cannot be shared between processes. Step inside `with es.alone():`.")
        data = drawn(data)
        if options.fisher_rows is not None:
            data = [(function, take_rows(x, self._sample(count_rows(x)))) for function, x in data]
        return BlockSource(ResidualFunction(self._net, data, options.dtype))

    def _network(self) -> Linearization:
        return Linearization(self._net, self._options.readout, self._options.dtype, guard=self._guard)

    def _sample(self, rows: int) -> Tensor:
        if (most := self._options.fisher_rows) is None or rows <= most:
            return torch.arange(rows)
        return torch.randperm(rows, generator=self._generator())[:most]

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed((int(self._options.seed) * 1_000_003 + self._state.steps) % 2**32)

    def state_dict(self) -> dict[str, Any]:
        # Kept apart from the per-parameter state, which torch would round to each parameter's dtype on loading.
        return super().state_dict() | {_STATE_KEY: dict(vars(self._state))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if _STATE_KEY not in state_dict:
            raise InputError("This state is another optimizer's. Load one that NaturalGradient.state_dict() gave.")
        own = self.param_groups[0]
        super().load_state_dict(state_dict)
        self.param_groups[0].update(
            {name: own[name] for name in self.defaults.keys() & own.keys() - self.param_groups[0].keys()}
        )
        # Release 1.1 also saved a switch between its steps and those of 1.0.
        self._state = State(**{name: each for name, each in state_dict[_STATE_KEY].items() if name != "accelerated"})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise InputError("NaturalGradient moves one module as a whole. Make a new one for a larger module.")
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_net": self._net, "_options": self._options, "_state": self._state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # load_state_dict comes through here as well
        self._forget()

    def _forget(self) -> None:
        self._kept, self._guard = None, SpotChecks()
        self._infos: list[weakref.ref[StepInfo]] = []


def _guarded_against_noise(state: State, batch: Batch, lr: float, is_unfiltered: bool) -> State:
    """Rows that change between steps are a sample, so the step must also help the rows outside it."""
    if is_unfiltered and batch.outputs.numel() > _ROWS_A_PARAMETER * batch.parameters:
        return state
    curve = remembered(state.left_out, left_out_losses(batch, lr))
    return replace(state, left_out=curve, damping=max(state.damping, least_for_noise(curve)))


def _check_given(x: object, y: object, residuals: object) -> None:
    if residuals is None and (x is None or y is None):
        raise InputError(
            "step needs the rows themselves, as it differentiates each: a closure's loss is not enough. Call "
            "step(x, y), or step(x=x, y=y) through Lightning, or step(residuals=[(f, x)])."
        )
    if residuals is not None and (x is not None or y is not None):
        raise InputError("step got both rows and residuals. Make the rows a block: (lambda x, y: net(x) - y, (x, y)).")
    if residuals is not None and not are_blocks(residuals):
        raise InputError(
            "residuals must be a list of pairs (f, x), where f(x) gives the residuals at the points x, or of pairs "
            "(f, draw), where draw() returns new points."
        )
