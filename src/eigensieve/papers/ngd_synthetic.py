"""Figures 1 to 3: fitting `cos(x) sin(x)` from training inputs that were moved."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from eigensieve.papers.experiment import Run
from eigensieve.papers.ngd_figures import draw_curves, draw_gains
from eigensieve.papers.ngd_report import SQUARED_ERROR, contrasts, finish, gain
from eigensieve.papers.ngd_study import Condition, Study, study
from eigensieve.papers.ngd_training import (
    CUT_LARGE,
    CUT_SMALL,
    EVERY_ARM,
    MODIFIED,
    TRUSTED_ALONE,
    Instance,
    Schedule,
    live_network,
)

_TRAINING_ROWS, _HELD_ROWS = 256, 64
_VARIANCES = (10, 5, 1)
_SCHEDULES = {
    "paper's schedule": Schedule(lr=0.01, epochs=500, fresh_epochs=25),
    "converged": Schedule(lr=0.3, epochs=50, fresh_epochs=50),
}


def synthetic(run: Run) -> str:
    grid = {name: [_study(run, name, variance, EVERY_ARM) for variance in _VARIANCES] for name in _SCHEDULES}
    draw_curves(run.out / "figure-1.png", list(grid.values()), SQUARED_ERROR)
    draw_gains(run.out / "figure-2.png", grid, _VARIANCES, SQUARED_ERROR)
    growth = {
        f"{name}: variance {_VARIANCES[-1]} less variance {_VARIANCES[0]}": (
            gain(studies[-1], MODIFIED, SQUARED_ERROR) - gain(studies[0], MODIFIED, SQUARED_ERROR)
        )
        for name, studies in grid.items()
    }
    studies = [each for studies in grid.values() for each in studies]
    return finish(run, studies, SQUARED_ERROR, contrasts("Growth of Modified NGD's gain", growth, SQUARED_ERROR))


def criteria(run: Run) -> str:
    studies = [_study(run, name, 1, (*EVERY_ARM[:2], CUT_SMALL, CUT_LARGE, *EVERY_ARM[2:])) for name in _SCHEDULES]
    draw_curves(run.out / "figure-3.png", [[each] for each in studies], SQUARED_ERROR, with_modes=True)
    leads = {
        f"{each.title}: over {control}": gain(each, MODIFIED, SQUARED_ERROR, over=control)
        for each in studies
        for control in (CUT_SMALL, CUT_LARGE)
    }
    return finish(run, studies, SQUARED_ERROR, contrasts("Modified NGD's gain", leads, SQUARED_ERROR))


def draw_synthetic(seed: int, width: int, variance: float) -> Instance:
    """The labels are those of the inputs before they move."""
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.rand(_TRAINING_ROWS + 2 * _HELD_ROWS, 1, generator=generator, dtype=torch.float64)
    x, *held = inputs.split([_TRAINING_ROWS, _HELD_ROWS, _HELD_ROWS])
    trusted, test = ((each, _target(each)) for each in held)
    moved = x * torch.exp(-((1 - x) ** 2) / variance)
    net, redraws = live_network(x, width, generator)
    return Instance(net, redraws, (moved, _target(x)), trusted, test, _squared_error)


def _study(run: Run, schedule: str, variance: float, arms: tuple[str, ...]) -> Study:
    draw = partial(draw_synthetic, variance=variance)
    condition = Condition(f"variance {variance}, {schedule}", {"variance": variance}, draw, _SCHEDULES[schedule])
    moved = study(run, condition, [arm for arm in arms if arm != TRUSTED_ALONE])
    # This arm never sees the training rows, so one run serves every perturbation.
    alone = study(
        run, replace(condition, title=f"{TRUSTED_ALONE}, {schedule}", data={"variance": None}), [TRUSTED_ALONE]
    )
    return replace(moved, arms={arm: {**moved.arms, **alone.arms}[arm] for arm in arms})


def _target(x: Tensor) -> Tensor:
    return x.cos() * x.sin()


def _squared_error(outputs: Tensor, y: Tensor) -> float:
    return float((outputs - y).square().mean())
