"""Where the estimators' accuracy comes from: the test loss of simpler fits over that of the full posterior.

    python benchmarks/ablation.py TASKS [TASKS ...]

TASKS are folders of tasks, such as benchmark-data/shift. All fits of a split share one warm-up.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from referee.tasks import Split, draw

import eigensieve as es
from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.papers.experiment import markdown_table
from eigensieve.posterior.posterior import infer
from eigensieve.posterior.sampled import Sampled
from eigensieve.posterior.terms import AnyChange, Intercept, Noise, Points, Shape, Term, Trend
from eigensieve.progress import silent
from eigensieve.tabular.filtered import filtered
from eigensieve.tabular.fitting import Recipe, learn_training_rows
from eigensieve.tabular.inputs import as_examples, as_table, used_columns
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.preparation import prepare
from eigensieve.tabular.terms import table_prior
from eigensieve.tabular.training_fit import TrainingFit

SEEDS, TRAINING_ROWS, TEST_ROWS = (100, 101), 3000, 1000
TRUSTED = (slice(32), slice(32, 64), slice(128))
FULL = "the full posterior"


def fits(fit: TrainingFit, trusted: Encoded) -> Iterator[tuple[str, Fold]]:
    whole = table_prior(fit, grouped=False)

    def posterior(terms: Sequence[Term] = whole.terms, *, shifted: bool = False, stack: bool = True) -> Fold:
        prior = replace(whole, terms=terms, hypotheses=[Sampled("shifted")] if shifted else whole.hypotheses)
        return infer(prior, trusted, torch.Generator().manual_seed(0), stack=stack).fold

    yield FULL, posterior()
    yield "warm-up alone", Fold(1.0)
    yield "warm-up and ridge step", fit.fold
    yield "the paper's criterion", filtered(fit, es.filters.Agreement(), trusted, torch.Generator())[0]
    plain = [term for term in whole.terms if isinstance(term, Intercept | Noise)]
    tuning = [AnyChange("the same kernel", fit.modes.weights), *plain]
    yield "fine-tuning in the same kernel", posterior(tuning, shifted=True, stack=False)

    for dropped in (term for term in whole.terms if isinstance(term, Trend | Shape)):
        yield f"without the {dropped.name}", posterior([term for term in whole.terms if term is not dropped])
    yield "without the no-shift hypothesis", posterior(shifted=True)
    if fit.objective.has_noise:
        yield (
            "without the noise's slope",
            posterior([Noise() if each.name == "noise" else each for each in whole.terms]),
        )
    elif trusted.y.shape[1] > 2:
        yield "without stacking", posterior(stack=False)


def losses(split: Split, labels: np.ndarray) -> Iterator[dict[str, object]]:
    tables = ((split.X, split.y), (split.X_trusted, split.y_trusted), (split.X_test[:TEST_ROWS], labels[:TEST_ROWS]))
    train, trusted, test = (as_examples(as_table(X, "X"), y, "X") for X, y in tables)
    data = prepare(train, trusted, NumberLabels if split.classes is None else ClassLabels, "ablation")
    x = torch.from_numpy(data.encoding.encode(used_columns(test.table, data.schema, "X", "ablation"), "X"))
    settings, generator = Recipe(data.architecture(128), None, 1000, split.seed), torch.Generator()
    objective, targets = data.labels.objective, torch.from_numpy(data.labels.encode(test))
    fit = learn_training_rows(data.train, data.trusted, objective, settings, generator.manual_seed(split.seed), silent)[
        0
    ]
    points = Points(fit, x)
    for rows in map(data.trusted.take, TRUSTED):
        for name, fold in fits(fit, rows):
            loss = objective.mean_squared_error(points.under(fold), targets) * data.labels.unit**2
            yield {"fit": name, "trusted": len(rows), "loss": loss}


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
    print(markdown_table(["fit", "loss over the full posterior's", "cells where it is worse", "at most"], lines))


if __name__ == "__main__":
    main()
