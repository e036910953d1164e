"""Runs the arms of one comparison over seeds, and resumes each arm on its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file, save

from eigensieve.files import replacing
from eigensieve.papers.experiment import Record, Run
from eigensieve.papers.ngd_training import NGD, POSTERIOR, Instance, Schedule, adapt, train

_SEEDS, _WIDTH = 20, 4096
_QUICK_SEEDS, _QUICK_WIDTH, _QUICK_EPOCHS = 2, 256, 50


@dataclass(frozen=True)
class Condition:
    title: str
    data: Mapping[str, object]  # all that `draw` depends on, besides its arguments
    draw: Callable[[int, int], Instance]  # from the seed and the last hidden layer's width
    schedule: Schedule


@dataclass(frozen=True)
class Study:
    title: str
    schedule: Schedule
    width: int
    arms: Mapping[str, list[Record]]

    def values(self, arm: str, field: str = "score") -> NDArray[np.float64]:
        """One entry per seed."""
        return np.array([record[field] for record in self.arms[arm]], dtype=np.float64)

    def diverged(self, arm: str) -> int:
        """How many seeds overflowed, or ended at over ten times their first training loss."""
        runs = (record["training_loss"] for record in self.arms[arm])
        return sum(len(losses) < self.schedule.epochs or losses[-1] > 10 * losses[0] for losses in runs)


def study(run: Run, condition: Condition, arms: Sequence[str]) -> Study:
    seeds, width, schedule = _SEEDS, _WIDTH, condition.schedule
    if run.quick:
        seeds, width = _QUICK_SEEDS, _QUICK_WIDTH
        epochs = min(schedule.epochs, _QUICK_EPOCHS)
        schedule = replace(schedule, lr=schedule.lr * schedule.epochs / epochs, epochs=epochs)
    settings = {**condition.data, **asdict(schedule), "width": width}

    def job(arm: str, seed: int) -> Record:
        # Plain NGD leaves its trained network there for the posterior.
        instance, plain = condition.draw(seed, width), run.seed_path(settings, seed, ".safetensors")
        if arm != POSTERIOR:
            record = train(arm, instance, schedule, seed)
            if arm == NGD:
                with replacing(plain) as stream:
                    stream.write(save(instance.net.state_dict()))
            return record
        if not plain.exists():
            job(NGD, seed)
        instance.net.load_state_dict(load_file(plain))
        return adapt(instance)

    def report(position: int, _: str, done: int, total: int) -> None:
        run.progress(condition.title, position * total + done, len(arms) * total)

    records = {
        arm: replace(run, progress=partial(report, position)).each_seed(
            arm, {**settings, "arm": arm}, seeds if run.seeds is None else run.seeds, partial(job, arm)
        )
        for position, arm in enumerate(arms)
    }
    return Study(condition.title, schedule, width, records)
