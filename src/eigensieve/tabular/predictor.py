"""Everything that a fitted estimator predicts with."""

import copy
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
import torch

from eigensieve.reading.cells import Floats
from eigensieve.tabular.encoding import Encoding
from eigensieve.tabular.fitting import Fitted
from eigensieve.tabular.folded import FoldedNetwork
from eigensieve.tabular.inputs import Schema
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.network import Architecture

FEW_SCORED_ROWS = 10

Labels = TypeVar("Labels", NumberLabels, ClassLabels)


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


def residual_sizes(fitted: Fitted, labels: NumberLabels | ClassLabels) -> Floats:
    """Sorted and unsigned, so that they say nothing about any one row."""
    squares = labels.objective.squared_errors(fitted.left_out, fitted.targets).numpy()
    if len(squares) < FEW_SCORED_ROWS:  # so few may all be lucky, so the training error counts as three more
        squares = squares + max(fitted.training_error - squares.mean(), 0) * 3 / (len(squares) + 3)
    return np.sort(np.sqrt(squares)) * labels.unit
