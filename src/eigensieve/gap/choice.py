"""The entry point: checks the arguments and runs the method asked for, or the cheapest that passes its checks."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, get_args

import torch
from torch import nn

from eigensieve.errors import InputError, check_counts, check_numbers, check_seed, unless_none
from eigensieve.gap.closed_forms import ClosedForms
from eigensieve.gap.cost import bytes_needed, foreseen_seconds
from eigensieve.gap.cross_validation import Retrain, cross_validation
from eigensieve.gap.langevin import langevin_variance
from eigensieve.gap.problem import Problem
from eigensieve.gap.result import Finding, Gap
from eigensieve.gap.schedule import Langevin
from eigensieve.gap.spreads import Probing
from eigensieve.gap.verdict import complaints, judge
from eigensieve.kernel.data import Data
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.objective.loss import Criterion, Loss, LossName
from eigensieve.parallel.shares import agreed
from eigensieve.progress import Progress, silent

Method = Literal["auto", "loo", "fv", "tic", "lfv", "cv"]

_SHORT_SECONDS = 10.0  # a method that takes less is not worth racing


@own_defaults()
@torch.no_grad()
def generalization_gap(
    net: nn.Module,
    data: Data,
    loss: LossName | Criterion,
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
        step_size: For "lfv": runs the poster's own plain chain, with this step. By default a quicker chain is run.
        steps: Of each chain. By default enough for the slow modes, up to 8,000 passes through the rows.
        burn_in: The share of each chain that is discarded.
        chains: How many chains are run.
        batch_rows: The rows in a chain's minibatch; all of them by default.
        seed: For the chains, the probes and the folds.
        max_bytes: Past this much memory, "loo" and "fv" use random probes in place of a matrix, and "tic" is refused.
        progress: Called with a stage, the units done and their total.
    """
    _check_choices(method, loss, noise_variance, retrain)
    check_numbers("0 or more", lambda value: value >= 0, weight_decay=weight_decay, kappa=kappa)
    check_numbers("from 0 up to 1", lambda value: 0 <= value < 1, burn_in=burn_in)
    sizes = unless_none(noise_variance=noise_variance, step_size=step_size)
    check_numbers("above 0", lambda value: value > 0, max_bytes=max_bytes, **sizes)
    check_counts(chains=chains, **unless_none(steps=steps, batch_rows=batch_rows))

    progress = progress or silent
    progress("Evaluating the network", 0, 1)
    problem = Problem(net, data, loss, weight_decay, noise_variance, readout, batch_rows)
    generator = _generator(seed, problem.weights.device)
    probing, validation = Probing(max_bytes, generator, progress), None
    if retrain is not None:
        allowed = range(2, problem.repeats.distinct + 1)
        check_numbers(f"whole and from 2 to {allowed[-1]}", lambda value: value in allowed, folds=folds)
        validation = cross_validation(problem, retrain, int(folds), generator, progress)

    if method == "auto":
        finding = _first_sound(_cheapest_first(problem, probing, validation, folds))
    elif method == "lfv":
        finding = langevin_variance(
            problem, Langevin(step_size, steps, burn_in, chains, batch_rows), generator, progress
        )
    elif method == "cv" and validation is not None:
        finding = next(filter(None, validation))
    else:
        finding = _closed_form(problem, method, kappa, probing)
    return judge(finding, problem)


def _closed_form(problem: Problem, method: Method, kappa: float, probing: Probing) -> Finding:
    needed, most = bytes_needed(problem), probing.max_bytes
    if method == "tic" and needed > most:
        raise InputError(
            f"method='tic' needs about {needed / 1e9:.3g} GB for {problem.rows:,} rows, "
            f"{problem.outputs.shape[1]} outputs and {len(problem.weights):,} parameters, and max_bytes allows "
            f"{most / 1e9:.3g} GB. Use method='loo', which needs no matrix, or 'cv', or raise max_bytes."
        )
    forms = _forms(problem, probing, is_exact=needed <= most)
    if method == "tic":
        return forms.takeuchi(kappa)
    return forms.functional_variance() if method == "fv" else forms.leave_one_out


def _forms(problem: Problem, probing: Probing, *, is_exact: bool) -> ClosedForms:
    probing.progress("Finding the modes", 0, problem.rows)
    return ClosedForms(problem, None if is_exact else probing)


def _cheapest_first(
    problem: Problem, probing: Probing, validation: Iterator[Finding | None] | None, folds: int
) -> Iterator[Finding]:
    """FV and TIC pass only where leave-one-out does, and the chains need all that it needs and low leverage besides."""
    exact, probed = foreseen_seconds(problem)
    is_exact = bytes_needed(problem) <= probing.max_bytes and exact <= max(probed, _SHORT_SECONDS)
    if validation is not None and (seconds := exact if is_exact else probed) > _SHORT_SECONDS:
        began = time.perf_counter()
        next(validation)
        if agreed((time.perf_counter() - began) * (folds - 1) < seconds):
            yield next(filter(None, validation))
            return
    forms = _forms(problem, probing, is_exact=is_exact)
    if is_exact or forms.is_at_minimum:  # probes are too dear to spend on a sure failure
        yield forms.leave_one_out
    elif forms.is_near_smooth_minimum:
        yield forms.unsettled_leave_one_out()
    yield forms.matched_leave_one_out()
    if validation is not None:
        yield next(filter(None, validation))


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


def _check_choices(
    method: Method, loss: LossName | Criterion, noise_variance: float | None, retrain: Retrain | None
) -> None:
    if method not in get_args(Method):
        raise InputError(f"method is {method!r}. Use one of {', '.join(map(repr, get_args(Method)))}.")
    if noise_variance is not None and Loss.of(loss).name != "mse":
        raise InputError(f"noise_variance is for 'mse', but the loss is {loss!r}. Leave it out.")
    if (method == "cv" or retrain is not None) and not callable(retrain):
        raise InputError(
            f"retrain is {retrain!r}. To cross-validate, pass a function retrain(x, y) that returns a new module."
        )
