"""Figures 4 and 5: pulsar candidates, with and without a shift in the share of pulsars."""

import hashlib
from functools import partial

import torch
from torch import Tensor

from eigensieve.papers.experiment import Run
from eigensieve.papers.htru2_data import load_htru2
from eigensieve.papers.ngd_figures import draw_curves
from eigensieve.papers.ngd_report import ACCURACY, finish
from eigensieve.papers.ngd_study import Condition, study
from eigensieve.papers.ngd_training import EVERY_ARM, Instance, Schedule, live_network

# An epoch over the Fisher's 512 rows stands for two batches of 256, each at the paper's rate of 0.01.
_SCHEDULES = {
    "paper's schedule": Schedule(lr=0.02, epochs=200, fresh_epochs=25),
    "converged": Schedule(lr=0.3, epochs=30, fresh_epochs=30),
}
_SHIFTED_COUNTS = {0: [448, 384, 384], 1: [64, 128, 128]}  # per class: training, trusted and test rows


def htru2(run: Run) -> str:
    return _experiment(run, "figure-4.png", shifted=False)


def htru2_shifted(run: Run) -> str:
    return _experiment(run, "figure-5.png", shifted=True)


def draw_htru2(seed: int, width: int, table: Tensor, shifted: bool) -> Instance:
    generator = torch.Generator().manual_seed(seed)
    table = table[torch.randperm(len(table), generator=generator)]
    if shifted:
        classes = [table[table[:, -1] == label][: sum(rows)].split(rows) for label, rows in _SHIFTED_COUNTS.items()]
        parts = [torch.cat(part) for part in zip(*classes, strict=True)]
    else:
        parts = list(table.tensor_split([len(table) * 8 // 10, len(table) * 9 // 10]))
    spread, centre = torch.std_mean(parts[0][:, :-1], dim=0)
    train, trusted, test = (((part[:, :-1] - centre) / spread, part[:, -1:]) for part in parts)
    net, redraws = live_network(train[0][:512], width, generator)
    return Instance(net, redraws, train, trusted, test, _accuracy)


def _experiment(run: Run, figure: str, shifted: bool) -> str:
    table = load_htru2(run.data)
    data = {"table": hashlib.sha256(table.tobytes()).hexdigest(), "shifted": shifted}
    draw = partial(draw_htru2, table=torch.from_numpy(table), shifted=shifted)
    studies = [study(run, Condition(name, data, draw, schedule), EVERY_ARM) for name, schedule in _SCHEDULES.items()]
    draw_curves(run.out / figure, [[each] for each in studies], ACCURACY, with_modes=True)
    return finish(run, studies, ACCURACY)


def _accuracy(outputs: Tensor, y: Tensor) -> float:
    return 100 * float(((outputs > 0.5) == y).double().mean())
