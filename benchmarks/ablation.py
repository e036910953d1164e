"""Where the estimators' accuracy comes from: the test loss of simpler fits over that of the full fit.

    python benchmarks/ablation.py TASKS [TASKS ...]

TASKS are folders of tasks, such as benchmark-data/shift. All fits of a split share one warm-up.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from referee.tasks import Split, draw

import eigensieve as es
from eigensieve.labelled import Encoded
from eigensieve.papers.experiment import markdown_table
from eigensieve.posterior import posterior
from eigensieve.posterior.prior import Prior
from eigensieve.posterior.sampled import Sampled
from eigensieve.posterior.terms import AnyChange, Intercept, Noise, Shape, Trend
from eigensieve.progress import silent
from eigensieve.tabular import fitting
from eigensieve.tabular.fitting import Updated
from eigensieve.tabular.inputs import as_examples, as_table, used_columns
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.preparation import prepare
from eigensieve.tabular.scales import Scales
from eigensieve.tabular.terms import Tilt, table_prior
from eigensieve.tabular.training import Recipe, Trained, learn_training_rows

SEEDS, TRAINING_ROWS, TEST_ROWS = (100, 101), 3000, 1000
TRUSTED = (slice(32), slice(32, 64), slice(128))
FULL, SHIFTED = "the full fit", [Sampled("shifted")]


def without(name: str) -> Callable[[Prior], Prior]:
    return lambda prior: replace(prior, terms=[term for term in prior.terms if term.name != name])


def simpler_priors(whole: Prior) -> Iterator[tuple[str, Callable[[Prior], Prior]]]:
    def fine_tuning(prior: Prior) -> Prior:
        plain = [term for term in prior.terms if isinstance(term, Intercept | Noise)]
        return Prior(prior.learned, [AnyChange("the same kernel", prior.learned.modes.weights), *plain], SHIFTED)

    def even_noise(prior: Prior) -> Prior:
        return replace(prior, terms=[Noise() if isinstance(term, Noise) else term for term in prior.terms])

    def even_tilt(prior: Prior) -> Prior:
        terms = [Tilt(torch.ones_like(term.slopes)) if isinstance(term, Tilt) else term for term in prior.terms]
        return replace(prior, terms=terms)

    yield "fine-tuning in the same kernel", fine_tuning
    yield from (
        (f"without the {each.name} term", without(each.name)) for each in whole.terms if isinstance(each, Trend | Shape)
    )
    yield "without the no-shift hypothesis", lambda prior: replace(prior, hypotheses=SHIFTED)
    if whole.learned.objective.has_noise:
        yield "without the noise's slope", even_noise
        yield "without steep columns", even_tilt
        yield (
            "without discounting trusted labels",
            lambda prior: replace(prior, learned=replace(prior.learned, tails=[])),
        )


def fits(trained: Trained, trusted: Encoded, scales: Scales | None) -> Iterator[tuple[str, Updated]]:
    def updated(
        trained: Trained = trained, rows: Encoded | None = trusted, scales: Scales | None = scales, filter: Any = None
    ) -> Updated:
        return fitting.update(trained, rows, scales, filter, torch.Generator().manual_seed(0))

    yield FULL, updated()
    yield "the training fit alone", updated(rows=None)
    yield "the paper's criterion", updated(filter=es.filters.Agreement())
    for name, change in simpler_priors(
        table_prior(trained.fits[0], replace(trusted, y=trusted.y[:, trained.fits[0].columns]))
    ):
        with patch.object(fitting, "table_prior", lambda fit, rows, change=change: change(table_prior(fit, rows))):
            yield name, updated()
    if trained.fits[0].towards_trees is not None:
        bare = replace(trained, fits=[replace(fit, fold=fit.stepped) for fit in trained.fits])
        with patch.object(fitting, "table_prior", lambda fit, rows: without("trees")(table_prior(fit, rows))):
            yield "without the trees", updated(bare)
    if scales is not None and scales.log is not None:
        yield "without the log scale", updated(replace(trained, fits=trained.fits[:1]), scales=Scales(scales.floor))
    if scales is None and trusted.y.shape[1] > 2:
        with patch.object(posterior, "infer", partial(posterior.infer, stack=False)):
            yield "without stacking", updated()


def losses(split: Split, labels: np.ndarray) -> Iterator[dict[str, object]]:
    tables = ((split.X, split.y), (split.X_trusted, split.y_trusted), (split.X_test[:TEST_ROWS], labels[:TEST_ROWS]))
    train, trusted, test = (as_examples(as_table(X, "X"), y, "X") for X, y in tables)
    data = prepare(train, trusted, NumberLabels if split.classes is None else ClassLabels, "ablation", "auto")
    x = torch.from_numpy(data.encoding.encode(used_columns(test.table, data.schema, "X", "ablation"), "X"))
    recipe, generator = (
        Recipe(data.architecture(128), None, 1000, split.seed),
        torch.Generator().manual_seed(split.seed),
    )
    objective, targets = data.labels.objective, torch.from_numpy(data.labels.encode(test))
    trained = learn_training_rows(data.train, data.trusted, objective, recipe, generator, silent)
    jacobian, outputs = trained.fits[0].probe.jacobian(x), [fit.network.outputs(x) for fit in trained.fits]
    for rows in map(data.trusted.take, TRUSTED):
        for name, fit in fits(trained, rows, getattr(data.labels, "scales", None)):
            own = torch.cat([fold.at(each, jacobian) for fold, each in zip(fit.folds, outputs, strict=False)], dim=1)
            errors = (
                objective.squared_errors(own, targets)
                if fit.scales is None
                else (fit.scales.mean(own) - targets[:, 0]) ** 2
            )
            yield {"fit": name, "trusted": len(rows), "loss": float(errors.mean()) * data.labels.unit**2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path, nargs="+")
    arguments = parser.parse_args()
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
    print(markdown_table(["fit", "loss over the full fit's", "cells where it is worse", "at most"], lines))


if __name__ == "__main__":
    main()
