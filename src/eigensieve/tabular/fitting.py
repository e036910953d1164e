"""The estimators' fit, on encoded rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.modes.gains import Filter
from eigensieve.objective.objective import Objective
from eigensieve.parallel.shares import Shard, pooled, summed
from eigensieve.posterior.posterior import Posterior, infer
from eigensieve.progress import Progress
from eigensieve.report.record import TrainingGap
from eigensieve.tabular.comparison import Comparison, compare, training_gap
from eigensieve.tabular.filtered import filtered
from eigensieve.tabular.network import Architecture, TableNetwork
from eigensieve.tabular.predictor import FoldedNetwork
from eigensieve.tabular.terms import table_prior
from eigensieve.tabular.training_fit import TrainingFit, fit_training_rows
from eigensieve.tabular.warm_up import Budget, warm_up

_HELD_OUT_SHARE = 0.15
_ENOUGH_HELD_OUT = 100  # a small table holds out a larger share, up to a quarter, to come near this
_MOST_HELD_OUT = 4000
_GAP_ROWS = 1000


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    steps: int | None
    landmarks: int
    seed: int
    filter: Filter | None = None
    device: torch.device | str = "cpu"


@dataclass(frozen=True)
class Fitted:
    """All on the CPU, but for the posterior."""

    model: FoldedNetwork
    scored: Encoded  # the trusted rows, if there are any
    left_out: Tensor  # the outputs on them
    training_rows: int  # in all processes
    training_error: float  # leave-one-out, per output
    gap: TrainingGap  # in the unit of the encoded targets
    comparison: Comparison | None
    posterior: Posterior | None


@torch.inference_mode(False)
def fit_network(
    train: Encoded, trusted: Encoded | None, objective: Objective, recipe: Recipe, progress: Progress
) -> Fitted:
    """`train` is this process's share. The trusted rows and the recipe are the same in every process."""
    generator = torch.Generator().manual_seed(recipe.seed)
    train, trusted = train.to(recipe.device), None if trusted is None else trusted.to(recipe.device)
    fit, seen = learn_training_rows(train, trusted, objective, recipe, generator, progress)
    fold, left_out, posterior, comparison = fit.fold, fit.ridge.left_out, None, None
    if recipe.filter is not None:
        fold, left_out = filtered(fit, recipe.filter, trusted, generator)
    if trusted is not None:
        progress("Weighing the trusted rows", 0, 2)
        prior = table_prior(fit, grouped=trusted.groups is not None)
        if recipe.filter is None:
            posterior = infer(prior, trusted, generator)
            fold, left_out = posterior.fold, posterior.left_out
        progress("Weighing the trusted rows", 1, 2)
        comparison = compare(fit, prior, fold, trusted, generator)
        progress("Weighing the trusted rows", 2, 2)

    scored, gap = (trusted or fit.scored).to("cpu"), training_gap(fit, seen)
    model = FoldedNetwork.stored(fit.net, fold).cpu()
    return Fitted(model, scored, left_out.cpu(), fit.rows, fit.error, gap, comparison, posterior)


def learn_training_rows(
    train: Encoded,
    trusted: Encoded | None,
    objective: Objective,
    recipe: Recipe,
    generator: torch.Generator,
    progress: Progress,
) -> tuple[TrainingFit, Encoded]:
    """The training fit, and a sample of the rows that the warm-up saw. Trusted rows serve only as landmarks."""
    shard, device = Shard.of(len(train)), train.x.device
    if train.weights is not None:
        train = replace(train, weights=train.weights * shard.total / summed(train.weights.sum()))
    net = TableNetwork(recipe.architecture, generator).to(device, torch.float32)

    # The network fits its own rows too well to be judged on them. The rows held out here still count in the modes.
    count = max(int(_HELD_OUT_SHARE * shard.total), min(_ENOUGH_HELD_OUT, shard.total // 4), 1)
    held = shard.draw(min(count, _MOST_HELD_OUT), generator)
    unseen = pooled(train.take(held)).to(device)
    chances = train.y.new_ones(len(train)) if train.weights is None else train.weights.clone()
    chances[held] = 0
    budget = Budget.for_rows(shard.total - len(unseen), recipe.steps)
    rows = (replace(train, weights=chances), unseen, objective)
    warm_up(net.members, *rows, budget, generator, progress)
    if net.plain:
        warm_up(net.plain, *rows, budget.brief(), generator, progress, "Warming up the plain network")

    landmarks = [pooled(train.take(shard.draw(recipe.landmarks, generator))).x.to(device)]
    if trusted is not None:
        landmarks.append(trusted.x[Shard(0, len(trusted), len(trusted)).draw(recipe.landmarks, generator)])
    fit = fit_training_rows(net, train, unseen, landmarks, objective, progress)
    sample = shard.draw(_GAP_ROWS, generator)
    return fit, pooled(train.take(sample[~torch.isin(sample, held)])).to(device)
