"""The entry point: checks the arguments and runs the method asked for, or chooses one."""

from dataclasses import replace
from typing import Literal, get_args

import torch
from torch import nn

from eigensieve.errors import InputError, check_counts, check_numbers, check_seed, is_count, unless_none
from eigensieve.gap.closed_forms import ClosedForms
from eigensieve.gap.cost import bytes_needed, matrix_size, seconds_a_pass, seconds_for_modes, state_cost
from eigensieve.gap.cross_validation import Retrain, by_retraining, by_twins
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
from eigensieve.progress import Progress, silent

Method = Literal["auto", "loo", "fv", "tic", "lfv", "cv", "twin"]

_QUICK_MATRIX = 4000  # a larger eigenproblem tends to take longer than the twins
_USUAL_PASSES = 200  # of all the refits together


@own_defaults()
@torch.no_grad()
def generalization_gap(
    net: nn.Module,
    data: Data,
    loss: LossName | Criterion,
    weight_decay: float = 0.0,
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

    Parameters
    ----------
    net : torch.nn.Module
        The trained module. It runs in evaluation mode and in float64, and is left as it was.
    data : (x, y), dict or DataLoader
        All the rows it was trained on, as `(x, y)` or a DataLoader.
    loss : str or torch.nn.Module
        "mse", "cross_entropy" or "binary_cross_entropy", summed over outputs; the last two take logits.
    weight_decay : float, default=0.0
        If training minimised `mean(loss) + weight_decay / 2 * |parameters|^2`. Leave it out for AdamW.
    method : {"auto", "twin", "cv", "loo", "fv", "lfv", "tic"}, default="auto"
        "loo" (leave-one-out), "fv" (functional variance) and "tic" are closed forms on the linearised network. "lfv"
        samples the real network. "cv" calls `retrain`, and "twin" trains fresh copies by itself. "auto" takes "loo"
        where it is known to hold, and otherwise "cv" if there is a `retrain`, or else "twin".
    noise_variance : float, default=None
        Of each label, for "mse". By default it is estimated from the residuals.
    readout : callable, default=None
        Picks the outputs from what the module returns.
    kappa : float, default=0.0
        "tic" keeps the modes whose Fisher eigenvalue exceeds `kappa^2`.
    retrain : callable, default=None
        For "cv": `retrain(x, y)` returns a new module, trained on those rows as `net` was on all.
    folds : int, default=5
        For "cv" and "twin".
    step_size : float, default=None
        For "lfv": runs the poster's own plain chain, with this step. By default a quicker chain is run.
    steps : int, default=None
        Of each chain. By default enough for the slow modes, up to 8,000 passes through the rows.
    burn_in : float, default=0.1
        The share of each chain that is discarded.
    chains : int, default=4
        How many chains are run.
    batch_rows : int, default=None
        The rows in a chain's minibatch; all of them by default.
    seed : int or torch.Generator, default=0
        For the chains, the probes, the folds and the twins.
    max_bytes : float, default=4e9
        Past this much memory, "loo" and "fv" use random probes in place of a matrix, and "tic" is refused.
    progress : callable, default=None
        Called with a stage, the units done and their total.

    Returns
    -------
    Gap
        The estimate, its 90% interval, and whether to believe it.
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
    probing = Probing(max_bytes, generator, progress)
    if method == "lfv":
        settings = Langevin(step_size, steps, burn_in, chains, batch_rows)
        return judge(langevin_variance(problem, settings, generator, progress), problem)
    if method in ("loo", "fv", "tic"):
        return judge(_closed_form(problem, method, kappa, probing), problem)
    if retrain is not None:
        _check_folds(folds, problem.repeats.distinct)
    if method == "auto" and (finding := _leave_one_out_if_it_holds(problem, probing)):
        return judge(finding, problem)
    return judge(_refitted(problem, None if method == "twin" else retrain, folds, generator, progress), problem)


def _closed_form(problem: Problem, method: Method, kappa: float, probing: Probing) -> Finding:
    needed, most = bytes_needed(problem), probing.max_bytes
    if method == "tic" and needed > most:
        raise InputError(
            f"method='tic' needs about {needed / 1e9:.3g} GB for {problem.rows:,} rows, "
            f"{problem.outputs.shape[1]} outputs and {len(problem.weights):,} parameters, and max_bytes allows "
            f"{most / 1e9:.3g} GB. Use method='loo', which needs no matrix, or 'auto', or raise max_bytes."
        )
    state_cost("find the modes", seconds_for_modes(problem, is_exact=needed <= most))
    probing.progress("Finding the modes", 0, problem.rows)
    forms = ClosedForms(problem, None if needed <= most else probing)
    if method == "tic":
        return forms.takeuchi(kappa)
    return forms.functional_variance() if method == "fv" else forms.leave_one_out


def _leave_one_out_if_it_holds(problem: Problem, probing: Probing) -> Finding | None:
    """Only a network at a minimum qualifies. With more weights than labels, that takes a weight decay in balance."""
    may_be_at_minimum = len(problem.weights) < problem.labels or problem.is_balanced
    if not may_be_at_minimum or matrix_size(problem) > _QUICK_MATRIX or bytes_needed(problem) > probing.max_bytes:
        return None
    probing.progress("Finding the modes", 0, problem.rows)
    forms = ClosedForms(problem)
    if not forms.is_at_minimum or complaints(forms.leave_one_out):
        return None
    return replace(forms.leave_one_out, notes=())  # so near a minimum, a doubt about the weight decay changes little


def _refitted(
    problem: Problem, retrain: Retrain | None, folds: int, generator: torch.Generator, progress: Progress
) -> Finding:
    if retrain is None and is_count(folds):  # nobody asked for folds, so very few rows are no mistake
        folds = min(folds, max(problem.repeats.distinct, 2))
    _check_folds(folds, problem.repeats.distinct)
    a_pass = seconds_a_pass(problem)
    work, times = (
        (f"train {folds} twins", "one to three") if retrain is None else ("call retrain", f"about {folds - 1}")
    )
    estimate = f"{times} times as long as training the network did. A pass through the rows takes {a_pass:.2g} s"
    state_cost(work, _USUAL_PASSES * a_pass, estimate)
    if retrain is None:
        return by_twins(problem, int(folds), generator, progress)
    return by_retraining(problem, retrain, int(folds), generator, progress)


def _check_folds(folds: int, rows: int) -> None:
    check_numbers(f"whole and from 2 to {rows}", lambda value: value in range(2, rows + 1), folds=folds)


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
