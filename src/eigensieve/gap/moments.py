"""Each row's variance over the draws of several chains, in memory that does not grow with their number."""

import math

import torch
from torch import Tensor

SEGMENTS = 8  # of each chain; even, so that they pair into halves


class Moments:
    """Welford's mean and sum of squares, per row, for each segment of each chain."""

    def __init__(self, chains: int, draws: int, like: Tensor) -> None:
        self._draws = draws
        self._counts = [[0] * SEGMENTS for _ in range(chains)]
        self._means = like.new_zeros(chains, SEGMENTS, len(like))
        self._squares = torch.zeros_like(self._means)
        self._log_total = torch.full_like(like, -math.inf)
        self.leverages: Tensor | None = None

    def add(self, chain: int, draw: int, losses: Tensor, leverages: Tensor | None = None) -> None:
        if leverages is not None:
            share = leverages / self._draws / len(self._counts)
            self.leverages = share if self.leverages is None else self.leverages + share
        segment = draw * SEGMENTS // self._draws
        self._counts[chain][segment] += 1
        mean = self._means[chain, segment]
        surprise = losses - mean
        mean.add_(surprise, alpha=1 / self._counts[chain][segment])
        self._squares[chain, segment].addcmul_(surprise, losses - mean)
        self._log_total = torch.logaddexp(self._log_total, -losses)

    def mean(self) -> Tensor:
        return self._pooled(1)[0][0]

    def variance(self) -> Tensor:
        return self._pooled(1)[1][0]

    def so_far(self, chain: int) -> float:
        """The rows' mean variance over the draws that one chain has made. NaN before its second."""
        counts, means = self._means.new_tensor(self._counts[chain])[:, None], self._means[chain]
        if counts.sum() < 2:
            return math.nan
        between = counts * (means - (counts * means).sum(0) / counts.sum()).square()
        return float((self._squares[chain] + between).sum(0).mean() / (counts.sum() - 1))

    def predictive_loss(self) -> Tensor:
        """`-log mean(exp(-loss))`."""
        return math.log(self._draws * len(self._counts)) - self._log_total

    def r_hat(self) -> float:
        """Split R-hat, with the variances summed over the rows as they are in the estimate."""
        means, variances = self._pooled(2 * len(self._counts))
        return math.sqrt(1 + float(means.var(0).sum() / variances.mean(0).sum()))

    def effective_draws(self) -> float:
        """By batch means: as many independent draws as would make the segments' means vary as they do."""
        means = self._means.flatten(0, 1)
        return len(means) * float(self.variance().sum() / means.var(0).sum())

    def error_of_total(self) -> float:
        """The Monte Carlo standard error of the summed variance, from how its segments' shares differ."""
        means, variances = self._pooled(SEGMENTS * len(self._counts))
        shares = (variances + (means - self.mean()).square()).sum(1)
        return float(shares.std()) / math.sqrt(len(shares))

    def _pooled(self, groups: int) -> tuple[Tensor, Tensor]:
        """The (groups, rows) means and variances of runs of neighbouring segments."""
        counts = self._means.new_tensor(self._counts).view(groups, -1, 1)
        means, squares = (part.view(*counts.shape[:2], -1) for part in (self._means, self._squares))
        mean = (counts * means).sum(1) / counts.sum(1)
        return mean, (squares + counts * (means - mean[:, None]).square()).sum(1) / (counts.sum(1) - 1)
