"""A trained network with its rows and its objective, as a function of one float64 vector of weights."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError
from eigensieve.kernel.data import Data
from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.memory import measure_rows
from eigensieve.kernel.repeats import Repeats
from eigensieve.kernel.rows import Rows, check_finite, row_slices, take_rows
from eigensieve.labelled import read_rows
from eigensieve.modes.leverage import times
from eigensieve.objective.loss import Criterion, Loss, LossName
from eigensieve.weights import flatten, unflatten

_NUDGE = 1e-8  # relative to the weights: the square root of float64's precision
# Of the training loss. A disagreement about the penalty that is worth less is within an optimiser's tolerance.
_NEGLIGIBLE = 1e-3


class Problem:
    """The objective is `sum(loss) + ridge / 2 * |weights|^2`, where `ridge = rows * weight_decay`."""

    def __init__(
        self,
        net: nn.Module,
        data: Data,
        loss: LossName | Criterion,
        weight_decay: float,
        noise_variance: float | None = None,
        readout: Readout | None = None,
        chunk_rows: int | None = None,
    ) -> None:
        self.net, self.readout = net, readout
        given, network = Loss.unweighted(loss, "the gap"), Linearization(net, readout)
        self.objective, rows = given.objective, given.counted(read_rows(data, "data"), network)
        if rows.groups is not None:
            raise InputError(
                "The labels are one for each token or pixel. Leaving one out would leave the rest of its row in, so "
                "the gap would flatter. Use a readout that picks one label's logits for each row, or hold rows out."
            )
        self.x, self.y, self.rows = rows.x, rows.y, len(rows)
        if self.rows < 2:
            raise InputError("data has one row, which gives no standard error. Pass all the training rows.")
        check_finite(self.x, "The inputs")
        self._noise_variance = noise_variance

        self.function = network.function
        self.chunk_rows = chunk_rows or measure_rows(self.function, self.x).chunk_rows
        self.shapes = {name: tensor.shape for name, tensor in self.function.parameters.items()}
        self.weights = flatten(self.function.parameters, self.shapes)
        self.outputs = self.outputs_at(self.weights)
        check_finite(self.outputs, "The module's outputs")
        self._check_rows_are_independent()
        self.targets = self.objective.targets(self.y, self.outputs)
        self.repeats = Repeats.among([self.x], [self.targets]).to(self.targets.device)
        # A loss module may average where a name sums, and the weight decay was weighed against that.
        self.ridge = weight_decay / given.scoring(self.y, self.outputs).share
        self.weight_decay = self.ridge / self.rows if given.criterion else weight_decay
        self.losses = self.objective.loss(self.outputs, self.targets)
        self.training_loss = float(self.losses.mean())

    def chunks(self) -> list[slice]:
        return list(row_slices(self.rows, self.chunk_rows))

    def outputs_at(self, weights: Tensor, chunks: Sequence[Rows] = ()) -> Tensor:
        named = unflatten(weights, self.shapes)
        return torch.cat([self.function(take_rows(self.x, rows), named) for rows in chunks or self.chunks()])

    @torch.enable_grad()
    def pull_back(
        self, weights: Tensor, cotangent: Callable[[Tensor, Rows], Tensor], chunks: Sequence[Rows] = ()
    ) -> tuple[Tensor, Tensor]:
        """`J^T a` and the outputs, from one pass over `chunks` or all the rows. `a` is `cotangent(outputs, rows)`."""
        live = {name: part.clone().requires_grad_() for name, part in unflatten(weights, self.shapes).items()}
        total, seen = torch.zeros_like(weights), []
        for rows in chunks or self.chunks():
            outputs = self.function(take_rows(self.x, rows), live)
            seen.append(outputs.detach())
            if outputs.requires_grad:
                parts = torch.autograd.grad(
                    outputs, [*live.values()], cotangent(seen[-1], rows), materialize_grads=True
                )
                total += torch.cat([part.detach().to_dense().flatten() for part in parts])
        return total, torch.cat(seen)

    def loss_gradient(self, weights: Tensor, chunks: Sequence[Rows] = ()) -> tuple[Tensor, Tensor]:
        """The gradient of the summed loss, and the outputs."""
        return self.pull_back(
            weights, lambda outputs, rows: self.objective.gradient(outputs, self.targets[rows]), chunks
        )

    def fisher_times(self, weights: Tensor, direction: Tensor) -> Tensor:
        """`F v` for a unit vector. `J v` is a finite difference, which unlike forward mode works for every layer."""
        nudge = _NUDGE * (1 + float(weights.norm()))
        nudged = self.outputs_at(weights + nudge * direction)

        def weighted_change(outputs: Tensor, rows: Rows) -> Tensor:
            return times(self.objective.hessian(outputs), nudged[rows] - outputs) / nudge

        return self.pull_back(weights, weighted_change)[0]

    def noise_variance(self, effective_parameters: float) -> float | None:
        """As stated, or else from the residuals and the freedom that the fit has left them. None for cross-entropy."""
        if not self.objective.has_noise or self._noise_variance is not None:
            return self._noise_variance
        freedom = max(self.labels - effective_parameters, 1e-9)
        return max(self.training_loss, self.rounding) * self.repeats.distinct / freedom

    @property
    def labels(self) -> int:
        """How many numbers were observed. Copies add none."""
        return self.repeats.distinct * self.outputs.shape[1]

    def with_copies(self, moved: Tensor) -> Tensor:
        """Outputs from a draw of the posterior, spread as they would be if each row's copies counted as one row."""
        return moved + (self.repeats.counts.sqrt()[:, None] - 1) * (moved - self.outputs)

    @property
    def rounding(self) -> float:
        """A loss so small that float32 weights could not tell it from none."""
        return 1e-12 * float(self.targets.square().mean()) + 1e-100

    def decrement(self, promised: float) -> float:
        """What a Gauss-Newton step would save, over the training loss. `promised` is `G^T (F + ridge I)^-1 G`."""
        return promised / 2 / self.rows / max(self.training_loss, self.rounding)

    @cached_property
    def implied_decay(self) -> float:
        """The weight decay that would balance the loss's gradient along the weights, as it must at a minimum."""
        size, gradient = float(self.weights.square().sum()), self.loss_gradient(self.weights)[0]
        return -float(self.weights @ gradient) / self.rows / size if size else self.weight_decay

    @property
    def is_balanced(self) -> bool:
        """Whether the stated weight decay is about what holds the fit back."""
        return self.weight_decay > 0 and self.weight_decay / 2 <= self.implied_decay <= 2 * self.weight_decay

    def decay_notes(self) -> tuple[str, ...]:
        stated, implied = self.weight_decay, self.implied_decay
        at_stake = abs(implied - stated) * float(self.weights.square().sum()) / 2
        if stated / 2 <= implied <= 2 * stated or at_stake <= _NEGLIGIBLE * max(self.training_loss, self.rounding):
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

    def _check_rows_are_independent(self) -> None:
        half = slice(min(self.rows, self.chunk_rows, 8) // 2 or 1)
        if (self.outputs_at(self.weights, [half]) - self.outputs[half]).abs().max() > 1e-7 * self.outputs.abs().max():
            raise InputError(
                "The module's output for a row changes with the other rows in its batch, or from call to call, even in "
                "evaluation mode, so a row has no loss of its own. Look for batch statistics or for randomness that "
                "ignores self.training."
            )


def one_nat(noise_variance: float | None) -> float:
    """How much loss makes one unit of negative log likelihood."""
    return 1.0 if noise_variance is None else 2 * noise_variance


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    # Drawn in float32, which is several times faster and as random.
    return torch.randn(like.shape, generator=generator, dtype=torch.float32, device=generator.device).to(like)
