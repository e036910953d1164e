"""How a numeric label's noise changes with its level, as that of counts and prices does."""

import torch
from torch import Tensor

_STEEPEST = 1.5  # in log variance per standard deviation of the label
_CARRIED_OVER = 0.5  # the share of the training rows' slope that is assumed where the model will run


def relative_noise(predicted: Tensor, labels: Tensor, at: Tensor) -> Tensor:
    """The noise variance at the predictions `at`, with a mean of 1, from left-out predictions of training labels."""
    slopes = torch.linspace(-_STEEPEST, _STEEPEST, 31).to(predicted)
    squares, levels = (labels - predicted).square() + 1e-100, predicted - predicted.mean()
    log_likelihoods = -len(labels) / 2 * (squares.log() - slopes[:, None] * levels).logsumexp(1)
    slope = _CARRIED_OVER * log_likelihoods.softmax(0) @ slopes
    return len(at) * (slope * at.clamp(predicted.min(), predicted.max())).softmax(0)
