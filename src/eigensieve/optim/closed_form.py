"""Where modified natural gradient flow takes the linearised network, without running it."""

import math
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor, nn

from eigensieve.errors import InputError, check_counts
from eigensieve.kernel.block import Tangent
from eigensieve.kernel.chunked import Chunked
from eigensieve.kernel.data import Data, gather
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.function import Readout
from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.repeats import Repeats
from eigensieve.kernel.rows import in_chunks
from eigensieve.kernel.running import check_module, copy_module
from eigensieve.labelled import read_rows
from eigensieve.linearized import LinearizedModel, LinearizedUpdate, check_not_linearized
from eigensieve.modes.exact import KernelModes
from eigensieve.modes.gains import Filter, check_filter
from eigensieve.modes.landmarks import landmark_span, modes_within
from eigensieve.modes.top import TopModes
from eigensieve.objective.loss import Criterion, Loss, LossName
from eigensieve.objective.objective import SquaredError
from eigensieve.optim.batch import LARGEST_MATRIX, Batch
from eigensieve.optim.damping import Damping, best_candidate, check_damping, left_out_losses
from eigensieve.optim.sources import RowSource
from eigensieve.progress import silent
from eigensieve.weights import flatten

_CHUNK_ROWS, _LANDMARKS = 1024, 1000
_RESOLVED, _ALIKE = 1e-10, 1e-3


@dataclass(frozen=True)
class Risk:
    """The mean squared error on some rows, as three terms that add up to `total`.

    Attributes
    ----------
    initial : float
        The network's own error.
    alignment : float
        Twice the mean product of its residual and the change. It is negative when the change helps.
    movement : float
        The mean square of the change.
    """

    initial: float
    alignment: float
    movement: float

    @property
    def total(self) -> float:
        return self.initial + self.alignment + self.movement


class Solution(LinearizedModel):
    """A `LinearizedModel` that also knows its `eigenvalues`, `gains` and `damping`."""

    eigenvalues: Tensor
    gains: Tensor

    def __init__(
        self,
        net: nn.Module,
        readout: Readout | None,
        loss: LossName,
        batch: Batch,
        tangent: Tangent,
        gains: Tensor,
        damping: float,
    ) -> None:
        super().__init__(net, LinearizedUpdate(gains.new_ones(()), tangent, gains.new_zeros(())), readout)
        self._loss, self.damping = loss, damping
        self.register_buffer("eigenvalues", batch.eigenvalues, persistent=False)
        self.register_buffer("gains", gains, persistent=False)

    @own_defaults()
    def risk(self, data: Data) -> Risk:
        """Split the squared error on these rows, summed over outputs.

        Parameters
        ----------
        data : (x, y), dict or DataLoader
            Any labelled rows.

        Returns
        -------
        Risk
            The three terms.
        """
        if self._loss != "mse":
            raise InputError(f'Only squared error splits into three terms, and this fit used "{self._loss}".')
        x, y = gather(data)
        before = in_chunks(self.linearization().outputs, x, _CHUNK_ROWS)
        residual, change = before - SquaredError().targets(y, before), self.outputs(x) - before
        terms = (residual.square(), 2 * residual * change, change.square())
        return Risk(*(float(term.sum(1).mean()) for term in terms))


