"""Where the estimators' accuracy comes from: the test loss of simpler fits over that of the full fit.

    python benchmarks/ablation.py TASKS [TASKS ...]

TASKS are folders of tasks, such as benchmark-data/shift. All fits of a split share one source model.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from referee.tasks import Split, draw

import eigensieve as es
from eigensieve.papers.experiment import markdown_table
from eigensieve.shift import correction, posterior
from eigensieve.shift.prior import ShiftPrior
from eigensieve.shift.sampled import Sampled
from eigensieve.shift.table import table_prior
from eigensieve.shift.terms import Intercept, MeanFunction, Noise, SmoothKernel, TangentKernel

SEEDS, TRAINING_ROWS, TEST_ROWS = (100, 101), 3000, 1000
TRUSTED = (slice(32), slice(128))
FULL, SHIFTED = "the full fit", [Sampled("shifted")]


def simpler_priors(whole: ShiftPrior) -> Iterator[tuple[str, Callable[[ShiftPrior], ShiftPrior]]]:
    def without(name: str, prior: ShiftPrior) -> ShiftPrior:
        return replace(prior, terms=[term for term in prior.terms if term.name != name])

    def fine_tuning(prior: ShiftPrior) -> ShiftPrior:
        kernel = TangentKernel("the same kernel", prior.learned.modes.weights)
        return ShiftPrior(prior.learned, [kernel, Intercept(), Noise()], SHIFTED)

    yield "fine-tuning in the same kernel", fine_tuning
    for term in whole.terms:
        if isinstance(term, MeanFunction | SmoothKernel):
            yield f"without the {term.name} term", partial(without, term.name)
    yield "without the component for no shift", lambda prior: replace(prior, components=SHIFTED)
    if whole.learned.objective.has_noise:
        yield "without discounting outliers", lambda prior: replace(prior, learned=replace(prior.learned, tails=[]))


def losses(split: Split, labels: np.ndarray) -> Iterator[dict[str, object]]:
    model = (es.SieveRegressor if split.classes is None else es.SieveClassifier)(random_state=split.seed)

    def test_loss() -> float:
        X = split.X_test[:TEST_ROWS]
        return split.loss(model.predict(X) if split.classes is None else model.predict_proba(X), labels[:TEST_ROWS])

    def updated(rows: slice, filter: object = None) -> float:
        model.set_params(filter=filter).update(split.X_trusted[rows], split.y_trusted[rows], replace=True)
        return test_loss()

    model.fit(split.X, split.y)
    alone = test_loss()
    for rows in TRUSTED:
        found = {FULL: updated(rows), "the source model alone": alone}
        for name, change in simpler_priors(model._correction.posteriors[0].prior):
            with patch.object(correction, "table_prior", lambda *given, change=change: change(table_prior(*given))):
                found[name] = updated(rows)
        found["the paper's criterion"] = updated(rows, es.filters.Agreement())
        if split.classes is not None and len(split.classes) > 2:
            with patch.object(posterior, "infer", partial(posterior.infer, stack=False)):
                found["without stacking"] = updated(rows)
        yield from ({"fit": name, "trusted": rows.stop, "loss": loss} for name, loss in found.items())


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
