"""Model files of format versions 1 and 2, as the records of the present one. They predict as they did.

Both hold one torch network, and a change of its weights for each output. Its layers become feature maps, and its own
outputs and that change together become coefficients on them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from eigensieve.encoding.encoder import NO_COLUMN
from eigensieve.encoding.labels import ClassLabels
from eigensieve.encoding.numbers import MARGIN, NumberColumn
from eigensieve.serving.container import Part
from eigensieve.serving.features import Array
from eigensieve.serving.forest import Forest

Record = dict[str, Any]
Arrays = Mapping[str, Array]

# Version 2 takes these as missing wherever they are outside a column's bounds, and any cell ten widths out.
_NINES = [sign * (10.0**digits - less) for sign in (1, -1) for digits in range(2, 12) for less in (1, 0.1, 0.01)]
_REAL_DAYS, _WIDTHS = (-25_566, 2_932_531), 10.0


def migrated(parts: Mapping[str, Part]) -> Record:
    estimator, network, training = parts["estimator"].record, parts["network"], parts.get("training")
    encoder = _encoder(estimator["encoding"], predicts=True)
    trained_on = encoder if training is None else _encoder(training.record["encoding"], predicts=False)
    old = _Network(network, len(trained_on["layout"]))
    schema, labels = _schema(estimator["columns"], estimator["encoding"]), _labels(estimator["labels"])
    spread = estimator.get("spread") and {"kind": "VaryingSpread", **estimator["spread"]}
    if "unit" in labels and "residuals" in parts["report"].arrays:
        spread = {
            "kind": "ConstantSpread",
            "residuals": (parts["report"].arrays["residuals"] / labels["unit"]).tolist(),
        }
    predictor = {"schema": schema, "encoder": encoder, "labels": labels, "outputs": old.prediction(), "spread": spread}
    return {
        "parameters": estimator["parameters"],
        "predictor": predictor | {"reference": estimator.get("reference"), "biases": _biases(parts, labels)},
        "source": training and _source(training, old) | {"schema": schema, "encoder": trained_on},
        "report": _report(parts["report"].record),
    }


def _biases(parts: Mapping[str, Part], labels: Record) -> list[Record]:
    """These files hold no mean errors, so the report's loss bounds them. One class has at most half a Brier score."""
    report, classes = parts["report"].record, len(labels.get("values", ()))
    variance = report["expected_loss"]["high"] / (2 if classes else 1)
    reach = 2 * (variance / (report["trusted_groups"] or report["scored_rows"])) ** 0.5
    return [{"mean": {"value": 0.0, "low": -reach, "high": reach}, "variance": variance}] * (classes or 1)


def _report(record: Record) -> Record:
    """Version 1 has one metric."""
    rmse = {name: each**0.5 for name, each in record["expected_loss"].items()}
    return {"metrics": {"rmse": rmse} if record["accuracy"] is None else {"accuracy": record["accuracy"]}} | record


def _schema(record: Record, encoding: Record) -> Record:
    """Version 1 knows each column's type alone, and leaves the rest of its format to the new rows."""
    holds = {column["position"]: "text" for column in encoding["categories"]}
    holds |= {column["position"]: "dates" if column.get("dates") else "numbers" for column in encoding["numbers"]}
    formats = record.get("readings", [{"holds": holds[position]} for position in sorted(holds)])
    return record | {"formats": formats, "target_format": record.get("target_reading")}


def _labels(record: Record) -> Record:
    if "classes" in record:
        labels = ClassLabels(tuple(record["classes"]), record["dtype"], record.get("positive"))
        labels = labels if "positive" in record else labels.with_positive([1] * labels.outputs)
        return {"kind": "ClassLabels", **asdict(labels)}
    scales = record.get("scales", {})
    return {"kind": "NumberLabels", **record, "scales": scales | {"smearing": scales.get("smear", 0.0)}}


