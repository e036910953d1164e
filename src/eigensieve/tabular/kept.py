"""What a model keeps of its training fit, so that trusted rows can correct it later without the training rows.

Most of that is weights. Where the fit goes by rows, means of neighbouring rows stand in for them.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from eigensieve.container import Part
from eigensieve.kernel.linearization import Linearization
from eigensieve.labelled import Encoded
from eigensieve.linearized import Fold
from eigensieve.modes.landmarks import restated
from eigensieve.modes.modes import RowModes
from eigensieve.posterior.beliefs import DISCOUNTED_BELOW, NEW_CLASS_LOGIT
from eigensieve.posterior.tails import Tail
from eigensieve.privacy import FEWEST_SHARING
from eigensieve.tabular.background import Background
from eigensieve.tabular.encoding import Encoding
from eigensieve.tabular.labels import ClassLabels, NumberLabels
from eigensieve.tabular.migrations import migrated_encoding
from eigensieve.tabular.network import TableNetwork, read_outputs, read_probe
from eigensieve.tabular.overlap import RowSketch
from eigensieve.tabular.strata import strata
from eigensieve.tabular.training import Trained
from eigensieve.tabular.training_fit import ROUGH_FROM_ROWS, TrainingFit, columns_of_fits, with_trees

_MOST_MEANS = 200
_MOST_NEW_LANDMARKS = 500


@dataclass(frozen=True)
class Kept:
    encoding: Encoding  # as the fit learned it, like the labels
    labels: NumberLabels | ClassLabels
    background: Background
    fits: Part
    sketch: RowSketch | None  # format version 2 has none

    @classmethod
    def of(
        cls,
        trained: Trained,
        encoding: Encoding,
        labels: NumberLabels | ClassLabels,
        background: Background,
        sketch: RowSketch,
    ) -> Self:
        first = trained.fits[0]
        landmarks = _means(first.landmarks, first.landmarks).float()
        modes = restated(first.modes, first.probe.jacobian(landmarks))
        tensors = {"landmarks": landmarks, "eigenvalues": modes.eigenvalues, "basis": modes.basis}
        if first.objective.has_noise:
            tensors["held_out"] = _held_out_means(trained)
        for index, fit in enumerate(trained.fits):
            tensors |= {f"{index}.stepped.{name}": each.float() for name, each in fit.stepped.tangent.items()}
            tensors |= {f"{index}.linear.{name}": fit.linear.tangent[name] for name in fit.kernels["linear"]}
            tensors[f"{index}.intercept"] = torch.as_tensor(fit.linear.intercept)
        each = [
            {
                "error": fit.error,
                "tails": [[min(tail.size, 1e300), tail.freedom] for tail in fit.tails],
                "ridge": fit.ridge,
                "tree_share": fit.tree_share,
            }
            for fit in trained.fits
        ]
        record = {"kernels": first.kernels, "weights": modes.weights, "each": each}
        part = Part(record, {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()})
        return cls(encoding, labels, background.without_rows(), part, sketch)

    def to_part(self) -> Part:
        record: dict[str, Any] = {"encoding": asdict(self.encoding), "labels": self.labels.to_json(), "fits": self.fits.record}
        record |= {"background": self.background.to_json(), "repeats": self.sketch and self.sketch.repeats}
        sketch = {} if self.sketch is None else {"sketch": torch.tensor(self.sketch.bits)}
        return Part(record, self.fits.tensors | sketch)

    @classmethod
    def from_part(cls, part: Part, label_type: type[NumberLabels | ClassLabels]) -> Self:
        record, tensors = part.record, dict(part.tensors)
        sketch = RowSketch(tensors.pop("sketch").numpy(), record["repeats"]) if "sketch" in tensors else None
        return cls(
            Encoding.from_json(migrated_encoding(record["encoding"], predicts=False)),
            label_type.from_json(record["labels"]),
            Background.from_json(record["background"]),
            Part(record["fits"], tensors),
            sketch,
        )

    def trained(self, net: TableNetwork, labels: NumberLabels | ClassLabels, x: Tensor) -> Trained:
        """The training fit, with room for the inputs and the classes of new rows, some of which join the landmarks.

        `net` may have been shaped for other such rows. It is not changed.
        """
        record, inputs = self.fits.record, self.encoding.width
        tensors = {name: tensor.to(x.device) for name, tensor in self.fits.tensors.items()}
        plain = replace(net.shape, inputs=inputs, places=(), classes=0)
        net = (
            net.reshaped(plain).reshaped(replace(plain, inputs=x.shape[1], **self._classes_among(labels))).to(x.device)
        )
        probe, means = (
            Linearization.unchecked(net, read_probe),
            pad(tensors["landmarks"], (0, x.shape[1] - inputs)),
        )
        landmarks, eigenvalues = torch.cat([means, x[:: len(x) // _MOST_NEW_LANDMARKS + 1]]), tensors["eigenvalues"]
        span, outputs = probe.jacobian(landmarks), Linearization.unchecked(net, read_outputs).outputs(landmarks)
        kept = RowModes(eigenvalues, 0 * eigenvalues, span.take(slice(len(means))), record["weights"], tensors["basis"])
        modes = replace(restated(kept, span), rough=self.background.rows >= ROUGH_FROM_ROWS)
        count = outputs.shape[1]
        if isinstance(labels, NumberLabels) and labels.scales.log is None:
            count = 1
        weights, predicted, targets = _split(tensors.get("held_out", outputs.new_zeros(0, 1 + 2 * count)))
        held_out = Encoded(means.new_zeros(len(weights), 0), targets[:, :count], weights)

        def fold(prefix: str, scale: float, intercept: Tensor) -> Fold:
            own = {
                name.removeprefix(prefix): each.double() for name, each in tensors.items() if name.startswith(prefix)
            }
            tangent = {name: net.by_class(each, 0) for name, each in net.with_inputs(own, inputs).items()}
            is_new = 1 - net.by_class(torch.ones_like(intercept), 0)
            return Fold(outputs.new_tensor(scale), tangent, net.by_class(intercept, 0) + NEW_CLASS_LOGIT * is_new)

        def fit(index: int, columns: slice) -> TrainingFit:
            own, intercept = record["each"][index], tensors[f"{index}.intercept"]
            stepped = fold(f"{index}.stepped.", 1.0, 0 * intercept)
            return TrainingFit(
                network=Linearization.unchecked(net, partial(read_outputs, columns=columns)),
                probe=probe,
                objective=labels.objective,
                modes=modes,
                fold=with_trees(net, columns, stepped, own["tree_share"]),
                error=own["error"],
                tails=[Tail(*tail) for tail in own["tails"]],
                kernels=record["kernels"],
                landmarks=means,
                landmark_outputs=outputs[:, columns],
                scored=replace(held_out, y=held_out.y[:, columns]),
                ridge=own["ridge"],
                left_out=predicted[:, columns],
                columns=columns,
                stepped=stepped,
                tree_share=own["tree_share"],
                linear=fold(f"{index}.linear.", 0.0, intercept),
                typical=means,
                net=net,
            )

        fits = [fit(*each) for each in enumerate(columns_of_fits(labels.objective, count))]
        return Trained(fits, held_out, torch.ones_like(weights))

    def _classes_among(self, labels: NumberLabels | ClassLabels) -> dict[str, Any]:
        if not (isinstance(labels, ClassLabels) and isinstance(self.labels, ClassLabels)) or labels is self.labels:
            return {}
        return {"places": tuple(map(labels.names.index, self.labels.names)), "classes": len(labels.classes)}


def _means(values: Tensor, places: Tensor) -> Tensor:
    """Of rows whose `places` are near each other. Too few rows for one mean give a row of zeros."""
    if not (count := min(len(values) // FEWEST_SHARING, _MOST_MEANS)):
        return values.new_zeros(1, values.shape[1])
    return values[strata(places, count)].mean(1)


def _held_out_means(trained: Trained) -> Tensor:
    """Side by side: a weight, the left-out outputs and the labels. Neighbours are alike in prediction and in error."""
    usual, rows = trained.held_out_chances >= DISCOUNTED_BELOW, trained.fits[0].scored
    outputs, labels = torch.cat([fit.left_out for fit in trained.fits], dim=1)[usual], trained.held_out.y[usual]
    if len(labels) < 2 * FEWEST_SHARING:  # an error of the usual size, on either side
        errors = labels.new_tensor([[1.0], [-1.0]]) * labels.new_tensor([fit.error**0.5 for fit in trained.fits])
        return torch.column_stack([torch.ones_like(errors[:, 0]), 0 * errors, errors])
    places = torch.column_stack([outputs[:, -1], (labels - outputs)[:, -1]])
    weights = torch.ones_like(labels[:, 0]) if rows.weights is None else rows.weights[usual]
    means = _means(
        torch.column_stack([weights, outputs, labels]), places / (places.std(0) + 1e-100) * places.new_tensor([1, 3])
    )
    means[:, 0] *= len(labels) / len(means)
    return means


def _split(held_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    outputs, labels = held_out[:, 1:].chunk(2, dim=1)
    return held_out[:, 0], outputs, labels
