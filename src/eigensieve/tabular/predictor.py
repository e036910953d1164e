"""Everything that a fitted estimator predicts with. It is weights alone, and is what a model file holds."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, in_chunks
from eigensieve.linearized import Fold, LinearizedModel
from eigensieve.tabular.encoding import Encoding
from eigensieve.tabular.inputs import Examples, Schema
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.network import Architecture, TableNetwork, read_outputs, read_probe
from eigensieve.tabular.novelty import Reference
from eigensieve.tabular.spread import Spread
from eigensieve.weights import trainable_weights

Labels = TypeVar("Labels", NumberLabels, ClassLabels)

_CHUNK_ROWS = 2048


class FoldedNetwork(LinearizedModel):
    """Here `J` is the Jacobian of the network's probe, and the tangent holds one direction per output."""

    net: TableNetwork

    def __init__(self, net: TableNetwork, fold: Fold) -> None:
        super().__init__(net, fold)
        self.precision = torch.float64

    @classmethod
    def stored(cls, net: TableNetwork, folds: Sequence[Fold]) -> Self:
        """The folds' outputs, side by side. Single precision halves the file; the arithmetic on it is still float64."""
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

    def outputs(self, x: Inputs, count: int | None = None) -> Tensor:
        """The first `count` of them. There may be one more than the network has, which is the fold's alone."""
        whole, own = self.fold, self.net.shape.classes or self.net.shape.outputs
        tangent = {name: direction[:count] for name, direction in whole.tangent.items()}
        fold = Fold(self.scale.expand_as(self.intercept)[:count], tangent, self.intercept[:count])
        if (count := len(self.intercept[:count])) > 1:  # one backward pass serves every output
            plain, probe = Linearization(self.net, read_outputs), Linearization(self.net, read_probe)
            padded = (0, count - own)
            return in_chunks(
                lambda chunk: fold.at(pad(plain.outputs(chunk), padded), probe.jacobian(chunk)), x, _CHUNK_ROWS
            )
        both = Linearization(self.net, torch.column_stack)

        def evaluate(chunk: Inputs) -> Tensor:
            outputs, change = both.outputs_and_change(chunk, {name: each[0] for name, each in tangent.items()})
            return fold.scale * outputs[:, :1] + change[:, own:] + fold.intercept

        return in_chunks(evaluate, x, _CHUNK_ROWS)


@dataclass(frozen=True)
class Predictor(Generic[Labels]):
    schema: Schema
    encoding: Encoding
    labels: Labels
    network: FoldedNetwork
    spread: Spread | Tensor | None  # of a number; format version 1 has the sorted sizes of its residuals instead
    reference: Reference | None = None  # format version 1 has none

    def forgotten_row_notices(self, trusted: Examples | None) -> Iterator[str]:
        """Of the rows that corrected this model, and that are not among new trusted ones."""
        if self.reference is None or trusted is None:
            return
        earlier, x = len(self.reference.labelled), self.encoding.encode(trusted.table, trusted.where)
        if absent := earlier - int(self.reference.is_labelled(x).sum()):
            yield (
                f"{absent:,} of the {earlier:,} trusted rows that the model had are not among these, and no longer "
                "count. If they are from the same place, pass them too."
            )

    def outputs(self, columns: pd.DataFrame, where: str, device: torch.device, count: int | None) -> Tensor:
        """`columns` are those that the schema selects."""
        network = self.network if device.type == "cpu" else copy.deepcopy(self.network).to(device)
        return network.outputs(torch.from_numpy(self.encoding.encode(columns, where)), count).cpu()