def _encoder(record: Record, *, predicts: bool) -> Record:
    """One that `predicts` must do so as it did. One that an update starts from keeps only what training relied on."""
    columns: list[Record] = []
    layout: list[tuple[int, str]] = []
    for part in filter(None, (record, record.get("added"))):
        numbers = list(enumerate((_number(each, predicts) for each in part["numbers"]), len(columns)))
        columns += [{"kind": "NumberColumn", **asdict(column)} for _, column in numbers]
        layout += [(owner, "value") if column.scale else (NO_COLUMN, "") for owner, column in numbers]
        layout += [(owner, name) for owner, column in numbers for name in column.outputs if name != "value"]
        for category in part["categories"]:
            owner = next((at for at, each in enumerate(columns) if each["position"] == category["position"]), None)
            if owner is None:
                owner, columns = len(columns), [*columns, {"kind": "CategoryColumn", **category, "levels": []}]
            known = columns[owner]["levels"]
            layout += [(owner, str(len(known) + place)) for place in range(len(category["levels"]))]
            known += category["levels"]
        layout = layout or [(NO_COLUMN, "")]
    return {"columns": columns, "layout": layout, "continuous": sum(each["continuous"] for each in record["numbers"])}


def _number(record: Record, predicts: bool) -> NumberColumn:
    fields: Record = {name: tuple(each) if isinstance(each, list) else each for name, each in record.items()}
    column = NumberColumn(as_missing=fields.pop("sentinels", ()), is_continuous=fields.pop("continuous"), **fields)
    if not column.bounds:
        return column
    low, high = column.bounds
    if not predicts:
        return replace(column, seen=column.decode(column.encode(np.array([low, high])) + MARGIN * np.array([1, -1])))
    first, last = np.nan_to_num([low - _WIDTHS * (high - low), high + _WIDTHS * (high - low)]).tolist()
    if column.dates:
        return replace(column, plausible=(max(first, min(_REAL_DAYS[0], low)), min(last, max(_REAL_DAYS[1], high))))
    codes = tuple(code for code in _NINES if first <= code < low or high < code <= last)
    return replace(column, as_missing=column.as_missing + codes, plausible=(first, last))


class _Network:
    """An update may have given it more inputs than the `columns` that it was trained on. Their weights are zero."""

    def __init__(self, part: Part, columns: int) -> None:
        self._shape, self._arrays, self._columns = part.record, part.arrays, columns
        self._own = _below("net.", part.arrays)
        self.outputs, self.directions = part.record["outputs"], self._own["directions"][:, 0].astype(float)
        self.members = [f"members.{index}" for index in range(len(self.directions))]
        self.plain = [f"plain.{index}" for index in range(part.record.get("plain_members", 0))]
        self.maps = dict(self._maps())

    def prediction(self) -> Record:
        intercept = self._arrays["intercept"]
        changes = {name.replace("/", "."): each for name, each in _below("tangent.", self._arrays).items()}
        places = np.eye(len(intercept))[:, self._shape.get("places") or range(self.outputs)]
        own = self.own_outputs(self.members, self._arrays["scale"].reshape(-1, 1) * places)
        return self.expansion(_sum(own, self.changed(changes, self._shape["inputs"])), intercept)

    def expansion(self, coefficients: Arrays, intercept: Array) -> Record:
        return {"maps": self.maps, "coefficients": coefficients, "intercept": intercept}

    def own_outputs(self, names: list[str], mix: Array) -> Arrays:
        """The coefficients of `mix` times these networks' mean outputs."""
        last = {name: _layer(self._own, f"{name}.layers.4").astype(float) for name in names}
        return {f"{name}/last": (mix @ each)[:, None] / len(names) for name, each in last.items()}

    def changed(self, changes: Arrays, inputs: int) -> Arrays:
        """The coefficients of a change of weights, with a leading dimension for the outputs."""
        found = {}
        for name, prefix, direction in self._perceptrons():
            found[f"{name}/last"] = (direction @ _layer(changes, f"{prefix}4"))[:, None]
            if name not in self.plain:
                found[f"{name}/first"] = np.concatenate(self._split(_layer(changes, f"{prefix}0"), inputs), axis=-1)
                found[f"{name}/second"] = _layer(changes, f"{prefix}2")
        found["linear/columns"], found["additive/ramps"] = (
            _layer(changes, "linear.0"),
            _layer(changes, "additive.layers.0"),
        )
        others = {"slopes/columns": "tilt.weight", "trees/sums": "from_forest.weight"}
        return found | {block: changes[name] for block, name in others.items() if name in changes}

    def kernel_weights(self, weights: Mapping[str, float]) -> dict[str, float]:
        found = {"linear/columns": weights["linear.0.weight"], "additive/ramps": weights["additive.layers.0.weight"]}
        for name, prefix, direction in self._perceptrons():
            for block, layer, size in (("first", 0, 1.0), ("second", 2, 1.0), ("last", 4, direction @ direction)):
                if f"{prefix}{layer}.weight" in weights:
                    found[f"{name}/{block}"] = weights[f"{prefix}{layer}.weight"] * float(size)
        return found

    def _perceptrons(self) -> Iterator[tuple[str, str, Array]]:
        """Each one's name, the prefix of its layers, and the mix of its outputs that was differentiated."""
        yield from ((name, f"{name}.layers.", each) for name, each in zip(self.members, self.directions, strict=True))
        yield from ((name, f"{name}.layers.", np.eye(self.outputs)[0]) for name in self.plain)
        yield "untrained", "untrained.", np.ones(1)

    def _split(self, first: Array, inputs: int) -> list[Array]:
        """A first layer's weights on the bias and the trained columns, on the waves, and on the added columns."""
        return [first[..., : 1 + self._columns], first[..., 1 + inputs :], first[..., 1 + self._columns : 1 + inputs]]

    def _maps(self) -> Iterator[tuple[str, Record]]:
        own = self._own
        for name, prefix, direction in self._perceptrons():
            record = {
                "kind": "Perceptron",
                "first": np.hstack(self._split(_layer(own, f"{prefix}0"), self._shape["inputs"])[:2]),
                "second": _layer(own, f"{prefix}2"),
                "scales": own.get(f"{name}.scales", np.ones(self._columns, np.float32))[: self._columns],
                "is_smooth": name in self.members,
                "readout": None if name in self.plain else direction @ own[f"{prefix}4.weight"],
            }
            if name in self.members:
                record["waves"] = np.stack([own[f"{name}.{part}"] for part in ("amplitudes", "frequencies", "phases")])
            yield name, record
        yield "linear", {"kind": "Linear"}
        yield "additive", {"kind": "Additive", "continuous": self._shape["continuous"]}
        yield "slopes", {"kind": "Straightened"}
        if nodes := _below("forest.", own):
            nodes["children"] = nodes.pop("branches").reshape(-1, 2)
            yield "trees", {"kind": "Forest", **vars(Forest.of_nodes(**nodes))}


