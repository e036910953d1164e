"""The built-in source model: an ensemble of networks, one ridge step along its modes, and boosted trees."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from eigensieve.labelled import Encoded
from eigensieve.linearized import LinearizedUpdate
from eigensieve.modes.leverage import Influence
from eigensieve.modes.modes import RowModes
from eigensieve.parallel.group import gathered
from eigensieve.parallel.shares import agreed, summed
from eigensieve.serving.expansion import Expansion
from eigensieve.serving.features import Array
from eigensieve.source.ensemble import Budget, Ensemble, train
from eigensieve.source.learner import Learning, TrainingRows
from eigensieve.source.linearized import LinearizedMaps
from eigensieve.source.ridge_step import left_out_of_ridge, outputs_on, training_gap, training_modes
from eigensieve.source.trees import MOST_TREES, Grown, grow_forest
from eigensieve.stats.tails import usual_range, within_tails
from eigensieve.stats.unrelated import Unrelated

MEMBERS, _PLAIN_MEMBERS = 4, 2
_BANDS, _FINE_BANDS = [1.0] * 4, [8.0] * 8
_MOST_FINE_COLUMNS, _MOST_WAVE_COLUMNS = 16, 64  # past the second, waves would crowd out the columns themselves
_MANY_OUTLIERS = 0.01  # a share of the rows that is worth training again without
_ROUNDS = 4  # of training again, where many labels are wrong and the first fit is far too flat
_TREE_ROWS, _GAP_ROWS = 100_000, 1000
# For a kernel whose diagonal is about 1: from near interpolation to no step at all.
_RIDGES = [10 ** (half_decades / 2) for half_decades in range(-8, 13)]
_TREE_SHARES = [tenths / 10 for tenths in range(11)]


@dataclass(frozen=True)
class NetworksAndTrees:
    width: int
    steps: int | None

    def learn(self, rows: TrainingRows) -> Learning:
        objective, outputs = rows.objective, rows.own.y.shape[1]
        budget = Budget.for_rows(rows.shard.total - len(held_out := rows.held_out), self.steps)
        reach = (usual_range(held_out.y[:, 0].cpu().numpy()) if objective.has_noise else 0) or math.inf

        network = self._members(rows, budget, reach, "Training the networks")
        inliers, wrong_share = _inliers(network, rows) if objective.has_noise else (np.ones(len(rows.own)), 0.0)
        has_outliers = summed(torch.tensor((1 - inliers).sum())) > _MANY_OUTLIERS * rows.shard.total
        for _ in range(_ROUNDS if wrong_share else int(has_outliers)):
            network = self._members(rows.reweighted(inliers), budget, reach, "Training without the outliers")
            inliers, wrong_share = _inliers(network, rows)
        rows = rows.reweighted(inliers)
        held_out, alternatives = rows.held_out, {}
        if objective.has_noise:  # without waves it fits less closely, and extrapolates better
            plain = Ensemble(_PLAIN_MEMBERS, self._sizes(rows), 0, [], False, rows.generator).to(rows.own.x.device)
            train(plain, rows, budget.brief(), "Training the plain networks", reach)
            alternatives["plain network"] = plain.exported("plain")

        seed, most = int(torch.randint(2**31, (), generator=rows.generator)), min(MOST_TREES, budget.steps)
        grown = agreed(grow_forest(rows.sample(_TREE_ROWS), held_out, objective.has_noise, most, seed))
        maps = network.maps | rows.maps | ({} if grown is None else {"trees": grown.forest})
        model = LinearizedMaps(maps, rows.own.x.shape[1], outputs, rows.own.x.device)
        modes, features = training_modes(network, rows, held_out.x)

        unstepped = outputs_on(network, held_out.x)
        fits = [slice(scale, scale + 1) for scale in range(outputs)] if objective.has_noise else [slice(None)]
        steps = [_Step.chosen(modes, features, unstepped, held_out, rows, grown, own) for own in fits]
        shares = np.array([each.tree_share for each in steps]) + np.zeros(outputs)
        change = LinearizedUpdate(tangent=modes.as_update(torch.cat([each.coefficients for each in steps], dim=1)))
        stepped = model.as_expansion(model.as_update(network) + change)
        mean = stepped.mixed(np.diag(1 - shares, k=0).astype(np.float32))
        if grown is not None:
            mean = replace(mean, coefficients=mean.coefficients | {"trees/sums": np.diag(shares)[:, None]})

        left_out = torch.cat([each.left_out for each in steps], dim=1)
        gap = training_gap(mean, network, modes, rows.sample(_GAP_ROWS), rows, left_out, fits[0])
        ridges = tuple(each.ridge for each in steps)
        return Learning(mean, network, left_out.cpu().numpy(), inliers, alternatives, modes, ridges, gap, wrong_share)

    def _sizes(self, rows: TrainingRows) -> list[int]:
        return [rows.own.x.shape[1], self.width, self.width, rows.own.y.shape[1]]

    def _members(self, rows: TrainingRows, budget: Budget, reach: float, stage: str) -> Expansion:
        """Classes often turn on sharp thresholds, so they get fine waves too."""
        outputs, is_number = rows.own.y.shape[1], rows.objective.has_noise
        bands = _BANDS + _FINE_BANDS * (not is_number and rows.continuous <= _MOST_FINE_COLUMNS)
        waved = rows.continuous if rows.continuous <= _MOST_WAVE_COLUMNS else 0
        net = Ensemble(MEMBERS, self._sizes(rows), waved, bands, True, rows.generator).to(rows.own.x.device)
        train(net, rows, budget, stage, reach)
        # All outputs share one kernel. So each member differentiates its own mix of the logits, or one of the scales.
        directions = torch.randn(MEMBERS, outputs, generator=rows.generator).numpy()
        if is_number:
            directions = np.eye(outputs)[np.arange(MEMBERS) % outputs]
        elif outputs > 1:
            directions -= directions.mean(1, keepdims=True)
        return net.exported("members", directions)


@dataclass(frozen=True)
class _Step:
    """The ridge and the trees' share that do best on the held-out rows, for some of the outputs."""

    ridge: float
    tree_share: float
    coefficients: Tensor  # along the modes
    left_out: Tensor  # the held-out rows' outputs, each without its label

    @classmethod
    def chosen(
        cls,
        modes: RowModes,
        features: Tensor,
        outputs: Tensor,
        held_out: Encoded,
        rows: TrainingRows,
        grown: Grown | None,
        own: slice,
    ) -> "_Step":
        modes, scored = (
            replace(modes, negative_gradient=modes.negative_gradient[:, own]),
            replace(held_out, y=held_out.y[:, own]),
        )
        error = partial(rows.objective.mean_squared_error, targets=scored.y, weights=scored.weights)
        under = partial(left_out_of_ridge, Influence(modes, features[:, None]), scored, outputs[:, own], rows.objective)
        ridge = min(_RIDGES, key=lambda ridge: error(under(ridge)))
        left_out = under(ridge)
        trees = left_out if grown is None else left_out.new_tensor(grown.held_out[:, own])
        share = 0.0 if grown is None else min(_TREE_SHARES, key=lambda share: error(left_out.lerp(trees, share)))
        return cls(ridge, share, modes.step(ridge), left_out.lerp(trees, share))


def _inliers(network: Expansion, rows: TrainingRows) -> tuple[Array, float]:
    """The probability that each label is right, and any clear share of labels that are unrelated to their rows."""
    held_out, own = ((network(some.x.cpu().numpy()), some.y.cpu().numpy()) for some in (rows.held_out, rows.own))
    # The held-out rows alone are too few. A network that has learned some wrong labels only makes them seem fewer.
    some = slice(None, None, rows.shard.total // _TREE_ROWS + 1)
    predicted, labels = (np.concatenate(gathered(each[some, -1])) for each in own)
    unrelated = agreed(Unrelated.of(predicted, labels))
    inliers = within_tails(*held_out, *own)
    if not unrelated.is_clear:
        return inliers, 0.0
    return inliers * (1 - unrelated.probabilities(own[0][:, -1], own[1][:, -1])), unrelated.share