@own_defaults()
def solve(
    net: nn.Module,
    train: Data,
    trusted: Data | None = None,
    *,
    loss: LossName | Criterion,
    filter: Filter | None = None,
    damping: Damping = "auto",
    time: float = math.inf,
    readout: Readout | None = None,
    modes: TopModes | int | None = None,
) -> Solution:
    """One step of `NaturalGradient` with `lr = 1 - exp(-time)`, applied to a linearised copy of `net`.

    Parameters
    ----------
    net : torch.nn.Module
        Any module. It is left as it was.
    train : (x, y), dict or DataLoader
        A pair `(x, y)` or a DataLoader.
    trusted : (x, y), dict or DataLoader, default=None
        Likewise. Only the filter looks at these rows.
    loss : str or torch.nn.Module
        "mse", or "cross_entropy" or "binary_cross_entropy" on logits.
    filter : Filter, default=None
        Gives each mode its gain; see `es.filters`. By default every gain is 1.
    damping : float or "auto", default="auto"
        A ridge relative to the mean eigenvalue. 0 is the pseudo-inverse; "auto" chooses by leave-one-out.
    time : float, default=math.inf
        How long the flow runs: the sum of the learning rates of many small steps.
    readout : callable, default=None
        Picks the outputs from what the module returns.
    modes : int or TopModes, default=None
        Move only along those that `top_modes` found on these rows, or in the span of so many landmarks. By default all
        modes are used, or 1,000 landmarks past 20,000 rows times outputs.

    Returns
    -------
    Solution
        The network after that step. Call it as you call the network.
    """
    check_module(net)
    check_filter(filter)
    check_damping(damping)
    check_counts(**({} if modes is None or isinstance(modes, TopModes) else {"modes": modes}))
    if not isinstance(time, Real) or not time >= 0:
        raise InputError(f"time is {time!r}. Give a number from 0 up, or math.inf for the limit.")
    check_not_linearized(net)
    net, given, lr = copy_module(net), Loss.unweighted(loss, "solve"), -math.expm1(-time)
    linearization = Linearization(net, readout)

    def source_of(data: Data, what: str) -> RowSource:
        return RowSource(linearization, given.counted(read_rows(data, what), linearization), given)

    def batch_of(rows: RowSource, modes: TopModes | int | None = None) -> Batch:
        if modes is None and len(rows.rows) * linearization.measure(rows.rows.x).outputs <= LARGEST_MATRIX:
            return rows.batch_at(linearization.function.parameters)
        return _in_some_modes(rows, Chunked(net, readout), modes or _LANDMARKS)

    batch = batch_of(source := source_of(train, "train"), modes)
    judge = None if trusted is None or filter is None else batch_of(source_of(trusted, "trusted"))
    chosen = _best_damping(batch, source) if damping == "auto" else damping
    gains = batch.gains(filter, judge, chosen, lr)
    tangent = batch.tangent(-lr * gains * batch.shrinkage(chosen) * batch.residual())
    if not all(direction.isfinite().all() for direction in tangent.values()):
        raise InputError("The solution is not finite. The labels or the gains are huge: scale them, or raise damping.")
    return Solution(net, readout, given.name, batch, tangent, gains, chosen)


def _best_damping(batch: Batch, source: RowSource) -> float:
    """The full step is scored, so that every time lies on one path."""
    repeats = Repeats.among([source.rows.x], [source.rows.y]).to(batch.outputs.device)
    return best_candidate(left_out_losses(batch, 1.0, repeats))


def _in_some_modes(source: RowSource, streamed: Chunked, given: TopModes | int) -> Batch:
    jacobian = streamed.jacobian(x := source.rows.x)
    batch = Batch(jacobian, source.loss.scoring(source.rows.y, outputs := jacobian.outputs))
    objective, whitening = batch.objective, batch.whitening
    hessian = (
        objective.hessian(outputs) / objective.nat if whitening.root is None else whitening.root.mT @ whitening.root
    )
    if isinstance(given, TopModes):
        span = jacobian, *_checked(given, batch)
    else:
        span = landmark_span(source.network, x, hessian, given, torch.Generator().manual_seed(0), silent)
    within = modes_within(*span, hessian, objective.gradient(outputs, batch.targets) / objective.nat)
    vectors = whitening.apply(within.features.movedim(-1, 0)).flatten(1).T / within.modes.eigenvalues.sqrt()
    # Exact but for the softmax, whose outputs' gradients would also have to be multiplied with each other.
    diagonal = hessian.diagonal(dim1=1, dim2=2) * sum(jacobian.squared_norms().values())
    batch.modes = KernelModes(**vars(within.modes), vectors=vectors, mean_eigenvalue=float(diagonal.mean()))
    return batch


def _checked(modes: TopModes, batch: Batch) -> tuple[Tensor, Tensor]:
    """The basis that makes the modes unit changes of the weights, and the rows' features on it."""
    kept, outputs = modes.eigenvalues > _RESOLVED * modes.eigenvalues[0], batch.outputs
    vectors, sizes = modes.eigenvectors[:, kept].to(outputs), modes.eigenvalues[kept].sqrt().to(outputs)
    if len(vectors) == outputs.numel():
        mixed = flatten(batch.jacobian.rmatvec((vectors / sizes).sum(1).view(outputs.shape)), batch.jacobian.shapes)
        if abs(float(mixed @ mixed) - len(sizes)) <= _ALIKE * len(sizes):
            return vectors / sizes, (vectors * sizes).unflatten(0, outputs.shape)
    raise InputError("These modes are not those of this network on these rows. Call top_modes with the same of each.")
