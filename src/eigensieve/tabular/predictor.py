"""Everything that a fitted estimator predicts with. It is weights alone, and is what a model file holds."""

import copy
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import pandas as pd
import torch
from torch import Tensor

from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs, in_chunks
from eigensieve.linearized import Fold, LinearizedModel
from eigensieve.reading.cells import Floats
from eigensieve.tabular.encoding import Encoding
from eigensieve.tabular.inputs import Schema
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.network import Architecture, TableNetwork, read_outputs, read_probe
from eigensieve.weights import trainable_weights

Labels = TypeVar("Labels", NumberLabels, ClassLabels)

_CHUNK_ROWS = 2048


class FoldedNetwork(LinearizedModel):
    """Here `J` is the Jacobian of the network's probe, and the tangent holds one direction per output."""

    @classmethod
    def stored(cls, net: TableNetwork, fold: Fold) -> Self:
        """Single precision halves the file; the arithmetic on it is still float64."""
        tangent = {name: direction.float().contiguous() for name, direction in fold.tangent.items()}
        return cls(net.float(), replace(fold, tangent=tangent))

    @classmethod
    def blank(cls, architecture: Architecture) -> Self:
        """Of the right shapes, for `load_state_dict` to fill."""
        net, outputs = TableNetwork(architecture, torch.Generator()), architecture.outputs
        tangent = {name: torch.zeros(outputs, *tensor.shape) for name, tensor in trainable_weights(net).items()}
        return cls.stored(net, Fold(torch.zeros(()).double(), tangent, torch.zeros(outputs).double()))

    def forward(self, x: Inputs) -> Tensor:
        return self.outputs(x)

    def outputs(self, x: Inputs) -> Tensor:
        fold = self.fold
        if len(self.intercept) > 1:  # one backward pass serves every output
            plain, probe = Linearization(self.net, read_outputs), Linearization(self.net, read_probe)
            return in_chunks(lambda chunk: fold.at(plain.outputs(chunk), probe.jacobian(chunk)), x, _CHUNK_ROWS)
        both = Linearization(self.net, torch.column_stack)
        tangent = {name: direction[0] for name, direction in fold.tangent.items()}

        def evaluate(chunk: Inputs) -> Tensor:
            outputs, change = both.outputs_and_change(chunk, tangent)
            return fold.scale * outputs[:, :1] + change[:, 1:] + fold.intercept

        return in_chunks(evaluate, x, _CHUNK_ROWS)


@dataclass(frozen=True)
class Predictor(Generic[Labels]):
    schema: Schema
    encoding: Encoding
    labels: Labels
    architecture: Architecture
    network: FoldedNetwork
    residuals: Floats

    def expected_targets(self, columns: pd.DataFrame, where: str, device: torch.device) -> Floats:
        """`columns` are those that the schema selects."""
        network = self.network if device.type == "cpu" else copy.deepcopy(self.network).to(device)
        outputs = network.outputs(torch.from_numpy(self.encoding.encode(columns, where)))
        return self.labels.objective.predict(outputs).cpu().numpy()