def _source(training: Part, old: _Network) -> Record:
    record, arrays, background = training.record["fits"], training.arrays, training.record["background"]
    columns, every, zeros = arrays["landmarks"].shape[1], np.eye(old.outputs), np.zeros(old.outputs)

    def stacked(name: str) -> Array:
        return np.concatenate([arrays[f"{index}.{name}"] for index in range(len(record["each"]))])

    changes = {name: stacked(f"stepped.{name}") for name in _below("0.stepped.", arrays)}
    network = _sum(old.own_outputs(old.members, every), old.changed(changes, columns))
    shares = np.array([each["tree_share"] for each in record["each"]]) + zeros
    mean = {name: each * (1 - shares)[:, None, None] for name, each in network.items()}
    mean |= {"trees/sums": np.diag(shares)[:, None]} if "trees" in old.maps else {}
    plain = {"plain network": old.expansion(old.own_outputs(old.plain, every), zeros)} if old.plain else {}
    held_out = arrays.get("held_out", np.zeros((0, 1 + 2 * old.outputs)))
    weights, outputs, labels = np.split(held_out, [1, 1 + old.outputs], axis=1)
    return {
        "labels": _labels(training.record["labels"]),
        "mean": old.expansion(mean, zeros),
        "alternatives": plain,
        "slopes": stacked("linear.linear.0.weight")[:, 0],
        "typical": arrays["landmarks"],
        "modes": {
            "weights": old.kernel_weights(record["weights"]),
            "eigenvalues": arrays["eigenvalues"],
            "basis": arrays["basis"],
        },
        "fits": [
            each | {"tails": [{"size": size, "freedom": freedom} for size, freedom in each["tails"]]}
            for each in record["each"]
        ],
        "held_out": {"weights": weights[:, 0], "outputs": outputs, "labels": labels},
        "summary": background,
    }


def _below(prefix: str, arrays: Arrays) -> dict[str, Array]:
    return {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}


def _layer(arrays: Arrays, name: str) -> Array:
    return np.concatenate([arrays[f"{name}.bias"][..., None], arrays[f"{name}.weight"]], axis=-1)


def _sum(first: Arrays, second: Arrays) -> Arrays:
    return {name: first.get(name, 0) + second.get(name, 0) for name in {**first, **second}}  # type: ignore[misc]
