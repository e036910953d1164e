"""The network, schedule and arms that all experiments on modified natural gradient descent share."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor, nn

import eigensieve as es
from eigensieve import filters
from eigensieve.papers.experiment import Record

Rows = tuple[Tensor, Tensor]
Metric = Callable[[Tensor, Tensor], float]

_NOISE_VARIANCE, _INVERSE_FISHER_CAP = 0.01, 1e3
_FISHER_ROWS, _POSTERIOR_ROWS = 512, 1024
_SCORED_EPOCHS, _CURVE_POINTS = 10, 40

NGD, MODIFIED, STEP_THRESHOLD = "NGD", "Modified NGD", "threshold lr/2"
CUT_SMALL, CUT_LARGE = "small modes cut", "large modes cut"
TRUSTED_ALONE, POOLED, POSTERIOR = "trusted alone", "pooled", "posterior"
EVERY_ARM = (NGD, MODIFIED, STEP_THRESHOLD, TRUSTED_ALONE, POOLED, POSTERIOR)

_FILTERS: dict[str, filters.Filter] = {
    MODIFIED: filters.Agreement(),
    STEP_THRESHOLD: filters.Agreement("step"),
    CUT_SMALL: filters.KeepLargest(filters.Agreement()),
    CUT_LARGE: filters.KeepSmallest(filters.Agreement()),
}


@dataclass(frozen=True)
class Instance:
    """One seed's rows and untrained network."""

    net: nn.Module
    redraws: int
    train: Rows
    trusted: Rows
    test: Rows
    metric: Metric


@dataclass(frozen=True)
class Schedule:
    """An epoch is one step on the Fisher's rows."""

    lr: float
    epochs: int
    fresh_epochs: int

    def rate(self, epoch: int) -> float:
        """Halved after each fifth of the run."""
        return self.lr / 2 ** (5 * epoch // self.epochs)

    def refreshes(self, epoch: int) -> bool:
        return epoch < self.fresh_epochs or (epoch - self.fresh_epochs) % 10 == 0

    def measured(self) -> list[int]:
        """After how many epochs the test rows are scored."""
        spaced = range(0, self.epochs, max(self.epochs // _CURVE_POINTS, 1))
        return sorted({*spaced, *range(max(self.epochs - _SCORED_EPOCHS, 0) + 1, self.epochs + 1)})


def paper_network(inputs: int, width: int, generator: torch.Generator) -> nn.Sequential:
    """Hidden layers of 256, 2 and `width` ReLUs, with He's weights and torch's usual biases."""
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise((inputs, 256, 2, width, 1)):
        linear = nn.utils.skip_init(nn.Linear, fan_in, fan_out, dtype=torch.float64)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="relu", generator=generator)
        nn.init.uniform_(linear.bias, -(fan_in**-0.5), fan_in**-0.5, generator=generator)
        layers += [linear, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


@torch.no_grad()
def live_network(x: Tensor, width: int, generator: torch.Generator) -> tuple[nn.Module, int]:
    """A network whose narrow layer fires on some row, and how many were drawn and refused before it."""
    networks = (paper_network(x.shape[1], width, generator) for _ in itertools.count())
    return next((net, redraws) for redraws, net in enumerate(networks) if net[:4](x).any())


def train(arm: str, instance: Instance, schedule: Schedule, seed: int) -> Record:
    """Train `instance.net` in place, in one of the ways compared."""
    pooled = (torch.cat([instance.train[0], instance.trusted[0]]), torch.cat([instance.train[1], instance.trusted[1]]))
    x, y = {TRUSTED_ALONE: instance.trusted, POOLED: pooled}.get(arm, instance.train)
    floor = filters.Floor(min(len(y), _FISHER_ROWS) * _NOISE_VARIANCE / _INVERSE_FISHER_CAP)
    optimizer = es.NaturalGradient(
        instance.net,
        "mse",
        filter=_FILTERS[arm] * floor if arm in _FILTERS else floor,
        damping=0,
        refresh=schedule.refreshes,
        fisher_rows=_FISHER_ROWS,
        seed=seed,
    )
    scores, steps = [_score(instance, instance.net)], []
    for epoch in range(schedule.epochs):
        optimizer.param_groups[0]["lr"] = schedule.rate(epoch)
        try:
            steps.append(optimizer.step(x, y, instance.trusted if arm in _FILTERS else None))
        except es.InputError:  # the run has overflowed; it stays in the results, with the weights that it has
            break
        if epoch + 1 in schedule.measured():
            scores.append(_score(instance, instance.net))
    scores += [_score(instance, instance.net)] * (len(schedule.measured()) - len(scores))
    kept = nn.utils.rnn.pad_sequence([(step.gains != 0).double() for step in steps], padding_value=math.nan)
    return {
        "score": fmean(scores[-_SCORED_EPOCHS:]),
        "curve": scores,
        "training_loss": [step.loss for step in steps],
        "kept": float(kept.nanmean(0).nanmean()),
        "kept_by_mode": kept.nanmean(1).tolist(),
        "redraws": instance.redraws,
    }


def adapt(instance: Instance) -> Record:
    """Score the posterior around `instance.net`, which is already trained."""
    (x, y), (x_trusted, y_trusted) = instance.train, instance.trusted
    seen, trusted = (x[:_POSTERIOR_ROWS], y[:_POSTERIOR_ROWS]), (x_trusted[:_FISHER_ROWS], y_trusted[:_FISHER_ROWS])
    return {"score": _score(instance, es.adapt(instance.net, seen, trusted, loss="mse"))}


@torch.no_grad()
def _score(instance: Instance, model: nn.Module) -> float:
    x, y = instance.test
    return instance.metric(model(x), y)
