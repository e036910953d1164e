"""The entry point: checks the arguments and runs the method asked for, or the cheapest that passes its checks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

import torch
from torch import nn

from eigensieve.errors import InputError, check_counts, check_numbers, check_seed, unless_none
from eigensieve.gap.closed_forms import ClosedForms, bytes_needed
from eigensieve.gap.cross_validation import Retrain, cross_validate
from eigensieve.gap.langevin import langevin_variance
from eigensieve.gap.problem import Problem
from eigensieve.gap.result import Finding, Gap
from eigensieve.gap.schedule import Langevin
from eigensieve.gap.verdict import complaints, judge
from eigensieve.kernel.data import Data
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.objective.loss import LossName
from eigensieve.progress import Progress, silent

Method = Literal["auto", "loo", "fv", "tic", "lfv", "cv"]


@own_defaults()
@torch.no_grad()
def generalization_gap(
    net: nn.Module,
    data: Data,
    loss: LossName,
    weight_decay: float,
    method: Method = "auto",
    noise_variance: float | None = None,
    *,
    readout: Readout | None = None,
    kappa: float = 0.0,
    retrain: Retrain | None = None,
    folds: int = 5,
    step_size: float | None = None,
    steps: int | None = None,
    burn_in: float = 0.1,
    chains: int = 4,
    batch_rows: int | None = None,
    seed: int | torch.Generator = 0,
    max_bytes: float = 4e9,
    progress: Progress | None = None,
) -> Gap:
    """Expected test loss minus training loss, per row, from the training rows alone. Read `reliable` first.

    Args:
        net: The trained module. It runs in evaluation mode and in float64, and is left as it was.
        data: All the rows it was trained on, as `(x, y)` or a DataLoader.
        loss: "mse", "cross_entropy" or "binary_cross_entropy", summed over outputs; the last two take logits.
        weight_decay: Training minimised `mean(loss) + weight_decay / 2 * |parameters|^2`.
        method: "loo" (leave-one-out), "fv" (functional variance) and "tic" are closed forms on the linearised network.
            "lfv" samples the real network, and "cv" retrains it. "auto" takes the cheapest that passes its checks.
        noise_variance: Of each label, for "mse". By default it is estimated from the residuals.
        readout: Picks the outputs from what the module returns.
        kappa: "tic" keeps the modes whose Fisher eigenvalue exceeds `kappa^2`.
        retrain: For "cv": `retrain(x, y)` returns a new module, trained on those rows as `net` was on all.
        folds: For "cv".
        step_size: For "lfv". By default a tenth of one over the top curvature.
        steps: Of each chain. By default enough for the slow modes, up to 8,000 passes through the rows.
        burn_in: The share of each chain that is discarded.
        chains: How many chains are run.
        batch_rows: The rows in a chain's minibatch; all of them by default.
        seed: For the chains and the folds.
        max_bytes: A closed form that needs more memory is refused.
        progress: Called with a stage, the units done and their total.
    """
    _check_choices(method, loss, noise_variance, retrain)
    check_numbers("0 or more", lambda value: value >= 0, weight_decay=weight_decay, kappa=kappa)
    check_numbers("from 0 up to 1", lambda value: 0 <= value < 1, burn_in=burn_in)
    sizes = unless_none(noise_variance=noise_variance, step_size=step_size)
    check_numbers("above 0", lambda value: value > 0, max_bytes=max_bytes, **sizes)
    check_counts(chains=chains, **unless_none(steps=steps, batch_rows=batch_rows))

    problem = Problem(net, data, loss, weight_decay, noise_variance, readout, batch_rows)
    generator = _generator(seed, problem.weights.device)
    settings, progress = Langevin(step_size, steps, burn_in, chains, batch_rows), progress or silent
    sample = partial(langevin_variance, problem, settings, generator, progress)
    validate = None
    if retrain is not None:
        allowed = range(2, problem.rows + 1)
        check_numbers(f"whole and from 2 to {problem.rows}", lambda value: value in allowed, folds=folds)
        validate = partial(cross_validate, problem, retrain, int(folds), generator, progress)

    if method == "auto":
        finding = _first_sound(_cheapest_first(problem, max_bytes, sample, validate))
    elif method == "lfv":
        finding = sample()
    elif method == "cv" and validate is not None:
        finding = validate()
    else:
        finding = _closed_form(problem, method, kappa, max_bytes)
    return judge(finding, problem)


def _closed_form(problem: Problem, method: Method, kappa: float, max_bytes: float) -> Finding:
    if (needed := bytes_needed(problem)) > max_bytes:
        raise InputError(
            f"method={method!r} needs about {needed / 1e9:.3g} GB for {problem.rows:,} rows, "
            f"{problem.outputs.shape[1]} outputs and {len(problem.weights):,} parameters, and max_bytes allows "
            f"{max_bytes / 1e9:.3g} GB. Use method='lfv', which holds no matrix, or 'cv', or raise max_bytes."
        )
    forms = ClosedForms(problem)
    if method == "tic":
        return forms.takeuchi(kappa)
    return forms.functional_variance() if method == "fv" else forms.leave_one_out


def _cheapest_first(
    problem: Problem, max_bytes: float, sample: Callable[[], Finding], validate: Callable[[], Finding] | None
) -> Iterator[Finding]:
    # FV and TIC pass only where leave-one-out does, and the chains need all that it needs and low leverage besides.
    if bytes_needed(problem) <= max_bytes:
        forms = ClosedForms(problem)
        yield forms.leave_one_out
        yield forms.matched_leave_one_out()
    else:
        yield sample()
    if validate is not None:
        yield validate()


def _first_sound(findings: Iterator[Finding]) -> Finding:
    """Where none is sound: cross-validation if it ran, as it assumes least, or else the first."""
    tried = []
    for finding in findings:
        tried.append(finding)
        if not complaints(finding):
            break
    first, last = tried[0], tried[-1]
    if last.method == "cv":
        return replace(last, notes=first.notes)  # cross-validation itself never looks at the weight decay
    return first if complaints(last) else last


def _generator(seed: int | torch.Generator, device: torch.device) -> torch.Generator:
    if isinstance(seed, torch.Generator):
        return seed
    check_seed(seed)
    return torch.Generator(device).manual_seed(int(seed))


def _check_choices(method: Method, loss: LossName, noise_variance: float | None, retrain: Retrain | None) -> None:
    if method not in get_args(Method):
        raise InputError(f"method is {method!r}. Use one of {', '.join(map(repr, get_args(Method)))}.")
    if noise_variance is not None and loss != "mse":
        raise InputError(f"noise_variance is for 'mse', but the loss is {loss!r}. Leave it out.")
    if (method == "cv" or retrain is not None) and not callable(retrain):
        raise InputError(
            f"retrain is {retrain!r}. To cross-validate, pass a function retrain(x, y) that returns a new module."
        )
