"""The studies as tables and JSON. Arms share their seeds, so every comparison is paired."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from eigensieve.papers.experiment import Run, markdown_table
from eigensieve.papers.ngd_study import Study
from eigensieve.papers.ngd_training import NGD, POSTERIOR

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Measure:
    name: str
    is_loss: bool
    digits: str

    def show(self, values: Values) -> str:
        return f"{values.mean():{self.digits}} ± {standard_error(values):{self.digits}}"


SQUARED_ERROR = Measure("test MSE", is_loss=True, digits=".2e")
ACCURACY = Measure("test accuracy, %", is_loss=False, digits=".1f")


def standard_error(values: Values) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def gain(study: Study, arm: str, measure: Measure, over: str = NGD) -> Values:
    """Per seed; positive where `arm` does better."""
    mine, theirs = study.values(arm), study.values(over)
    return theirs - mine if measure.is_loss else mine - theirs


def contrasts(title: str, gains: Mapping[str, Values], measure: Measure) -> str:
    rows = [(name, measure.show(values), _wins(values)) for name, values in gains.items()]
    return markdown_table((title, measure.name, "seeds above 0"), rows)


def finish(run: Run, studies: Sequence[Study], measure: Measure, *more: str) -> str:
    seeds, redraws = len(studies[0].arms[NGD]), int(np.count_nonzero(studies[0].values(NGD, "redraws")))
    preface = (
        f"{run.name}: mean ± standard error over {seeds} seeds, last hidden layer {studies[0].width}. "
        f"{redraws} of the seeds first drew a dead network, and drew again."
    ) + " This quick run is too small to judge the paper by." * run.quick
    record = {
        "measure": measure.name,
        "quick": run.quick,
        "seeds": seeds,
        "studies": [{**asdict(each), "measured_epochs": each.schedule.measured()} for each in studies],
    }
    return run.finish("\n\n".join([preface, *(_table(each, measure) for each in studies), *more]), record)


def _table(study: Study, measure: Measure) -> str:
    def row(arm: str) -> list[str]:
        scores, gains = study.values(arm), gain(study, arm, measure)
        compared = ["", ""] if arm == NGD else [measure.show(gains), _wins(gains)]
        training = ["", ""] if arm == POSTERIOR else [_kept(study, arm), str(study.diverged(arm))]
        return [arm, measure.show(scores), f"{np.median(scores):{measure.digits}}", *compared, *training]

    header = (study.title, measure.name, "median", "gain over NGD", "seeds ahead", "modes kept, %", "diverged")
    return markdown_table(header, map(row, study.arms))


def _kept(study: Study, arm: str) -> str:
    percent = 100 * study.values(arm, "kept")
    return f"{percent.mean():.1f} ± {standard_error(percent):.1f}"


def _wins(gains: Values) -> str:
    return f"{np.count_nonzero(gains > 0)} of {len(gains)}"
