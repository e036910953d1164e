"""Where the estimators' accuracy comes from: the test loss of simpler fits over that of the full posterior.

    python benchmarks/ablation.py REFEREE TASKS [TASKS ...]

REFEREE is the folder with tasks.py, and TASKS are folders of tasks. All fits of a split share one warm-up.
"""

import argparse
import importlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import eigensieve as es
from eigensieve.labelled import Labelled
from eigensieve.linearized import Fold, combine
from eigensieve.papers.experiment import markdown_table
from eigensieve.posterior.posterior import Hypothesis, infer
from eigensieve.posterior.prior import shifted_or_not
from eigensieve.posterior.shapes import Shapes, any_change
from eigensieve.posterior.stacking import infer_stacked
from eigensieve.progress import silent
from eigensieve.tabular.filtered import filtered
from eigensieve.tabular.fitting import Recipe, learn_training_rows
from eigensieve.tabular.inputs import as_examples, as_table, used_columns
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.preparation import prepare
from eigensieve.tabular.training_fit import TrainingFit
from eigensieve.tabular.update import Departures, departures_at

SEEDS, TRAINING_ROWS, TEST_ROWS = (100, 101), 3000, 1000
TRUSTED = (slice(32), slice(32, 64), slice(128))
TRENDS = ("the scale on the fit", "the linear fit", "the plain network")
SHAPES = ("the open modes", "the untrained kernel", "the additive kernel", "the slopes")
FULL = "the full posterior"


def fits(fit: TrainingFit, trusted: Labelled) -> Iterator[tuple[str, Fold]]:
    whole = departures_at(fit, trusted)
    shift = whole.shift

    def beliefs(each: Departures) -> list[Hypothesis]:
        return shifted_or_not(each.shift, trusted.y, fit.objective, fit.error)

    def posterior(each: Departures, hypotheses: list[Hypothesis] | None = None, method: Any = infer_stacked) -> Fold:
        generator = torch.Generator().manual_seed(0)
        return each.fold(fit.fold, method(each.shift, hypotheses or beliefs(each), trusted.y, fit.objective, generator))

    yield FULL, posterior(whole)
    yield "warm-up alone", replace(combine([(0.0, fit.fold)]), scale=fit.fold.scale)
    yield "warm-up and ridge step", fit.fold
    yield "the paper's criterion", filtered(fit, es.filters.Agreement(), trusted, torch.Generator()).fold

    same = Shapes.of([any_change(whole.jacobian, fit.modes.weights)], len(trusted))
    kernels = torch.cat([same.kernels, shift.kernels[len(whole.shapes.kernels) :]])
    tuning = replace(whole, shift=replace(shift, trends=shift.trends[:0], kernels=kernels), trends=[], shapes=same)
    yield "fine-tuning in the same kernel", posterior(tuning, beliefs(tuning)[:1], infer)

    for index, name in enumerate(TRENDS[: len(shift.trends)]):
        trends, folds = shift.trends.clone(), list(whole.trends)
        trends[index], folds[index] = 0, combine([(0.0, folds[index])])
        yield f"without {name}", posterior(replace(whole, shift=replace(shift, trends=trends), trends=folds))
    for index, name in enumerate(SHAPES[: len(whole.shapes.kernels)]):
        yield f"without {name}", posterior(without_shape(whole, index))
    yield "without the no-shift hypothesis", posterior(whole, beliefs(whole)[:1])
    if fit.objective.has_noise:
        even = torch.cat([shift.kernels[:-1], torch.eye(len(trusted))[None]])
        yield "without the noise's slope", posterior(replace(whole, shift=replace(shift, kernels=even)))
    elif trusted.y.shape[1] > 2:
        yield "without stacking", posterior(whole, method=infer)


def without_shape(departures: Departures, index: int) -> Departures:
    kernels, sizes = departures.shift.kernels.clone(), departures.shapes.sizes.clone()
    kernels[index], sizes[index] = 0, torch.inf
    shift, shapes = replace(departures.shift, kernels=kernels), replace(departures.shapes, sizes=sizes)
    return replace(departures, shift=shift, shapes=shapes)


def losses(split: Any, labels: np.ndarray) -> Iterator[dict[str, object]]:
    tables = ((split.X, split.y), (split.X_trusted, split.y_trusted), (split.X_test[:TEST_ROWS], labels[:TEST_ROWS]))
    train, trusted, test = (as_examples(as_table(X, "X"), y, "X") for X, y in tables)
    data = prepare(train, trusted, NumberLabels if split.classes is None else ClassLabels, "ablation")
    x = torch.from_numpy(data.encoding.encode(used_columns(test.table, data.schema, "X", "ablation"), "X"))
    settings, generator = Recipe(data.architecture(128), None, 1000, split.seed), torch.Generator()
    objective, targets = data.labels.objective, torch.from_numpy(data.labels.encode(test))
    fit = learn_training_rows(
        data.train, data.trusted, objective, settings, generator.manual_seed(split.seed), silent
    ).fit
    outputs, jacobian = fit.network.outputs(x), fit.probe.jacobian(x)
    for rows in map(data.trusted.take, TRUSTED):
        for name, fold in fits(fit, rows):
            loss = objective.mean_squared_error(fold.at(outputs, jacobian), targets, None) * data.labels.unit**2
            yield {"fit": name, "trusted": len(rows), "loss": loss}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("referee", type=Path)
    parser.add_argument("tasks", type=Path, nargs="+")
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.referee))
    draw = importlib.import_module("tasks").draw
    runs = pd.DataFrame(
        record | {"task": path.parent.name}
        for folder in arguments.tasks
        for path in sorted(folder.glob("*/task.json"))
        for seed in SEEDS
        for record in losses(*draw(path.parent, seed, TRAINING_ROWS, 128))
    )
    cells = runs.pivot_table("loss", ["task", "trusted"], "fit", sort=False)
    ratios = cells.drop(columns=FULL).div(cells[FULL], axis=0)
    lines = [
        [name, f"{np.exp(np.log(each).mean()):.3f}", f"{(each > 1).sum()} of {each.count()}", f"{each.max():.2f}"]
        for name, each in ratios.items()
    ]
    print(markdown_table(["fit", "loss over the full posterior's", "cells where it is worse", "at most"], lines))


if __name__ == "__main__":
    main()
