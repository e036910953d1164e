"""How far the weights are from the minimum of the objective that the user stated."""

from torch import Tensor

from eigensieve.gap.problem import Problem

# Of the training loss. A disagreement about the penalty that is worth less is within an optimiser's tolerance.
_NEGLIGIBLE = 1e-3


def decrement(problem: Problem, promised: float) -> float:
    """What a Gauss-Newton step would save, as a share of the training loss. `promised` is `G^T (F + ridge I)^-1 G`."""
    return promised / 2 / problem.rows / max(problem.training_loss, problem.rounding)


def implied_decay(problem: Problem, loss_gradient: Tensor) -> float:
    """The weight decay that would balance the loss's pull along the weights, as it must at a minimum."""
    size = float(problem.weights.square().sum())
    return -float(problem.weights @ loss_gradient) / problem.rows / size if size else problem.weight_decay


def decay_notes(problem: Problem, loss_gradient: Tensor) -> tuple[str, ...]:
    stated, implied = problem.weight_decay, implied_decay(problem, loss_gradient)
    at_stake = abs(implied - stated) * float(problem.weights.square().sum()) / 2
    if stated / 2 <= implied <= 2 * stated or at_stake <= _NEGLIGIBLE * max(problem.training_loss, problem.rounding):
        return ()
    cause = (
        "training stopped early, or with another regulariser such as dropout"
        if implied > stated
        else "AdamW, whose weight decay is not this penalty, or training that had not settled"
    )
    return (
        f"The weights contradict weight_decay={stated:g}: they balance a weight decay of {implied:.2g}. That is "
        f"typical of {cause}.",
    )
