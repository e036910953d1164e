"""Everything that a fitted estimator predicts with. It is weights alone, and is what a model file holds."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from eigensieve.errors import InputError
from eigensieve.kernel.defaults import own_defaults
from eigensieve.kernel.rows import Inputs, tensors_of
from eigensieve.linearized import Fold, LinearizedModel
from eigensieve.posterior.intervals import interval_half_width
from eigensieve.reading.cells import Floats
from eigensieve.reading.frames import source_of
from eigensieve.tabular.arguments import usable_device
from eigensieve.tabular.direct import DirectPass, precision_for
from eigensieve.tabular.encoding import Encoding, Matrix
from eigensieve.tabular.few_rows import encoded_if_plain
from eigensieve.tabular.inputs import Examples, Schema, as_new_table, used_columns
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.network import Architecture, TableNetwork
from eigensieve.tabular.novelty import Reference
from eigensieve.tabular.spread import Spread
from eigensieve.weights import trainable_weights

Labels = TypeVar("Labels", NumberLabels, ClassLabels)


class FoldedNetwork(LinearizedModel):
    """Here `J` is the Jacobian of the network's probe, and the tangent holds one direction per output."""

    net: TableNetwork

    def __init__(self, net: TableNetwork, fold: Fold) -> None:
        super().__init__(net, fold)
        self.precision = torch.float64

    @classmethod
    def stored(cls, net: TableNetwork, folds: Sequence[Fold]) -> Self:
        """The folds' outputs, side by side. Single precision halves the file."""
        like = net.directions.new_zeros(1, dtype=torch.float64)
        widths = [(like + fold.intercept).numel() for fold in folds]
        tangent = {
            name: torch.cat([
                fold.tangent.get(name, tensor.new_zeros(width, *tensor.shape)).float()
                for fold, width in zip(folds, widths, strict=True)
            ])
            for name, tensor in trainable_weights(net).items()
        }  # fmt: skip
        scale, intercept = (
            torch.cat([like + getattr(fold, part) for fold in folds]) for part in ("scale", "intercept")
        )
        return cls(net.float(), Fold(scale, tangent, intercept))

    @classmethod
    def loaded(cls, architecture: Architecture, tensors: Mapping[str, Tensor]) -> Self:
        net, scale, intercept = TableNetwork(architecture, torch.Generator()), tensors["scale"], tensors["intercept"]
        tangent = {name: torch.zeros(len(intercept), *tensor.shape) for name, tensor in trainable_weights(net).items()}
        model = cls(net, Fold(torch.empty_like(scale), tangent, torch.empty_like(intercept)))
        model.load_state_dict(tensors)
        return model

    def forward(self, *inputs: Inputs, **named: Tensor) -> Tensor:
        return self.outputs(*inputs)  # type: ignore[arg-type]

    def outputs(
        self, x: Inputs, count: int | None = None, device: torch.device | None = None, *, is_difference: bool = False
    ) -> Tensor:
        """The first `count` of them, or of two the second minus the first. The last may be the fold's alone."""
        (x,), passes = tensors_of(x), _PASSES.setdefault(self, {})
        dtype, device = precision_for(len(x)), device or self.scale.device
        if (key := (count, is_difference, dtype, device)) not in passes:
            there = self if device == self.scale.device else copy.deepcopy(self).to(device)
            mix = torch.eye(len(self.intercept)).to(there.intercept)[:, :count]
            passes[key] = DirectPass(there.net, there.fold, mix.diff() if is_difference else mix, dtype)
        return passes[key](x)


_PASSES: WeakKeyDictionary[FoldedNetwork, dict[object, DirectPass]] = WeakKeyDictionary()  # apart, so never pickled


@dataclass(frozen=True)
class Predictor(Generic[Labels]):
    schema: Schema
    encoding: Encoding
    labels: Labels
    network: FoldedNetwork
    spread: Spread | Tensor | None  # of a number; format version 1 has the sorted sizes of its residuals instead
    reference: Reference | None = None  # format version 1 has none

    def require_earlier_rows(self, trusted: Examples) -> None:
        """Refuses trusted rows that lack some of those that corrected this model."""
        assert self.reference is not None
        earlier, x = len(self.reference.labelled), self.encoding.encode(trusted.table, trusted.where)
        if absent := earlier - int(self.reference.is_labelled(x).sum()):
            raise InputError(
                f"{absent:,} of the {earlier:,} trusted rows that the model has are not among these, and would no "
                "longer count. A model holds no rows, so pass the earlier ones too. To drop them, pass replace=True "
                "(--replace)."
            )

    @property
    def has_classes(self) -> bool:
        return isinstance(self.labels, ClassLabels)

    def matrix(self, X: Any, caller: str) -> Matrix:
        """Of rows as a user gives them."""
        if (plain := encoded_if_plain(X, self.schema, self.encoding)) is not None:
            return plain
        table = as_new_table(X, "X")
        return self.encoding.of_table(used_columns(table, self.schema, "X", caller), source_of(table, "X"))

    @own_defaults()
    def outputs_on(self, X: Any, device: str, count: int | None = None, caller: str = "The model") -> Tensor:
        return self.outputs(self.matrix(X, caller).values, usable_device(device), count)

    @own_defaults()
    def with_bounds(
        self: "Predictor[NumberLabels]", X: Any, device: str, coverage: float = 0.9, caller: str = "The model"
    ) -> Floats:
        """Each row's prediction, lower bound and upper bound."""
        labels, spread, (x, overshoot) = self.labels, self.spread, self.matrix(X, caller)
        means = labels.scales.mean(outputs := self.outputs(x, usable_device(device), None))
        if isinstance(spread, Spread):
            offsets = spread.offsets(labels.scales.level(means), outputs[:, -1], torch.from_numpy(overshoot), coverage)
        else:
            offsets = interval_half_width(np.asarray(spread), coverage) / labels.unit * means.new_tensor([-1, 1])
        return labels.decode(torch.column_stack([means, means[:, None] + offsets]))

    def outputs(self, x: NDArray[np.float32], device: torch.device, count: int | None) -> Tensor:
        if isinstance(self.labels, ClassLabels) and len(self.labels.classes) == 2:  # which halves the work
            return pad(self.network.outputs(torch.from_numpy(x), None, device, is_difference=True).cpu(), (1, 0))
        return self.network.outputs(torch.from_numpy(x), count, device).cpu()
