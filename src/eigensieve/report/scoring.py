"""Scoring predictions of either kind of label, alone and beside a baseline."""

from dataclasses import dataclass, replace

import numpy as np

from eigensieve.encoding.baseline import Baseline
from eigensieve.encoding.labels import ClassLabels, Labels
from eigensieve.reading.cells import Floats
from eigensieve.report.checks import Scored, excess_loss
from eigensieve.report.metrics import brier_score, class_metrics, number_metrics, squared_error
from eigensieve.report.record import Alternative
from eigensieve.stats.intervals import Estimate

_NEED_PROBABILITIES = ("log_loss", "roc_auc")


@dataclass(frozen=True)
class Scorer:
    labels: Labels
    training_losses: Floats | None = None  # of a number, to show how long their tail is
    threshold: float | None = None

    def loss(self, rows: Scored) -> Estimate:
        return brier_score(rows) if isinstance(self.labels, ClassLabels) else squared_error(rows, self.training_losses)

    def metrics(self, rows: Scored) -> dict[str, Estimate]:
        if not isinstance(self.labels, ClassLabels):
            return number_metrics(rows, self.training_losses)
        rows = rows.counted
        return class_metrics(rows, self.labels.positive, self.labels.answers(rows.predicted, self.threshold))

    def beside(self, baseline: Baseline, own: Scored) -> tuple[Alternative, dict[str, Estimate]]:
        """With the baseline's own metrics. Bare answers are compared with ours, as probabilities would win unfairly."""
        other = replace(own, predicted=baseline.predicted)
        metrics = self.metrics(other)
        if not (baseline.answers_only and isinstance(self.labels, ClassLabels)):
            return Alternative(self.loss(other), excess_loss(other, own)), metrics
        answers, right = self.labels.answers(own.predicted, self.threshold), metrics["accuracy"]
        loss = Estimate(*(2 * (1 - share) for share in (right.value, right.high, right.low)))
        excess = excess_loss(other, replace(own, predicted=np.eye(len(self.labels.classes))[answers]))
        return Alternative(loss, excess), {
            name: each for name, each in metrics.items() if name not in _NEED_PROBABILITIES
        }
